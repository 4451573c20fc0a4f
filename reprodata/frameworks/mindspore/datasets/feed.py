"""Give a plan's rows to MindSpore's C++ pipeline: for a probe of shapes, a stock operator or a device queue.

That pipeline reads ahead on a thread of its own, into epochs that may never be wanted. So a feed counts its own passes,
and its thread moves no position. Only the stock iterator's steps do, on the consumer's thread, by whole epochs.
"""

import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from contextvars import Context
from typing import Any

from reprodata.errors import warn
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.datasets.iterators import follow_model
from reprodata.frameworks.mindspore.stages import counting
from reprodata.frameworks.mindspore.stages.plan import Plan, ReadAhead
from reprodata.frameworks.mindspore.stages.rows import Row
from reprodata.pipeline.node import ENDLESS, size_of
from reprodata.reading import state as states
from reprodata.reading.position import Position, Start
from reprodata.scope.context import background

# Stock operators that draw nothing themselves.
_HARMLESS = {
    "BucketBatchByLength",
    "Concat",
    "PaddedBatch",
    "Project",
    "Rename",
    "Repeat",
    "Skip",
    "SyncWait",
    "Take",
    "Transfer",
    "Zip",
}
_told: "weakref.WeakSet[object]" = weakref.WeakSet()


def _kind(operator: stock.Dataset) -> str:
    return type(operator).__name__.removesuffix("Dataset")


def _warn_of_stock_operators(plan: Plan, above: Sequence[stock.Dataset]) -> None:
    """Once for each dataset, and only once for all the datasets under one operator."""
    for operator in above:
        kind = _kind(operator)
        if kind not in _HARMLESS and not (kind == "Batch" and operator.per_batch_map is None):
            told = plan.reader.tracker in _told or operator in _told
            _told.update((plan.reader.tracker, operator))
            if not told:
                warn(
                    f"A stock {kind} operator runs above reprodata's dataset, and what it draws is not covered. "
                    "Chain it before any stock dataset or sync_wait, and without cache, callbacks or offload."
                )
            return


class Feed(ReadAhead):
    """The source of one C++ pipeline, which calls it for each pass. `iterator` is None for a probe or a device."""

    def __init__(self, plan: Plan, iterator: stock.Iterator | None, above: Sequence[stock.Dataset]) -> None:
        self.sinks = self.hides_position = "Transfer" in map(_kind, above)
        self.consumed = iterator is not None or self.sinks
        self._model = private.sinking_model() if self.sinks else None
        self._dropped = 0
        # Whether each of our rows is one step of the device.
        self._is_direct = len(above) == 1 and not plan.parts
        if self.consumed:
            if not (self.sinks and self._follow_steps(plan, above)):
                follow_model(plan)
            _warn_of_stock_operators(plan, above)
        else:
            counting.require_rereadable(plan.root)
        self.loop = plan.begin()
        self.reader = self.loop.reader if self.consumed else self.loop.reader.view(workers=0)
        self.start = self.reader.next_start()
        self.passes, self.epochs_done = itertools.count(), 0
        self.passes_in_epoch = math.prod(max(each.count, 1) for each in above if _kind(each) == "Repeat")
        if iterator is not None:
            private.watch(iterator, self._on_step)
        self._steps_before = self._model.cur_step_num if self._model else 0

    def _follow_steps(self, plan: Plan, above: Sequence[stock.Dataset]) -> bool:
        """Start a device queue after the steps that `set_init_step` or `sink_size` tell of, if there are any."""
        queue = next(each for each in above if _kind(each) == "Transfer")
        sink_size = self._model.sink_size if self._model else -1
        steps = queue.get_init_step() or max(sink_size, 0) * private.initial_epoch()
        if not steps:
            return False
        epoch, step = divmod(steps, queue.children[0].get_dataset_size())
        plan.set_epoch(epoch * math.prod(max(each.count, 1) for each in above if _kind(each) == "Repeat"))
        # After set_init_step, MindSpore itself drops the first rows of the epoch.
        self._dropped = step if queue.get_init_step() else 0
        if self._is_direct:
            plan.reader.seek(Position(epoch, (step - self._dropped) * plan.reader.options.shard.world_size))
        elif step > self._dropped:
            warn(
                "With sink_size, the data goes on from the start of an epoch. Call set_init_step on the dataset too."
            )
        return True

    def counted_state(self) -> dict[str, Any] | None:
        """The state after the steps that Model.train has taken in sink mode, if they can be told."""
        if self._model is None or not self._is_direct or size_of(self.reader.spec.root) in (None, ENDLESS):
            return None
        start, ranks = self.start.position, self.reader.options.shard.world_size
        steps = start.batches // ranks + self._dropped + self._model.cur_step_num - self._steps_before
        epochs, step = divmod(steps, len(self.reader))
        return self.reader.state_dict() | states.place(Position(start.epoch + epochs, step * ranks))

    def length(self) -> int | None:
        """The rows of each pass, if they are known and equal."""
        if self.start.position.batches or size_of(self.reader.spec.root) in (None, ENDLESS):
            return None
        return len(self.reader)

    def __call__(self) -> Iterator[Row]:
        """The next pass."""
        number, fixed = next(self.passes), self.reader.options.fixed_epoch
        later = Position(self.start.position.epoch + number if fixed is None else fixed)
        if self.sinks:  # a device takes the rows where no iterator sees it
            self.hides_position = True
            self._move(number + 1)
        context = Context()
        context.run(background.set, self.consumed)
        with self.reader.begin(Start(later) if number else self.start) as epoch_pass:
            batches = iter(epoch_pass)
            while item := context.run(next, batches, None):
                yield item[1]
            epoch_pass.require_open()
        # Model.train may be epochs behind its queue.
        if self.sinks and self._model is None:
            self.hides_position = False

    def _on_step(self, got_row: bool) -> None:
        self.hides_position = got_row
        self._move((self.epochs_done + 1) * self.passes_in_epoch)
        self.epochs_done += not got_row

    def _move(self, passes: int) -> None:
        self.reader.tracker.pass_to(self.start.position.epoch + passes, self)
        self.loop.move_parts()
