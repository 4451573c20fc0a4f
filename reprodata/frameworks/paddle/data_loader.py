"""A drop-in for `paddle.io.DataLoader` that runs on reprodata's workers."""

from collections.abc import Callable, Generator
from typing import Any

import paddle

from reprodata.errors import UsageError, whole
from reprodata.frameworks.paddle import private
from reprodata.frameworks.paddle.batches import BatchIterator, converted
from reprodata.frameworks.paddle.generator_loader import GeneratorLoader
from reprodata.frameworks.paddle.spec import Paddle
from reprodata.loaders.data_loader import BaseDataLoader
from reprodata.loaders.readers import Readers, origin_of
from reprodata.loaders.spec import LoaderSpec
from reprodata.reading.reader import Reader
from reprodata.seed import SeedLike


class DataLoader(BaseDataLoader, private.StockLoader):  # type: ignore[misc]
    """Paddle's `DataLoader`, with batches that depend only on the dataset, seed, name and epoch.

    It takes all of Paddle's arguments, with the same meaning. docs/paddle.md lists what differs.

    Args:
        dataset: A `Dataset`, an `IterableDataset`, any source that `rd.Pipeline` takes, or a Reader.
        seed: An integer from 0, or a Seed. It is required unless `dataset` is a Reader.
        name: Loaders that differ in their seed or their name have unrelated streams.
        fixed_epoch: Gives this epoch on every loop, as validation needs.
        logical_workers: The data is that of this many workers, each with its own copy of the dataset and its own
            `get_worker_info()`. `num_workers` then only limits how many run at once.

    Raises:
        UsageError: If there is no seed, or an argument cannot be honoured.
        SampleError: From a loop, if the dataset, the sampler or `collate_fn` raises.

    Example:
        >>> loader = DataLoader(range(8), batch_size=4, shuffle=True, num_workers=2, seed=2020)
        >>> [list(batch.shape) for batch in loader]
        [[4], [4]]
    """

    _framework = Paddle()

    def __init__(
        self,
        dataset: Any,
        feed_list: Any = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[..., Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
        *,
        seed: SeedLike | None = None,
        name: str = "",
        fixed_epoch: int | None = None,
        logical_workers: int | None = None,
    ) -> None:
        bare = LoaderSpec(dataset, batch_sampler=batch_sampler)
        root = dataset.spec.root if isinstance(dataset, Reader) else self._framework.source_of(bare)
        if batch_size == 1 and root.batches and batch_sampler is None:
            batch_size = None  # a Reader that has batched already
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise UsageError("A batch_sampler decides batch_size, shuffle and drop_last. Leave those out.")
        # Paddle's sampler needs a length to shuffle, and there is none without a batch size.
        sampler_shuffles = bool(shuffle and root.indexed and batch_size is not None)
        private.initialize(
            self,
            dataset=dataset,
            feed_list=feed_list,
            places=places,
            return_list=return_list,
            batch_size=None if batch_size is None else whole("batch_size", batch_size, 1),
            shuffle=sampler_shuffles,
            drop_last=bool(drop_last),
            batch_sampler=None if isinstance(dataset, paddle.io.IterableDataset) else batch_sampler,
            collate_fn=collate_fn,
            use_buffer_reader=use_buffer_reader,
            worker_init_fn=worker_init_fn,
            persistent_workers=persistent_workers,
        )
        # Paddle would check these with assertions, and allows no workers on macOS. Its 2.6 lacks the last.
        self.num_workers, self.prefetch_factor, self.timeout = num_workers, prefetch_factor, timeout
        self.use_shared_memory = use_shared_memory and num_workers != 0
        self.reader_buffer_size, self.logical_workers = reader_buffer_size, logical_workers
        if batch_sampler is not None:
            self.batch_sampler = batch_sampler
        self.given_sampler = batch_sampler
        self.always_shuffles = bool(shuffle) and not sampler_shuffles
        self._start(seed, name, fixed_epoch)

    def _start(self, seed: SeedLike | None, name: str, fixed_epoch: int | None) -> None:
        spec = self._framework.spec_of(self)
        self._readers = Readers(
            self._framework, origin_of(self._framework, spec, seed, name, fixed_epoch), spec
        )

    @staticmethod
    def from_generator(
        feed_list: Any = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
        *,
        seed: SeedLike | None = None,
        name: str = "",
        fixed_epoch: int | None = None,
    ) -> GeneratorLoader:
        """Paddle's `paddle.base.reader.DataLoader.from_generator`, with all of its arguments.

        Args:
            seed: An integer from 0, or a Seed. It is required unless the setter is given a Reader.
            name: Loaders that differ in their seed or their name have unrelated streams.
            fixed_epoch: Gives this epoch on every loop, as validation needs.

        Raises:
            ValueError: If there is no `capacity`, as in Paddle.

        Example:
            >>> loader = DataLoader.from_generator(capacity=4, seed=2020)
            >>> len(list(loader.set_batch_generator(lambda: [(np.random.rand(2),)])))
            1
        """
        return GeneratorLoader(
            feed_list, capacity, use_double_buffer, iterable, return_list, use_multiprocess, drop_last,
            seed, name, fixed_epoch,
        )  # fmt: skip

    def __len__(self) -> int:
        return len(self._reader)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> BatchIterator:
        return BatchIterator(self, self._batches())

    def _as_given(self, batch: Any) -> Any:
        return next(converted(self, [batch] * len(self.places)))

    def _batches(self) -> Generator[Any, None, None]:
        yield from converted(self, self._reader)
