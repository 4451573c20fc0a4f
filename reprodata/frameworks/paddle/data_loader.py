"""A drop-in for `paddle.io.DataLoader` that runs on reprodata's workers.

Paddle's own constructor sets the attributes, and programs change them afterwards. So the attributes are the truth:
the Reader is derived from them, and derived again when one has changed. All such Readers share one position.
"""

import logging
import weakref
from collections.abc import Callable, Generator
from typing import Any

import paddle

from reprodata.errors import UsageError, warn, whole
from reprodata.frameworks.paddle import private, settings, streams
from reprodata.frameworks.paddle.batches import BatchIterator, converted
from reprodata.frameworks.paddle.generator_loader import GeneratorLoader
from reprodata.frameworks.paddle.settings import Settings
from reprodata.loaders.base import DropIn, reader_for
from reprodata.pipeline.node import Node
from reprodata.reading.reader import Reader
from reprodata.seed import SeedLike


class DataLoader(DropIn, private.StockLoader):  # type: ignore[misc]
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
        source = settings.source_of(dataset, sampled=batch_sampler is not None)
        self._origin = reader_for(source, "paddle", seed, name, fixed_epoch)
        root = self._origin.spec.root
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
        self._tried: tuple[Settings, int | None] | None = (
            None  # the default logical workers of those settings
        )
        if batch_sampler is not None:
            self.batch_sampler = batch_sampler
        self._given_sampler, self._always_shuffles = batch_sampler, bool(shuffle) and not sampler_shuffles
        self._readers: weakref.WeakSet[Reader] = weakref.WeakSet()  # a loop may outlast its settings
        self._adopt(self._settings_now())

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

    def close(self) -> None:
        """Stop all loops and workers. The loader can be used again afterwards."""
        for reader in list(self._readers):
            reader.close()

    def _batches(self) -> Generator[Any, None, None]:
        yield from converted(self, self._reader)

    @property
    def _reader(self) -> Reader:  # type: ignore[override]
        now = self._settings_now()
        if now.logical_workers is None and isinstance(now.dataset, paddle.io.IterableDataset):
            now = now._replace(logical_workers=self._default_logical_workers(now))
        if not now.same_as(self._settings):
            if now.dataset is not self._settings.dataset:
                self._origin = self._origin_of(
                    settings.source_of(now.dataset, sampled=now.sampler is not None)
                )
            self._adopt(now)
        return self._latest

    def _default_logical_workers(self, now: Settings) -> int | None:
        """`num_workers` for a stream that `worker_init_fn` splits, since one worker would read only its share."""
        if whole("num_workers", now.num_workers) < 2:
            return None
        if self._tried is None or not now.same_as(self._tried[0]):
            count, function = now.num_workers, now.worker_init_fn
            is_split = function is not None and streams.is_set_up_by_worker(now.dataset, function, count)
            self._tried = now, count if is_split else None
            if not is_split:
                logging.getLogger("reprodata").warning(
                    f"{type(now.dataset).__name__} is an IterableDataset, so one of its {count} workers reads all of "
                    f"it. If it splits itself among workers, pass logical_workers={count}, or --logical-workers "
                    f"{count} to `reprodata run`."
                )
        return self._tried[1]

    def _origin_of(self, source: Node | Reader) -> Reader:
        """A new dataset goes on with our seed and position, unless it is a Reader and so has its own."""
        if isinstance(source, Reader):
            return reader_for(source, "paddle", None, "", None)
        return self._origin.view(root=source)

    def _settings_now(self) -> Settings:
        return settings.read(self, self._given_sampler, self._always_shuffles, self._persistent_workers)

    def _adopt(self, now: Settings) -> None:
        self._latest, self._settings = self._derive(now), now
        self._readers.add(self._latest)

    def _derive(self, now: Settings) -> Reader:
        reader = settings.reader_with(self._origin, now)
        if now.timeout and not reader.options.workers and not reader.options.logical_workers:
            warn(
                "timeout= cannot interrupt the caller's own thread. Pass num_workers=1 or more, or leave it out."
            )
        return reader
