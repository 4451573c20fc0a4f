"""Read two recordings side by side, and pair each loader's steps. Only what one is ahead by is held in memory."""

import itertools
from collections import deque
from collections.abc import Iterator

from reprodata.record.keys import Header
from reprodata.record.recording import RecordedStep, Recording

Pair = tuple[RecordedStep | None, RecordedStep | None]


class Pairs:
    """Yields A's and B's step, or None for a step that one run lacks.

    Loaders go by their names. Where the first two differ, as after a port, they go by the order of first use. A run
    that was resumed is paired from the step at which it went on.
    """

    def __init__(self, a: Recording, b: Recording) -> None:
        self._is_resumed = [bool(each.header.get(Header.RESUMED)) for each in (a, b)]
        self._steps = [a.steps(), b.steps()]
        firsts = [list(itertools.islice(steps, 2)) for steps in self._steps]
        # Notes from before the first batch have a step of their own, which the other run may lack.
        if any(steps and steps[0].epoch is None for steps in firsts):
            for steps in firsts:
                steps[:0] = (
                    [RecordedStep("", None, None, None, {}, {}, {})]
                    if not steps or steps[0].epoch is not None
                    else []
                )
        self._steps = [itertools.chain(*each) for each in zip(firsts, self._steps, strict=True)]
        # Version 1 has no loaders, so only the order of all batches can be compared.
        self.is_flat = 1 in (a.version, b.version)
        names = {next((step.loader for step in steps if step.epoch is not None), "") for steps in firsts}
        self._numbers: list[dict[str, int]] | None = (
            [{}, {}] if len(names) > 1 and not any(self._is_resumed) else None
        )
        # The steps that each side is ahead by, for each loader.
        self._ahead: list[dict[object, deque[RecordedStep]]] = [{}, {}]
        self._counts = [0, 0]
        self._paired: set[object] = set()

    def _key(self, side: int, step: RecordedStep) -> object:
        if step.epoch is None:
            return None
        if self.is_flat:
            return ""
        return (
            step.loader
            if self._numbers is None
            else self._numbers[side].setdefault(step.loader, len(self._numbers[side]))
        )

    def __iter__(self) -> Iterator[Pair]:
        unread = [0, 1]
        while unread:
            side = unread[-1] if self._counts[0] > self._counts[1] else unread[0]
            if (step := next(self._steps[side], None)) is None:
                unread.remove(side)
                if not self._counts[side]:
                    break
            elif (pair := self._add(side, step)) is not None:
                yield pair
        for side in (0, 1):
            waiting = (steps[0] for steps in self._ahead[side].values())
            if (step := next(itertools.chain(waiting, self._steps[side]), None)) is not None:
                yield (None, step) if side else (step, None)

    def _add(self, side: int, step: RecordedStep) -> Pair | None:
        key, other = self._key(side, step), 1 - side
        waiting = self._ahead[other].get(key)
        if waiting and key not in self._paired and waiting[0].step != step.step and not self.is_flat:
            return self._align(side, step, key)
        if not waiting:
            self._ahead[side].setdefault(key, deque()).append(step)
            self._counts[side] += 1
            return None
        self._paired.add(key)
        self._counts[other] -= 1
        partner = waiting.popleft()
        if not waiting:
            del self._ahead[other][key]
        return (partner, step) if side else (step, partner)

    def _align(self, side: int, step: RecordedStep, key: object) -> Pair | None:
        """One run began this loader at a later step. Drop all that the other run did before that step."""
        self._ahead[side][key] = deque([step])
        self._counts[side] += 1
        starts = [ahead[key][0].step or 0 for ahead in self._ahead]
        early, start = starts.index(min(starts)), max(starts)
        read = self._ahead[early][key]
        self._ahead[early], self._counts[early] = {}, 0
        self._paired.add(key)
        self._steps[early] = itertools.dropwhile(
            lambda each: self._key(early, each) != key or (each.step or 0) < start,
            itertools.chain(read, self._steps[early]),
        )
        return None

    def following(self, side: int, step: RecordedStep) -> Iterator[RecordedStep]:
        """Yield `step` and the rest of its epoch. No more pairs can be had after that."""
        key = self._key(side, step)
        later = (each for each in self._steps[side] if self._key(side, each) == key)
        steps = itertools.chain([step], self._ahead[side].get(key, ()), later)
        return itertools.takewhile(lambda each: each.epoch == step.epoch, steps)
