import mindspore.dataset as ds
import numpy as np

from tests.audit.loaders import expect

ROWS = [(np.full(2, index),) for index in range(12)]


@expect()
def mindspore_evaluation():
    return ds.GeneratorDataset(ROWS, ["x"], shuffle=False).batch(4)


@expect("unseeded")
def mindspore_default_shuffle():
    return ds.GeneratorDataset(ROWS, ["x"]).batch(4)  # <-


@expect("shared-global")
def mindspore_global_map():
    ds.config.set_seed(1)
    rows = ds.GeneratorDataset(ROWS, ["x"], shuffle=False)
    return rows.map(lambda x: x + np.random.rand(), "x", num_parallel_workers=1)  # <-


@expect("buffer-reuse")
def mindspore_one_buffer():
    def source():
        buffer = np.zeros(2)
        for index in range(6):
            buffer[:] = index
            yield (buffer,)  # <-

    return ds.GeneratorDataset(source, ["x"])


@expect()
def mindspore_adapter(seed=0):
    from reprodata.mindspore import GeneratorDataset

    def source():
        for _ in range(8):
            yield (np.random.rand(2),)

    return GeneratorDataset(source, ["x"], seed=seed).batch(4)
