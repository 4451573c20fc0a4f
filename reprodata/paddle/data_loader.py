"""A drop-in for `paddle.io.DataLoader` that runs on reprodata's workers."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import paddle

from reprodata.api import Pipeline
from reprodata.errors import UsageError, warn, whole
from reprodata.loaders.base import DropIn, rank_of, reader_for
from reprodata.paddle import private
from reprodata.paddle.generator_loader import GeneratorLoader
from reprodata.pipeline.batching import SamplerBatch
from reprodata.pipeline.sources import sampled
from reprodata.seed import SeedLike


class DataLoader(DropIn, paddle.io.DataLoader):  # type: ignore[misc]
    """Paddle's arguments, plus `seed`, `name` and `fixed_epoch`. `dataset` may also be a Reader."""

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
    ) -> None:
        reader = reader_for(dataset, "paddle", private.cover(), seed, name, fixed_epoch)
        super().__init__(dataset, feed_list, places, return_list, batch_size=None)
        if not paddle.in_dynamic_mode() and len(self.places) > 1:
            raise UsageError("DataLoader feeds one place. For several, use DataLoader.from_generator.")
        data = Pipeline(reader.spec.root)
        if batch_size == 1 and data.root.batches:
            batch_size = None  # a Reader that has batched already
        if batch_sampler is not None:
            if batch_size != 1 or shuffle or drop_last:
                raise UsageError(
                    "A batch_sampler decides batch_size, shuffle and drop_last. Leave those out."
                )
            keys = sampled(data.root, batch_sampler, rank_of(batch_sampler))
            data = Pipeline(SamplerBatch((keys,), 1, function=collate_fn))
        else:
            data = data.shuffle() if shuffle else data
            if batch_size is not None:
                if data.root.indexed:
                    batch_sampler = paddle.io.BatchSampler(
                        dataset, None, bool(shuffle), batch_size, bool(drop_last)
                    )
                data = data.batch(batch_size, drop_last, collate=collate_fn)
            elif collate_fn is not None:
                data = data.map(collate_fn)
        self.batch_sampler, self.batch_size, self.drop_last = batch_sampler, batch_size, drop_last
        self.collate_fn, self.num_workers = collate_fn, whole("num_workers", num_workers)

        options: dict[str, Any] = {"timeout": timeout} if timeout else {}
        if num_workers:
            options |= {"workers": num_workers, "backend": "process", "prefetch": prefetch_factor}
        plan = {"initializer": worker_init_fn, "persistent": persistent_workers or reader.spec.persistent}
        self._reader = reader.view(root=data.root, **plan, **options)
        if timeout and not self._reader.options.workers:
            warn(
                "timeout= cannot interrupt the caller's own thread. Pass num_workers=1 or more, or leave it out."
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
        """Paddle's generator loader. No seed is needed if the setter is given a Reader."""
        return_list = (
            return_list or paddle.in_dynamic_mode()
        )  # dygraph returns lists, and warns of its own default
        stock = private.from_generator(
            feed_list, capacity, use_double_buffer, iterable, return_list, False, drop_last
        )
        return GeneratorLoader(stock, bool(use_multiprocess), seed, name, fixed_epoch)

    def __len__(self) -> int:
        return len(self._reader)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        for batch in self._reader:
            fields = _tensors(batch, self.places[0])
            if not paddle.in_dynamic_mode():
                fields = fields if isinstance(fields, list | dict) else [fields]
                if not self.return_list:
                    values = fields.values() if isinstance(fields, dict) else fields
                    fields = [dict(zip((each.name for each in self.feed_list), values, strict=True))]
            yield fields


def _tensors(value: Any, place: Any) -> Any:
    """Arrays become tensors and tuples become lists, as with Paddle's loader."""
    if isinstance(value, np.ndarray):
        return private.tensor(value, place) if value.dtype.kind not in "OSU" else value
    if isinstance(value, Mapping):
        return {key: _tensors(item, place) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_tensors(item, place) for item in value]
    return value
