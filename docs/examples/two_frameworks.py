"""One pipeline feeds Paddle and MindSpore the same bytes, as when a model is ported from one to the other."""

import numpy as np

import reprodata as rd
from reprodata.mindspore import GeneratorDataset  # first: MindSpore cannot be imported after Paddle
from reprodata.paddle import DataLoader

IMAGES = rd.Seed(0).generator().random((40, 3, 12, 12), dtype="float32")
SAMPLES = [(image, np.int64(number % 10)) for number, image in enumerate(IMAGES)]


def crop(sample, rng):
    image, label = sample
    top, left = rng.integers(5, size=2)
    return image[:, top : top + 8, left : left + 8], label


pipeline = rd.Pipeline(SAMPLES).shuffle().map(crop).batch(16)


def contents(loader):
    arrays = [tensor.numpy() for batch in loader for tensor in batch]
    return [(array.dtype, array.shape, array.tobytes()) for array in arrays]


if __name__ == "__main__":
    for_paddle = DataLoader(pipeline.reader(seed=2020, workers=2))
    for_mindspore = GeneratorDataset(pipeline.reader(seed=2020), ["image", "label"])
    epochs = [contents(for_paddle) for _ in range(2)]
    assert epochs[0] != epochs[1]
    assert [contents(for_mindspore) for _ in range(2)] == epochs
    print("Paddle and MindSpore got the same bytes in both epochs")
