"""Make the script's sampler give the keys that are due, or stop the resume.

A position has a digest of the keys that the latest loop gave. Passes over a *copy* of the sampler show which of three
things holds: it gives those keys again, the script has moved it on past them, or it remembers earlier passes. Only in
the last case is the script's own sampler touched, and then it makes the passes that it made in the saved run.
"""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any

import attrs

from reprodata.digest import RunningDigest
from reprodata.errors import StateError, warn
from reprodata.execution import epoch_calls
from reprodata.launch.loader import Loader
from reprodata.launch.progress import Mark
from reprodata.launch.resume.positions import SavedLoader, SavedSampler
from reprodata.patching.callers import internally
from reprodata.pipeline.node import Node, Omitted
from reprodata.pipeline.sources.samplers import Sampler
from reprodata.reading.position import Position, Start
from reprodata.reading.reader import Reader
from reprodata.scope import reach
from reprodata.scope.loop_keys import LoopKeys

Keys = list[list[Any]]


def of(reader: Reader) -> list[Any]:
    """Return the samplers of a reader."""
    return [node.source for node in reader.spec.root.walk() if isinstance(node, Sampler)]


def digest_of(batches: Keys) -> str:
    """Return the digest of these batches' keys, as a `Mark` has it."""
    running = RunningDigest()
    for keys in batches:
        running = running.after(keys)
    return running.value


def describe(loader: Loader, reader: Reader) -> SavedSampler | None:
    """Return what a position keeps of the loader's sampler, if it has one whose keys were seen."""
    progress = loader.progress
    if not reader.spec.resumes_samplers or progress.epoch is None or not progress.now.keys:
        return None
    return SavedSampler(progress.epoch, loader.streams.set_to, loader.streams.total)


