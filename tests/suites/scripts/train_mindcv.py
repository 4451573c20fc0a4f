"""mindcv's dataset, transforms, mixup, loader and trainer. It reads through MindSpore's C++ ImageFolderDataset."""

import common_mindspore as common
import mindspore as ms
from mindcv.data import create_dataset, create_loader, create_transforms
from mindcv.loss import create_loss
from mindcv.optim import create_optimizer
from mindcv.utils import create_trainer, set_seed
from mindspore import nn


def main():
    args = common.options()
    set_seed(42)
    dataset = create_dataset(root=f"{args.data}/classes", num_parallel_workers=args.workers)
    transforms = create_transforms(is_training=True, image_resize=16, color_jitter=0.4, re_prob=0.5)
    loader = create_loader(
        dataset,
        batch_size=2,
        is_training=True,
        mixup=0.2,
        num_classes=dataset.num_classes(),
        transform=transforms,
        num_parallel_workers=args.workers,
    )
    net = common.small_net(1, nn.Flatten(), nn.Dense(16 * 16, 2))
    optimizer = create_optimizer(net.trainable_params(), "momentum", lr=0.01)
    done = 0
    if args.checkpoint:
        saved = ms.load_checkpoint(args.checkpoint)
        ms.load_param_into_net(optimizer, saved)
        done = int(saved["step_num"]) // loader.get_dataset_size()
    trainer = create_trainer(net, create_loss("CE"), optimizer, None, "O0", None, "fixed")
    config = ms.CheckpointConfig(save_checkpoint_steps=6, async_save=True, append_info=["step_num"])
    saver = ms.ModelCheckpoint("net", "output", config)
    trainer.train(3 - done, loader, [common.ShowBatches(), saver], dataset_sink_mode=False)
    common.show("weights", *net.trainable_params())


main()
