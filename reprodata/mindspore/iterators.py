"""Hand a Reader's rows to the program, or to a stock MindSpore operator above our dataset."""

import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from contextvars import Context
from typing import Any

from reprodata.errors import UsageError, warn
from reprodata.mindspore import private, rows
from reprodata.pipeline.node import ENDLESS, size_of
from reprodata.reading.position import Position, Start
from reprodata.reading.reader import Reader
from reprodata.scope.context import background

# Stock operators that neither draw nor call user code.
_HARMLESS = {
    "BucketBatchByLength",
    "Concat",
    "PaddedBatch",
    "Project",
    "Rename",
    "Repeat",
    "Skip",
    "Take",
    "Transfer",
    "Zip",
}
_told: "weakref.WeakSet[Any]" = weakref.WeakSet()


def follow_model(reader: Reader) -> None:
    """Start where Model.train(initial_epoch=...) does, unless set_epoch has said otherwise."""
    tracker = reader.tracker
    if (epoch := private.initial_epoch()) and (tracker.loaded or not tracker.chosen):
        if tracker.loaded and epoch not in (tracker.position.epoch, tracker.position.epoch + 1):
            warn(
                f"initial_epoch={epoch} replaces the loaded state. Pass initial_epoch=state['epoch'] to resume."
            )
        reader.set_epoch(epoch)


def _warn_of_stock_operators(reader: Reader, kinds: Sequence[str], above: Sequence[Any]) -> None:
    """Once for each dataset, and only once for all the datasets under one operator."""
    for kind, node in zip(kinds, above, strict=True):
        if kind not in _HARMLESS and not (kind == "Batch" and node.per_batch_map is None):
            told = reader.tracker in _told or node in _told
            _told.update((reader.tracker, node))
            if not told:
                warn(
                    f"A stock {kind} operator runs above reprodata's dataset, and what it draws is not covered. "
                    "Chain it before zip, concat and bucket_batch_by_length, and without cache or callbacks."
                )
            return


class RowIterator:
    """Like MindSpore's iterators, it stops at the end of each epoch and then goes on with the next.

    It runs on the consumer's thread, so it knows exactly which rows have been received.
    """

    def __init__(
        self, reader: Reader, names: Sequence[str], columns: Any, epochs: int, as_numpy: bool, as_dict: bool
    ) -> None:
        self._reader, self._as_numpy, self._as_dict = reader, as_numpy, as_dict
        self._places = rows.places(names, columns or names)
        self._names = [names[place] for place in self._places]
        self._left = ENDLESS if epochs == -1 else epochs
        self._epoch: Iterator[Any] | None = None

    def __iter__(self) -> "RowIterator":
        return self

    def __next__(self) -> Any:
        if self._left <= 0:
            raise UsageError("This iterator has ended. Create another, or pass a larger num_epochs.")
        if self._epoch is None or self._reader.tracker.chosen:
            self._epoch = iter(self._reader)
        row = next(self._epoch, None)
        if row is None:
            self._epoch, self._left = None, self._left - 1
            raise StopIteration
        values = [rows.output(row[place], self._as_numpy) for place in self._places]
        return dict(zip(self._names, values, strict=True)) if self._as_dict else values

    def get_col_names(self) -> list[str]:
        return self._names

    def stop(self) -> None:
        self._epoch, self._left = None, 0

    release = stop


class Feed:
    """The source of one C++ pipeline. That reads ahead, so it counts its own passes and moves no tracker."""

    def __init__(self, reader: Reader, iterator: Any, above: Sequence[Any]) -> None:
        kinds = [type(node).__name__.removesuffix("Dataset") for node in above]
        self.sinks = "Transfer" in kinds
        self.consumed = iterator is not None or self.sinks  # else a probe for a size or a shape
        self.reader = reader if self.consumed else reader.view(workers=0)
        if self.consumed:
            follow_model(reader)
            _warn_of_stock_operators(reader, kinds, above)
        self.start, self.shifts, _ = reader.next_start()
        self.passes = itertools.count()
        self.stride = math.prod(
            max(node.count, 1) for kind, node in zip(kinds, above, strict=True) if kind == "Repeat"
        )
        self.epochs_done, self.inside_epoch = 0, False
        if iterator is not None:
            private.watch(iterator, self._on_step)

    def length(self) -> int | None:
        if self.start.batches or size_of(self.reader.spec.root) in (None, ENDLESS):
            return None
        return len(self.reader)

    def __call__(self) -> Iterator[Any]:
        number, fixed = next(self.passes), self.reader.options.fixed_epoch
        place = Position(self.start.epoch + number if fixed is None else fixed) if number else self.start
        if self.sinks:  # a device takes the rows where no iterator sees it
            self._move(number + 1)
        context = Context()
        context.run(background.set, self.consumed)
        with self.reader.begin(Start(place, {} if number else self.shifts)) as loop:
            batches = iter(loop)
            while item := context.run(next, batches, None):
                yield item[1]
            loop.require_open()

    def _on_step(self, got_row: bool) -> None:
        self.inside_epoch = got_row
        self._move((self.epochs_done + 1) * self.stride)
        self.epochs_done += not got_row

    def _move(self, passes: int) -> None:
        self.reader.tracker.pass_to(self.start.epoch + passes, self)
