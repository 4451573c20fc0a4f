"""PaddleSeg's dataset, transforms and trainer. It counts steps, and loads its checkpoint before it makes its loader."""

import common
import paddle
from paddleseg import core, datasets
from paddleseg import transforms as T


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = common.small_net(2)

    def forward(self, images):
        if self.training:
            common.show("batch", images)
        return [self.layers(images)]


def loss(logits, labels):
    """The release's own cross entropy multiplies types that Paddle 3 does not."""
    return paddle.nn.functional.cross_entropy(logits.transpose([0, 2, 3, 1]), labels, ignore_index=255)


def main():
    args = common.options()
    augment = [T.ResizeStepScaling(0.75, 1.5, 0.25), T.RandomPaddingCrop((16, 16)), T.RandomHorizontalFlip()]
    files = f"{args.data}/masks.txt"
    train = datasets.Dataset(
        "train", args.data, [*augment, T.RandomDistort(), T.Normalize()], 2, train_path=files
    )
    net = Net()
    core.train(
        net,
        train,
        None,  # the release's metrics fail on Paddle 3
        paddle.optimizer.Momentum(0.01, parameters=net.parameters()),
        iters=12,
        batch_size=2,
        resume_model=args.checkpoint,
        save_interval=6,
        log_iters=100,
        num_workers=args.workers,
        losses={"types": [loss], "coef": [1]},
    )
    common.show("weights", *net.parameters())


main()
