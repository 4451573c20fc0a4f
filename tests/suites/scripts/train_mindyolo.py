"""mindyolo's dataset, loader and trainer. As in YOLOv8, two stages are joined, and all epochs are one loop."""

import common_mindspore as common
import mindspore as ms
from mindspore import nn
from mindyolo.data import COCODataset, create_loader
from mindyolo.utils.trainer_factory import create_trainer
from mindyolo.utils.utils import set_seed

MOSAIC = [{"func_name": "mosaic"}, {"func_name": "resample_segments"}]
LETTERBOX = [{"func_name": "letterbox", "scaleup": True}, {"func_name": "resample_segments"}]
THEN = [
    {"func_name": "random_perspective", "degrees": 0.0, "translate": 0.1, "scale": 0.5, "shear": 0.0},
    {"func_name": "hsv_augment", "hgain": 0.015, "sgain": 0.7, "vgain": 0.4},
    {"func_name": "fliplr", "prob": 0.5},
    {"func_name": "label_norm"},
    {"func_name": "label_pad", "padding_size": 8},
    {"func_name": "image_norm"},
    {"func_name": "image_transpose"},
]


def stage(args, transforms, epochs):
    dataset = COCODataset(f"{args.data}/images", 32, transforms + THEN, True, True, batch_size=2, num_cls=1)
    columns = dataset.column_names_getitem, dataset.column_names_collate
    workers = {"num_parallel_workers": args.workers, "python_multiprocessing": True}
    return create_loader(dataset, dataset.train_collate_fn, *columns, 2, epochs, **workers)


def main():
    args = common.options("--no-mosaic")
    set_seed(42)
    loader = stage(args, LETTERBOX if args.no_mosaic else MOSAIC, 2) + stage(args, LETTERBOX, 1)
    net = common.small_net(1)
    optimizer = nn.SGD(net.trainable_params(), 0.01)
    if args.checkpoint:
        ms.load_checkpoint(args.checkpoint, net)
    gradient = ms.value_and_grad(lambda x, y: (net(x).mean() - y.mean()) ** 2, None, optimizer.parameters)

    def step(images, labels, update):
        common.show("batch", images, labels)
        loss, gradients = gradient(images.float(), labels.float())
        optimizer(gradients)
        return loss, [loss], gradients, True

    scaler = ms.amp.StaticLossScaler(1.0)
    trainer = create_trainer(
        "net", step, scaler, net, None, None, optimizer, loader, 4, [], None, False, False
    )
    trainer.train(3, main_device=True, log_interval=100, save_dir="output")
    common.show("weights", *net.trainable_params())


main()
