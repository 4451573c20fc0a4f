"""Let a stream that has `state_dict` and `load_state_dict` resume near its position, and not from its start.

Such a stream is asked for its state every few hundred samples. A resume loads the latest of these bookmarks into a
*copy* of the stream, and reads on to the position. The digest of the last batch then has to match, or the stream is
replayed from its start after all.

The invariant: a bookmark decides only how long a resume takes. So none is taken once the stream has drawn from one of
our streams, whose state it does not hold.
"""

import copy
import json
from typing import Any, NamedTuple

from reprodata.pipeline.sources.streaming_libraries import forgets_on_resume

# The fewest samples between two bookmarks, and the most characters of one.
SPACING, _LONGEST = 256, 100_000


class Bookmark(NamedTuple):
    """A stream's own state, from before it gave the sample at `place`."""

    place: int
    state: Any


def can_be_bookmarked(source: object) -> bool:
    """Return True if `source` declares a state, and is not known to leave something out of it."""
    declares = all(callable(getattr(type(source), name, None)) for name in ("state_dict", "load_state_dict"))
    return declares and not forgets_on_resume(source)


def take(source: Any, place: int) -> Bookmark | None:
    """Return a bookmark, if the stream's state is one that a small JSON text holds."""
    try:
        state = source.state_dict()
        text = json.dumps(state, allow_nan=False)
        return (
            Bookmark(place, kept) if len(text) <= _LONGEST and (kept := json.loads(text)) == state else None
        )
    # The stream is replayed then.
    except Exception:
        return None


def opened_at(source: Any, bookmark: Bookmark, shared: tuple[object, ...]) -> Any:
    """Return a copy of `source` that goes on at the bookmark. Some streams would go there in every later epoch too."""
    moved = copy.deepcopy(source, {id(each): each for each in shared})
    moved.load_state_dict(copy.deepcopy(bookmark.state))
    return moved
