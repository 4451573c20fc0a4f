"""What a recording says of a loader's loop and of its latest batch."""

import dataclasses
from typing import Any

from reprodata import nested
from reprodata.digest import Field
from reprodata.execution import epoch_calls
from reprodata.launch.loader import Loader
from reprodata.record.keys import Line
from reprodata.record.writing import contents_of, fields_of


def fields_of_run(batch: Any) -> dict[str, Field]:
    """Return a batch's fields. PyTorch collates strings as a tuple and the others as a list, and both are one field."""
    return fields_of(_with_lists(batch))


def _with_lists(value: Any) -> Any:
    if type(value) is tuple and all(type(each) is str for each in value):
        return list(value)
    is_plain = type(value) in (tuple, list, dict)
    return nested.rebuild(value, [_with_lists(each) for each in nested.members(value)]) if is_plain else value


def epoch_targets(loader: Loader) -> list[Any]:
    """Return the loader's datasets and samplers that have a `set_epoch`."""
    reader = loader.reader()
    return [target.owner for target in epoch_calls.targets(reader.spec.root)] if reader else []


def set_epochs(loader: Loader) -> list[int | None]:
    """Before a loop: the epoch that each of those stands at, by its own count or by the program's latest call."""
    calls = (
        (epoch_calls.public_epoch(each), epoch_calls.latest_call(each)) for each in epoch_targets(loader)
    )
    return [call.epoch if count is None and call else count for count, call in calls]


def _place(loader: Loader) -> dict[str, Any]:
    progress = loader.progress
    return {
        Line.LOADER: loader.name,
        Line.STEP: progress.now.step - 1,
        Line.EPOCH: progress.epoch,
        Line.BATCH: progress.now.batch - 1,
    }


def of_loop(loader: Loader, epochs: list[int | None]) -> dict[str, Any]:
    """Return the line that comes before a loop's first batch. `epochs` is what `set_epochs` gave."""
    return _place(loader) | {
        Line.STREAMS: dataclasses.replace(loader.streams, epochs=set()).to_json(),
        Line.SET_EPOCHS: epochs,
    }


def of_batch(loader: Loader, fields: dict[str, Field]) -> dict[str, Any]:
    """Return the line of the latest batch."""
    keys = loader.progress.now.keys
    return _place(loader) | ({Line.KEYS: keys} if keys else {}) | contents_of(fields, loader.delivery)
