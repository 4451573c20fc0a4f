"""The stored form of a position: see docs/guarantee.md."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reprodata.errors import StateError, warn
from reprodata.keys import State
from reprodata.pipeline.sources.bookmarks import Bookmark
from reprodata.reading.position import Fingerprint, LastBatch, Position, Steps
from reprodata.reading.ranks import Split

FORMAT = 1


def place(position: Position) -> dict[str, Any]:
    """The fields of a state that say where the reader stands."""
    digest = position.last and position.last.digest()
    last = [position.last.number, digest] if position.last and digest else None
    own = (
        {State.BOOKMARK: list(position.last.bookmark)}
        if last and position.last and position.last.bookmark
        else {}
    )
    return {State.EPOCH: position.epoch, State.POSITION: position.batches, State.LAST: last, **own}


def dump(fingerprint: Fingerprint, position: Position) -> dict[str, Any]:
    """A state, as a dict that JSON can hold."""
    state = {
        State.FORMAT: FORMAT,
        State.SEED: fingerprint.seed,
        State.NAME: fingerprint.name,
        State.PIPELINE: fingerprint.pipeline,
        State.LENGTHS: list(fingerprint.lengths),
        State.GROUPS: [list(steps) for steps in fingerprint.groups],
        **place(position),
        State.NUMPY: np.__version__,
    }
    if any(fingerprint.contents):
        state[State.CONTENTS] = list(fingerprint.contents)
    if fingerprint.samplers:
        state[State.SAMPLERS] = [list(split) for split in fingerprint.samplers]
    if fingerprint.logical_workers:
        state[State.LOGICAL_WORKERS] = int(fingerprint.logical_workers)
    return state


class _Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]
    required: bool = True


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and 0 <= int(value) < 1 << 63


def _is_pair(value: object, second: Callable[[object], bool], least: int = 0) -> bool:
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return is_two and _is_count(value[0]) and value[0] >= least and second(value[1])  # type: ignore[index]


def _list_of(holds: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, list) and all(map(holds, value))


_TEXT = _Rule("a string", lambda value: isinstance(value, str))
_COUNT = _Rule("an integer of at least 0", _is_count)
_RULES = {
    State.FORMAT: _Rule("a positive integer", lambda value: _is_count(value) and value > 0),
    **dict.fromkeys((State.SEED, State.NAME, State.PIPELINE, State.NUMPY), _TEXT),
    **dict.fromkeys((State.EPOCH, State.POSITION), _COUNT),
    State.LENGTHS: _Rule("a list of integers", _list_of(_is_count)),
    State.GROUPS: _Rule(
        "a list of [width, shift] pairs", _list_of(lambda pair: _is_pair(pair, _is_count, 1))
    ),
    State.LAST: _Rule("None or [index, digest]", lambda value: value is None or _is_pair(value, _TEXT.holds)),
    State.CONTENTS: _Rule(
        "a list of digests", _list_of(lambda each: each is None or isinstance(each, str)), required=False
    ),
    State.SAMPLERS: _Rule(
        "a list of [ranks, batch size] pairs",
        _list_of(lambda pair: _is_pair(pair, _is_count, 1)),
        required=False,
    ),
    State.BOOKMARK: _Rule(
        "[index, state]", lambda value: _is_pair(value, lambda state: True), required=False
    ),
    State.LOGICAL_WORKERS: _Rule(
        "a positive integer", lambda value: _is_count(value) and value > 0, required=False
    ),
}


def parse(state: object) -> tuple[Fingerprint, Position]:
    """What `dump` was given. Anything that `dump` cannot have written is a StateError."""
    if not isinstance(state, Mapping):
        hint = " Pass it through json.loads first." if isinstance(state, str | bytes) else ""
        raise StateError(
            f"A state is the dict that state_dict() returned, not a {type(state).__name__}.{hint}"
        )
    for field, rule in _RULES.items():
        if field not in state and not rule.required:
            continue
        if field not in state:
            raise StateError(f"The state has no {field!r}. Pass the whole dict that state_dict() returned.")
        if not rule.holds(state[field]):
            raise StateError(
                f"The state's {field!r} is {state[field]!r}, not {rule.wanted}. Pass it as it was saved."
            )
        if field == State.FORMAT and state[field] > FORMAT:
            raise StateError(
                f"The state has format {state[field]}, and this release reads {FORMAT}. Upgrade reprodata."
            )
    fingerprint = Fingerprint(
        state[State.SEED],
        state[State.NAME],
        state[State.PIPELINE],
        [int(length) for length in state[State.LENGTHS]],
        [Steps(int(width), int(shift)) for width, shift in state[State.GROUPS]],
        list(state.get(State.CONTENTS, ())),
        [Split(int(ranks), int(size)) for ranks, size in state.get(State.SAMPLERS, ())],
        logical_workers=state.get(State.LOGICAL_WORKERS),
    )
    last = None
    if state[State.LAST] is not None:
        number, digest = state[State.LAST]
        bookmark = Bookmark(*state[State.BOOKMARK]) if State.BOOKMARK in state else None
        last = LastBatch(int(number), functools.partial(str, digest), bookmark)
    return fingerprint, Position(int(state[State.EPOCH]), int(state[State.POSITION]), last)


def warn_of_numpy(state: Mapping[str, Any]) -> None:
    """Warn if another numpy wrote the state."""
    if state[State.NUMPY] != np.__version__:
        warn(
            f"The state was saved with numpy {state[State.NUMPY]}, and this is {np.__version__}. The order and "
            "np.random.* draws are unchanged, but numpy may have changed the streams of Generator methods."
        )