class SamplerRestorer:
    """Checks one sampler against a position.

    Args:
        reader: The loader's Reader.
        keys: What keyed the saved epoch. They serve the epochs before it too.
        entry: The saved loader.
        mark: Where in the saved epoch the position lies.
        is_own: False for another rank's position, whose keys were not ours.
    """

    def __init__(
        self, reader: Reader, keys: LoopKeys, entry: SavedLoader, mark: Mark, *, is_own: bool
    ) -> None:
        assert entry.sampler is not None and entry.streams is not None
        self._reader, self._keys, self._entry, self._mark, self._is_own = reader, keys, entry, mark, is_own
        self._saved = entry.sampler
        (self._sampler,) = of(reader)

    def restore(self, earlier: list[int], *, inside: bool) -> Omitted:
        """Get the sampler ready for the rest of the saved epoch, or if not `inside`, for the next.

        `earlier` are the epochs before it that this process has not read. Returns what the sampler leaves out.
        """
        try:
            sampler = self._copy()
        # A sampler may hold anything.
        except Exception as error:
            warn(
                f"The {type(self._sampler).__name__} cannot be copied ({error}), so it is taken on trust that it "
                "gives the keys that it gave before. Give it a __deepcopy__."
            )
            return Omitted()
        first, second = (self._start_of(sampler) for _ in range(2))
        if inside and not (self._is_own and self._fits(first)) and self._is_moved(first):
            return Omitted(self._mark.batch, self._mark.samples)
        if first == second and self._fits(first):
            return Omitted()
        sampler = self._copy()
        self._replay(sampler, earlier)
        if self._fits(self._start_of(sampler)):
            self._replay(self._sampler, earlier if inside else [*earlier, self._saved.epoch])
        elif not (self._fits(first) or (not inside and self._is_scripts_to_restore())):
            raise StateError(
                f"Its {type(self._sampler).__name__} does not give the keys that it gave in epoch {self._saved.epoch}, "
                "with or without its earlier passes. Build it and its dataset as they were. If the script restores it "
                "between epochs by itself, pass --resume-at script."
            )
        return Omitted()

    def replay_if_needed(self, earlier: list[int]) -> None:
        """Have the sampler make its `earlier` passes, unless it gives the saved epoch's keys without them."""
        # Whoever asks checks the batch that comes of it.
        with contextlib.suppress(Exception):
            if not self._fits(self._start_of(self._copy())):
                self._replay(self._sampler, earlier)
                self._set_epoch(self._sampler, self._saved.epoch)

    def _copy(self) -> Any:
        """A copy of the sampler that shares the dataset."""
        sources = (
            node.user_code() for node in self._reader.spec.root.walk() if not isinstance(node, Sampler)
        )
        shared = {id(each): each for source in sources for each in epoch_calls.wrapped_in(source)}
        return internally(copy.deepcopy, self._sampler, shared)

    def _pass(self, sampler: Any, epoch: int) -> Iterator[list[Any]]:
        """The keys of each batch of `epoch`."""
        self._set_epoch(sampler, epoch)
        return self._keys_of(sampler, epoch)

    def _set_epoch(self, sampler: Any, epoch: int) -> None:
        """Give `sampler` the `set_epoch` that it had for `epoch`."""
        back, counted = self._saved.epoch - epoch, self._entry.sampler_epochs(inside=True) or []
        for owner, count in itertools.zip_longest(epoch_calls.settable(sampler), counted):
            then = self._saved.set_to if count is None else count
            if owner is not None and then is not None and then - back != epoch_calls.public_epoch(owner):
                epoch_calls.call_as_reader(owner, max(then - back, 0))

    def _keys_of(self, sampler: Any, epoch: int) -> Iterator[list[Any]]:
        root = _with_sampler(self._reader.spec.root, sampler)
        reader = self._reader.view(root=root, workers=0, logical_workers=None)
        with reader.begin(Start(Position(epoch), keys=self._keys)) as epoch_pass:
            yield from epoch_pass.keys()

    def _start_of(self, sampler: Any) -> list[str]:
        """The digests of the saved epoch's keys up to the position, and of those of its first batch."""
        batches = list(itertools.islice(self._pass(sampler, self._saved.epoch), self._mark.batch + 1))
        return [digest_of(batches[: self._mark.batch]), digest_of(batches[:1])]

    def _fits(self, start: list[str]) -> bool:
        return not self._is_own or start[0] == self._mark.keys

    def _is_moved(self, start: list[str]) -> bool:
        """Return True if a pass begins with the keys that are due, or where those are unknown, is that much shorter."""
        due, total = self._saved.due, self._saved.total
        if due is not None and self._is_own and self._mark == self._entry.given:
            if start[1] != due:
                return False
            if total is None:
                return True
        elif total is None:
            return False
        batches = itertools.islice(self._pass(self._copy(), self._saved.epoch), total)
        return sum(1 for _ in batches) == total - self._mark.batch

    def _replay(self, sampler: Any, epochs: list[int]) -> None:
        """Make whole passes, and then repeat the script's latest `set_epoch`."""
        for epoch in epochs:
            for _ in itertools.islice(
                self._pass(sampler, epoch), (self._saved.total or self._mark.batch) + 1
            ):
                pass
        for owner in epoch_calls.settable(sampler) if epochs else ():
            if (call := epoch_calls.latest_call(owner)) is not None:
                epoch_calls.call_as_reader(owner, *call.args, **call.kwargs)

    def _is_scripts_to_restore(self) -> bool:
        """Return True if the sampler has a state of its own to load, or begins the next epoch as it did."""
        inside = list(epoch_calls.wrapped_in(self._sampler))
        if any(
            reach.ask(type(each), name) for each in inside for name in ("load_state_dict", "set_state_dict")
        ):
            return True
        first = itertools.islice(self._keys_of(self._copy(), self._saved.epoch + 1), 1)
        return self._saved.due == digest_of(list(first))


def _with_sampler(node: Node, sampler: object) -> Node:
    if isinstance(node, Sampler):
        return attrs.evolve(node, source=sampler)
    return attrs.evolve(node, inputs=tuple(_with_sampler(each, sampler) for each in node.inputs))
