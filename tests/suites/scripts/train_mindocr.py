"""mindocr's detection dataset, transforms and loader. It shuffles its list of files while the dataset is built."""

import common_mindspore as common
import mindspore as ms
from mindocr.data import build_dataset
from mindocr.utils.seed import set_seed
from mindocr.utils.train_step_wrapper import TrainOneStepWrapper
from mindspore import nn

TRANSFORMS = [
    {"DecodeImage": {"img_mode": "RGB"}},
    {"DetLabelEncode": None},
    {"RandomColorAdjust": {"brightness": 0.12, "saturation": 0.5}},
    {"RandomHorizontalFlip": {"p": 0.5}},
    {"RandomScale": {"scale_range": [1.0, 1.5], "p": 1.0}},
    {"RandomCropWithBBox": {"crop_size": [24, 24], "p": 1.0}},
    {"ValidatePolygons": None},
    {"ShrinkBinaryMap": {"min_text_size": 2}},
    {"NormalizeImage": None},
    {"ToCHWImage": None},
]


def main():
    args = common.options()
    set_seed(42)
    dataset = {
        "type": "DetDataset",
        "data_dir": f"{args.data}/images",
        "label_file": f"{args.data}/words.txt",
        "transform_pipeline": TRANSFORMS,
        "output_columns": ["image", "binary_map"],
    }
    loader = build_dataset(dataset, {"shuffle": True, "batch_size": 2, "num_workers": args.workers})
    net = common.small_net(1)
    optimizer = nn.Momentum(net.trainable_params(), 0.01, 0.9)
    scale = nn.FixedLossScaleUpdateCell(1.0)
    step = TrainOneStepWrapper(
        nn.WithLossCell(net, nn.MSELoss()), optimizer, scale, drop_overflow_update=False
    )
    done = 0
    if args.checkpoint:
        done = int(ms.load_checkpoint(args.checkpoint, optimizer)["epoch_num"])
    config = ms.CheckpointConfig(save_checkpoint_steps=loader.get_dataset_size(), append_info=["epoch_num"])
    callbacks = [common.ShowBatches(), ms.ModelCheckpoint("net", "output", config)]
    ms.Model(step).train(3, loader, callbacks, dataset_sink_mode=False, initial_epoch=done)
    common.show("weights", *net.trainable_params())


main()
