"""Find one step of a recording, or the steps that had one sample."""

import json
import os
from collections.abc import Iterator
from typing import Any

from reprodata.errors import UsageError
from reprodata.record.recording import RecordedStep, Recording

_LISTED = 10


def steps_of(recording: Recording) -> dict[str, range]:
    """Return the steps that each loader has."""
    spans: dict[str, range] = {}
    for step in recording.steps():
        if step.step is not None:
            spans[step.loader] = range(
                spans[step.loader].start if step.loader in spans else step.step, step.step + 1
            )
    return spans


def loader_of(recording: Recording, spans: dict[str, range], name: str | None) -> str:
    """Return the loader that `name` stands for. The default is the one with the most batches."""
    if name is None and spans:
        return max(spans, key=lambda each: len(spans[each]))
    if name not in spans:
        raise UsageError(
            f"{recording.path} has no loader {name!r}. {_has(spans)}"
            if spans
            else f"{recording.path} has no batches."
        )
    return name


def _has(spans: dict[str, range]) -> str:
    listed = [
        f"steps {span[0]} to {span[-1]}" + (f" of {name}" if name else "") for name, span in spans.items()
    ]
    more = f", and {len(listed) - _LISTED} more loaders" if len(listed) > _LISTED else ""
    return f"It has {', '.join(listed[:_LISTED])}{more}."


def find_step(recording: Recording, loader: str | None, number: int) -> RecordedStep:
    """Return a loader's step. One that the recording lacks is a UsageError that lists what it has."""
    spans = steps_of(recording)
    name = loader_of(recording, spans, loader)
    steps = recording.steps() if number in spans[name] else ()
    if (found := next((each for each in steps if (each.loader, each.step) == (name, number)), None)) is None:
        raise UsageError(f"{recording.path} has no step {number}{name and f' of {name}'}. {_has(spans)}")
    return found


def with_sample(recording: Recording, loader: str | None, wanted: str) -> Iterator[RecordedStep]:
    """Yield a loader's steps that had a sample. `wanted` is its key, its file, or the end of that file's path."""
    name, has_keys = loader_of(recording, steps_of(recording), loader), False
    for step in recording.steps():
        if step.loader == name and step.samples is not None:
            has_keys = True
            is_file = any(f"{os.sep}{each}".endswith(f"{os.sep}{wanted}") for each in step.files or ())
            if is_file or any(wanted == printable(key) for key in step.samples):
                yield step
    if not has_keys:
        raise UsageError(
            f"{recording.path} does not have the samples' keys. Record a loader of reprodata's, or use `reprodata run "
            "--record`."
        )


def printable(key: Any) -> str:
    """Return a sample's key as it is shown and asked for. Characters that could steer a terminal are escaped."""
    text = key if isinstance(key, str) else json.dumps(key)
    return text if text.isprintable() else ascii(text)
