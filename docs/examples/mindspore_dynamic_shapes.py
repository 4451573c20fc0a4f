"""Compare gradients under a dynamic shape and under fixed shapes, on one random epoch that is read twice."""

import mindspore as ms
import numpy as np
from mindspore import nn

from reprodata.mindspore import GeneratorDataset

SHAPE = [2, 3, None, 8]  # the third dimension changes from row to row


def rows():
    """Inputs and upstream gradients, from the global generator."""
    for length in np.random.choice(np.arange(4, 20), size=3, replace=False):
        x, upstream = np.random.randn(2, 2, 3, length, 8).astype("float32")
        yield x, upstream


class Gradients(nn.Cell):
    """The gradients for a layer's input and weights."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.weights = ms.ParameterTuple(layer.trainable_params())

    def loss(self, x, upstream):
        return (self.layer(x) * upstream).sum()  # on CPU, `sens` cannot have a dynamic shape

    def construct(self, x, upstream):
        for_input, for_weights = ms.grad(self.loss, 0, self.weights)(x, upstream)
        return (for_input, *for_weights)


def gradients(cell, dataset, epoch):
    dataset.set_epoch(epoch)
    return [
        gradient.asnumpy() for row in dataset.create_tuple_iterator(num_epochs=1) for gradient in cell(*row)
    ]


def agree(one, other):
    # The two graphs may add in different orders. The rows themselves are the same to the bit.
    pairs = zip(one, other, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in pairs)


if __name__ == "__main__":
    ms.set_device("CPU")
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    dataset = GeneratorDataset(rows, ["x", "upstream"], seed=2020)
    for layer in (nn.LayerNorm([8]), nn.Softmax(), nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3)):
        fixed, dynamic = Gradients(layer).set_train(), Gradients(layer).set_train()
        dynamic.set_inputs(*(ms.Tensor(shape=SHAPE, dtype=ms.float32) for _ in range(2)))
        expected = gradients(fixed, dataset, epoch=0)
        assert not agree(gradients(dynamic, dataset, epoch=1), expected)
        assert agree(gradients(dynamic, dataset, epoch=0), expected)
        print(f"{type(layer).__name__}: {len(expected)} gradients match on the replayed epoch")
