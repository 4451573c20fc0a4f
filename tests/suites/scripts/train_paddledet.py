"""PaddleDetection's dataset, reader and trainer. Its batch transforms draw inside `collate_fn`."""

import pathlib

import common
import paddle
from ppdet.core.workspace import load_config
from ppdet.engine import Trainer


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = common.small_net(4)

    def load_meanstd(self, transforms):
        pass

    def forward(self, batch):
        boxes = batch["gt_bbox"]
        common.show("batch", batch["image"], boxes)
        return {"loss": (self.layers(batch["image"]).mean([2, 3]) - boxes[:, 0]).square().mean()}


def main():
    args = common.options()
    config = load_config(str(pathlib.Path(__file__).with_name("paddledet.yml")))
    config.TrainDataset["dataset_dir"], config.worker_num, config.model = args.data, args.workers, Net()
    trainer = Trainer(config)
    if args.checkpoint:
        trainer.resume_weights(args.checkpoint)
    trainer.train()
    common.show("weights", *trainer.model.parameters())


main()
