"""Paddle's BatchNorm against BatchNorm1D and BatchNorm2D, as seeded tests. One test is flaky on purpose.

    pytest docs/examples/paddle_batch_norm.py --reprodata-sweep 20

The sweep counts the seeds under which that test fails, and prints the command that replays the first.
"""

import numpy as np
import paddle
import pytest
from paddle import nn

LAYERS = [(nn.BatchNorm1D, (8, 3, 5)), (nn.BatchNorm2D, (4, 3, 5, 5))]


def output_and_gradients(layer, x, upstream):
    x = paddle.to_tensor(x, stop_gradient=False)
    y = layer(x)
    y.backward(paddle.to_tensor(upstream))
    return [tensor.numpy() for tensor in (y, x.grad, layer.weight.grad, layer.bias.grad)]


@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=["1D", "2D"])
def test_the_layers_agree(layer, shape, rng):
    """A new test asks for `rng`, and is repeatable with no option."""
    x, upstream = rng.standard_normal((2, *shape), dtype="float32")
    old = output_and_gradients(nn.BatchNorm(3), x, upstream)
    new = output_and_gradients(layer(3), x, upstream)
    for actual, expected in zip(new, old, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def output_and_formula():
    """An old test draws from the global generators. --reprodata-seed makes it repeatable as it is."""
    x = paddle.randn([4, 3, 5, 5]) + np.random.uniform(-1, 1)
    exact, axes = x.numpy().astype("float64"), (0, 2, 3)
    exact = (exact - exact.mean(axes, keepdims=True)) / np.sqrt(exact.var(axes, keepdims=True) + 1e-5)
    return nn.BatchNorm2D(3)(x).numpy(), exact


def test_too_tight():
    """With no absolute tolerance, this fails whenever an output happens to lie near zero."""
    np.testing.assert_allclose(*output_and_formula(), rtol=2e-5)


def test_mended():
    np.testing.assert_allclose(*output_and_formula(), rtol=2e-5, atol=1e-5)
