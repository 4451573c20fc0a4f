"""Each loader on one workload. A builder returns a function that gives the batches of the next shuffled epoch."""

import itertools
import mmap
import multiprocessing

import numpy as np

# Imported before the clock starts, as a training script would have them.
IMPORTS = {
    "reprodata": ["reprodata.api"],
    **{name: ["reprodata.torch"] for name in ("pytorch", "reprodata_pytorch")},
    "grain": ["grain"],
    **{name: ["reprodata.paddle"] for name in ("paddle", "reprodata_paddle")},
    **{name: ["reprodata.mindspore"] for name in ("mindspore", "reprodata_mindspore")},
}


def reprodata(data, workers):
    import reprodata as rd

    return rd.Pipeline(data).shuffle().batch(data.batch).reader(seed=0, workers=workers, persistent=True)


def ceiling(data, workers):
    """Not a loader: processes that only compute samples and write them to shared memory, which nobody reads."""
    barrier, sample = multiprocessing.Barrier(workers + 1), data[0][0]
    room = 3 * data.batch  # one batch with the consumer, and two ahead

    def work(indices):
        ring = np.ndarray((room, *sample.shape), sample.dtype, mmap.mmap(-1, room * sample.nbytes))
        while True:
            barrier.wait()
            for row, index in enumerate(indices):
                ring[row % room] = data[index][0]
            barrier.wait()

    def epoch():
        barrier.wait()
        barrier.wait()
        yield np.empty((len(data), 0)), None

    for indices in np.array_split(np.arange(len(data)), workers):
        multiprocessing.get_context("fork").Process(target=work, args=[indices.tolist()], daemon=True).start()
    return epoch


def pytorch(data, workers, **seed):
    import torch

    from reprodata.torch import DataLoader

    create = DataLoader if seed else torch.utils.data.DataLoader
    return create(
        data, data.batch, shuffle=True, num_workers=workers, persistent_workers=bool(workers), **seed
    ).__iter__


def reprodata_pytorch(data, workers):
    return pytorch(data, workers, seed=0)


def grain(data, workers):
    import absl.flags
    import grain

    absl.flags.FLAGS.mark_as_parsed()
    batches = grain.MapDataset.source(data).shuffle(seed=0).batch(data.batch).repeat()
    batches = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    endless = iter(
        batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers)) if workers else batches
    )
    return lambda: itertools.islice(endless, -(-len(data) // data.batch))


def paddle(data, workers, **seed):
    import paddle

    from reprodata.paddle import DataLoader

    dataset = type("Dataset", (type(data), paddle.io.Dataset), {})()
    create = DataLoader if seed else paddle.io.DataLoader
    return create(dataset, batch_size=data.batch, shuffle=True, num_workers=workers, **seed)


def mindspore(data, workers, **seed):
    import mindspore

    from reprodata.mindspore import GeneratorDataset

    create = GeneratorDataset if seed else mindspore.dataset.GeneratorDataset
    rows = create(data, ["x", "y"], num_parallel_workers=max(workers, 1), **seed)
    return rows.batch(data.batch).create_tuple_iterator(output_numpy=True).__iter__


def reprodata_paddle(data, workers):
    return paddle(data, workers, seed=0)


def reprodata_mindspore(data, workers):
    return mindspore(data, workers, seed=0)
