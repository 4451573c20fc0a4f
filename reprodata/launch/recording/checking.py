"""Hold a run to a recording: give each loop the recorded streams, and say how a batch differs."""

import bisect
from collections import deque
from pathlib import Path
from typing import Any

from reprodata import registry
from reprodata.errors import UsageError
from reprodata.launch.loader import Loader
from reprodata.launch.seeding.history import Streams
from reprodata.record.diff import paired_fields, unlike
from reprodata.record.keys import Header, Line
from reprodata.record.lookup import printable
from reprodata.record.recording import RecordedStep, Recording

_SHOWN_KEYS = 8


def of_run(path: Path, user: str) -> Recording:
    """Open a recording that has the seeds of its run. `user` needs them."""
    recording = Recording(path)
    if type(recording.header.get(Header.SEED)) is not int:
        raise UsageError(
            f"{user} needs the run's seeds, and {path} does not have them. Record the run with this release's "
            "`reprodata run --record`."
        )
    return recording


def loop_at(loops: list[dict[str, Any]], step: int) -> dict[str, Any] | None:
    """Return the line of the loop that has this step."""
    place = bisect.bisect_right(loops, step, key=lambda line: line[Line.STEP])
    return loops[place - 1] if place else None


def streams_of(loop: dict[str, Any]) -> Streams:
    """Return what keyed a recorded loop."""
    try:
        return Streams.from_json(loop[Line.STREAMS])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(
            "The recording has a loop that is not as it was written. Record the run again."
        ) from None


class Checker:
    """One recording, read as far as the run has come. Loaders go by the order of first use, or else `by_name`."""

    def __init__(self, path: Path, *, by_name: bool) -> None:
        self.path, self._by_name = path, by_name
        recording = Recording(path)
        self._loops, self._steps = recording.loops(), recording.steps()
        self._unused = dict.fromkeys(self._loops)
        self._names: dict[Loader, str | None] = {}
        self._ahead: dict[str, deque[RecordedStep]] = {}
        self.checked = self.unchecked = 0

    def _name_of(self, loader: Loader) -> str | None:
        if loader not in self._names:
            is_known = self._by_name and loader.name in self._loops
            is_new = self._by_name and any(
                name.rpartition("#")[0] == loader.origin.chain for name in self._loops
            )
            name = loader.name if is_known else None if is_new else next(iter(self._unused), None)
            self._names[loader] = name
            self._unused.pop(name or "", None)
        return self._names[loader]

    def before_loop(self, loader: Loader) -> None:
        """Give the loop that begins the streams of the recorded one."""
        name, step = self._name_of(loader), loader.progress.now.step
        loop = loop_at(self._loops.get(name or "", []), step)
        if loop is not None and loader.follows_script and (keys := streams_of(loop).keys):
            # Past the recording's end, later epochs go on from its last.
            later = 0 if self._peek(name, step) else max((loader.progress.epoch or 0) - loop[Line.EPOCH], 0)
            loader.given_keys = {word: key._replace(epoch=key.epoch + later) for word, key in keys.items()}

    def _peek(self, name: str | None, number: int) -> RecordedStep | None:
        waiting = self._ahead.setdefault(name or "", deque())
        while name is not None:
            while waiting and (waiting[0].step or 0) < number:
                waiting.popleft()
            if waiting or (step := next(self._steps, None)) is None:
                break
            self._ahead.setdefault(step.loader, deque()).append(step)
        return waiting[0] if waiting and waiting[0].step == number else None

    def expected(self, loader: Loader) -> RecordedStep | None:
        """Return the recorded step for the loader's latest batch, if there is one."""
        step = self._peek(self._name_of(loader), loader.progress.now.step - 1)
        self.unchecked += step is None
        return step

    def difference(self, expected: RecordedStep, line: dict[str, Any]) -> str | None:
        """Return a message if `line` has another batch than the recording."""
        how = describe(expected, line)
        self.checked += how is None
        return how and f"This run parts from {self.path} {expected.place}. {how}"


def describe(expected: RecordedStep, line: dict[str, Any]) -> str | None:
    """Say how a batch differs from the recorded one, if it does."""
    fields = paired_fields(line[Line.DATA], expected.data)
    name = next((name for name, (ours, theirs) in fields.items() if ours != theirs), None)
    if name is None:
        return None
    field = f"`{printable(name)}`" if name else "the batch"
    shape = unlike(*fields[name], ("this run", "the recording"))
    side = " in the recording" if shape and None not in fields[name] else ""
    detail = f"{field} {shape or 'has other values'}{side}."
    ours, theirs = line.get(Line.SAMPLES), expected.samples
    if line[Line.BATCH] != expected.batch:
        return (
            f"Here that step is batch {line[Line.BATCH]} of an epoch: an earlier loop was longer or shorter."
        )
    if ours is None or theirs is None:
        text = f"The samples are not known, and {detail}"
    elif ours == theirs:
        text = f"It has the same samples, {_listed(ours)}, but {detail}"
    else:
        text = (
            f"It has other samples: {_listed(ours)} against {_listed(theirs)} in the recording. So {detail}"
        )
    drawn = set(line.get(Line.DRAWS, ())) ^ set(expected.line.get(Line.DRAWS, ()))
    if shape is None and (own := sorted(drawn & registry.facts().keys())):
        titles = " and ".join(f"{registry.facts()[each].title}'s" for each in own)
        text += (
            f" The loader draws from {titles} own generator or transforms, which no other framework can match. Draw "
            "from numpy or `random` there."
        )
    return text


def _listed(keys: list[Any]) -> str:
    return f"[{', '.join(map(printable, keys[:_SHOWN_KEYS]))}{', ...' if len(keys) > _SHOWN_KEYS else ''}]"
