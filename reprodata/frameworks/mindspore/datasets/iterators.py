"""Hand a plan's rows to the program, on its own thread, so that it is known exactly which it has received."""

from collections.abc import Callable, Iterator
from typing import Any

from reprodata.errors import UsageError, warn, whole
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.stages import rows
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.pipeline.node import ENDLESS
from reprodata.reading.cursor import Restored, Tracker
from reprodata.reading.position import Position


class _Ended(UsageError, RuntimeError):
    """Programs may be waiting for the RuntimeError that MindSpore raises."""


def follow_model(plan: Plan) -> None:
    """Start where Model.train(initial_epoch=...) does, unless set_epoch has said otherwise."""
    if epoch := private.initial_epoch():
        cursor = plan.begin().reader.tracker.cursor
        if isinstance(cursor, Restored) and epoch not in (cursor.next_epoch, cursor.next_epoch + 1):
            warn(
                f"initial_epoch={epoch} replaces the loaded state. Pass initial_epoch=state['epoch'] to resume."
            )
        if isinstance(cursor, Restored) or not cursor.is_chosen:
            plan.set_epoch(epoch)


class _RowIterator(private.IteratorHooks):
    """Like MindSpore's iterators, it stops at the end of each epoch and then goes on with the next."""

    # A stock iterator has these for its C++ pipeline.
    ir_tree = offload_model = None
    parallel_convert = False

    def __init__(
        self, dataset: stock.Dataset, columns: rows.Names | None, num_epochs: int, output_numpy: bool
    ) -> None:
        self.dataset, self._columns, self._output_numpy = dataset, columns, output_numpy
        self._epochs = self._left = ENDLESS if num_epochs == -1 else whole("num_epochs", num_epochs, 1)
        self._output: Callable[[Any], Any] = rows.as_numpy if output_numpy else rows.as_tensor
        self._rows: Iterator[rows.Row] | None = None  # the rest of the epoch that is under way
        plan = self._read_plan()
        follow_model(plan)
        if steps := dataset.get_init_step():
            self.seek(steps, dataset.get_dataset_size())

    def _read_plan(self) -> Plan:
        plan: Plan = self.dataset.reading_plan()
        self._names = rows.listed(self._columns or plan.names)
        self._places = rows.places(plan.names, self._names)
        self._tracker: Tracker = plan.reader.tracker
        return plan

    def seek(self, step: int, dataset_size: int) -> None:
        epoch, step = divmod(step, dataset_size)
        plan = self._read_plan()
        plan.set_epoch(epoch)
        plan.reader.seek(Position(epoch, step * plan.reader.options.shard.world_size))
        self._rows, self._left = None, self._epochs - epoch

    def __next__(self) -> Any:
        row = (
            self._first_row()
            if self._rows is None or self._tracker.cursor.is_chosen
            else next(self._rows, None)
        )
        if row is None:
            self._rows, self._left = None, self._left - 1
            raise StopIteration
        output = self._output
        return [output(row[place]) for place in self._places]

    def _first_row(self) -> rows.Row | None:
        if self.has_ended():
            raise _Ended("This iterator has ended. Create another, or pass a larger num_epochs.")
        loop = self._read_plan().begin()
        self._rows = iter(loop.reader)
        try:
            return next(self._rows, None)
        finally:
            loop.move_parts()

    def has_ended(self) -> bool:
        """Whether it has given all its epochs. This is not public."""
        return self._left <= 0

    def stock_iterator(self) -> stock.Iterator:
        """MindSpore's own iterator for the epochs that are left. This is not public."""
        epochs = -1 if self._epochs == ENDLESS else self._left
        if self.empty is dict:
            return stock.DictIterator(self.dataset, epochs, self._output_numpy)
        return stock.TupleIterator(self.dataset, self._columns, epochs, self._output_numpy)

    def serial_conversion_iteration(self) -> Any:
        """The same as `next`."""
        return next(self)

    def get_col_names(self) -> list[str]:
        """The columns that it gives."""
        return self._names

    def stop(self) -> None:
        """Give up the epoch that is under way, and all later ones."""
        self._rows, self._left = None, 0


class TupleIterator(_RowIterator, stock.TupleIterator):  # type: ignore[misc]
    """Gives each row as a list."""

    empty = list


class DictIterator(_RowIterator, stock.DictIterator):  # type: ignore[misc]
    """Gives each row as a dict."""

    empty = dict

    def __next__(self) -> dict[str, Any]:
        values = super().__next__()
        return dict(zip(self._names, values, strict=True))
