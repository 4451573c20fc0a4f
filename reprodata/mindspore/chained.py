"""The chained operations that become stages of our pipeline. All others stay MindSpore's own."""

from collections.abc import Sequence
from typing import Any

import mindspore.dataset as ds

from reprodata.errors import UsageError, whole
from reprodata.mindspore import rows
from reprodata.pipeline.batching import Batch
from reprodata.pipeline.calls import name_of
from reprodata.pipeline.node import ENDLESS, Node
from reprodata.pipeline.order import Repeat, Shuffle, Take
from reprodata.pipeline.stages import Convert, Filter, Map

# These change how MindSpore moves data between its workers, and so cannot matter here.
_TRANSPORT = {"python_multiprocessing", "max_rowsize"}


class Chained(ds.GeneratorDataset):  # type: ignore[misc]
    @property
    def _root(self) -> Node:
        raise NotImplementedError

    def _then(
        self, root: Node, names: Sequence[str] = (), workers: int | None = None, *functions: Any
    ) -> Any:
        """The dataset with these stages and columns. `workers` and `functions` are those of the new stage."""
        raise NotImplementedError

    def map(
        self,
        operations: Any,
        input_columns: Any = None,
        output_columns: Any = None,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> Any:
        if any(value for name, value in kwargs.items() if name not in _TRANSPORT):
            return super().map(
                operations, input_columns, output_columns, num_parallel_workers=num_parallel_workers, **kwargs
            )
        operations = list(operations) if isinstance(operations, list | tuple) else [operations]
        if not operations or not all(callable(operation) for operation in operations):
            raise UsageError(f"map() needs a transform, a function or a list of them, not {operations!r}.")
        columns = rows.Columns(self.column_names, input_columns or self.column_names[:1], output_columns)
        shown = ", ".join(name_of(operation) for operation in operations)
        stage = Map((self._root,), rows.Operations(operations, columns), shown)
        return self._then(stage, columns.names, num_parallel_workers, *operations)

    def batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> Any:
        if callable(batch_size) or kwargs.keys() - {
            "per_batch_map",
            "input_columns",
            "output_columns",
            *_TRANSPORT,
        }:
            return super().batch(batch_size, drop_remainder, num_parallel_workers, **kwargs)
        names, collate = self.column_names, None
        if function := kwargs.get("per_batch_map"):
            columns = rows.Columns(names, kwargs.get("input_columns") or names, kwargs.get("output_columns"))
            names, collate = columns.names, rows.PerBatch(function, columns)
        elif kwargs.get("input_columns") or kwargs.get("output_columns"):
            raise UsageError(
                "input_columns and output_columns go with per_batch_map. Pass one, or leave them out."
            )
        stage = Batch((self._root,), whole("batch_size", batch_size, 1), bool(drop_remainder), collate)
        return self._then(stage, names, num_parallel_workers, *filter(None, [function]))

    def padded_batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_workers: Any = None,
        pad_info: Any = None,
    ) -> Any:
        if callable(batch_size):
            return super().padded_batch(batch_size, drop_remainder, num_parallel_workers, pad_info)
        rules = dict.fromkeys(self.column_names) if pad_info == {} else pad_info or {}
        places = rows.places(self.column_names, list(rules))
        collate = rows.Padded(
            {place: rule or (None, None) for place, rule in zip(places, rules.values(), strict=True)}
        )
        stage = Batch((self._root,), whole("batch_size", batch_size, 1), bool(drop_remainder), collate)
        return self._then(stage, (), num_parallel_workers)

    def filter(
        self, predicate: Any, input_columns: Any = None, num_parallel_workers: int | None = None
    ) -> Any:
        keep = rows.Predicate(predicate, rows.places(self.column_names, input_columns or self.column_names))
        return self._then(
            Filter((self._root,), keep, name_of(predicate)), (), num_parallel_workers, predicate
        )

    def shuffle(self, buffer_size: int) -> Any:
        return self._then(Shuffle((self._root,), whole("buffer_size", buffer_size, 1)))

    def repeat(self, count: int | None = None) -> Any:
        return self._then(
            Repeat((self._root,), None if count in (None, -1) else whole("count", count, 1), True)
        )

    def take(self, count: int = -1) -> Any:
        return self._then(self._root if count == -1 else Take((self._root,), whole("count", count, 1)))

    def skip(self, count: int) -> Any:
        return self._then(Take((self._root,), ENDLESS, whole("count", count)))

    def project(self, columns: str | Sequence[str]) -> Any:
        places = rows.places(self.column_names, columns)
        names = [self.column_names[place] for place in places]
        return self._then(Convert((self._root,), rows.Pick(places), ", ".join(names)), names)

    def rename(self, input_columns: Any, output_columns: Any) -> Any:
        columns = rows.Columns(self.column_names, input_columns, output_columns)
        if len(columns.names) != len(self.column_names):
            raise UsageError("rename() needs as many output_columns as input_columns.")
        return self._then(self._root, columns.names)
