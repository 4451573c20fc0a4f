import numpy as np
import paddle

from tests.audit.loaders import expect


@expect("shared-global")
def stock_from_generator(seed=0):
    np.random.seed(seed)

    def reader():
        for _ in range(6):
            yield [np.random.rand(2, 3).astype("float32")]  # <-

    return paddle.base.reader.DataLoader.from_generator(capacity=16).set_batch_generator(reader)


class Held(paddle.io.Dataset):
    def __init__(self, rng):
        self.rng = rng

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return np.full(2, index + (self.rng.rand() if self.rng else 0), "float32")  # <- paddle_held_generator


@expect("duplicate-draws", ">same-every-epoch")
def paddle_held_generator():
    return paddle.io.DataLoader(Held(np.random.RandomState(0)), batch_size=2, num_workers=2)


@expect()
def paddle_evaluation():
    return paddle.io.DataLoader(Held(None), batch_size=4)


@expect()
def paddle_adapter(seed=0, workers=0):
    from reprodata.paddle import DataLoader

    dataset = Held(np.random.RandomState(0))
    return DataLoader(dataset, batch_size=4, shuffle=True, num_workers=workers, seed=seed)


@expect("arrival-order")
def unordered_xmap():
    in_order = paddle.reader.xmap_readers(abs, lambda: range(12), 1, 4, order=True)
    return paddle.reader.xmap_readers(lambda n: 2 * n, in_order, 2, 4)  # <-
