"""Work out what a resumed program will need of this one's loaders.

A resumed program runs its set-up again, and then goes on in the middle of its loop. So it makes the loaders that are
in use once more, and they must get their old names and positions. It does not make those that the loop has used up,
such as one for each evaluation, and their successors must get the next names.
"""

from collections import Counter
from collections.abc import Sequence

from reprodata.keys import State
from reprodata.launch.loader import Loader
from reprodata.launch.positions import SavedLoader
from reprodata.pipeline.sources import length_of
from reprodata.reading.reader import Reader


def expected(loaders: Sequence[Loader], known: dict[str, int]) -> tuple[list[SavedLoader], dict[str, int]]:
    """The loaders that will be made again, and the lifetimes of those that get replaced.

    `known` has the lifetimes that an earlier run found.
    """
    readers = {loader: loader.reader() for loader in loaders}
    made_at = Counter(loader.origin for loader in loaders)
    replaced = [each for each in loaders if readers[each] is None and made_at[each.origin] > 1 and each.loops]
    lifetime_at = {loader.origin: loader.loops for loader in replaced}
    busiest = max(loaders, key=lambda loader: loader.batches, default=None)
    saved: list[SavedLoader] = []
    for loader, reader in readers.items():
        chain = loader.origin.chain
        if reader is None:
            if made_at[loader.origin] == 1:
                saved.append(SavedLoader(chain, loader.number, None, False, 0, []))
        elif loader.saved is not None and loader.saved.state is not None:
            saved.append(loader.saved)
        else:
            entry = _as_it_stands(loader, reader, trains=loader is busiest)
            between_epochs = entry.ended or not (entry.state or {})[State.POSITION]
            if not (between_epochs and loader.loops == lifetime_at.get(loader.origin, known.get(chain))):
                saved.append(entry)
    while saved and saved[-1].state is None:  # made after all that are in use, and so no part of the set-up
        saved.pop()
    return saved, known | {origin.chain: loops for origin, loops in lifetime_at.items()}


def _as_it_stands(loader: Loader, reader: Reader, *, trains: bool) -> SavedLoader:
    state = reader.state_dict()
    position, steps = state[State.POSITION], length_of(reader)
    # A loop that was left goes on only if that was to stop training, and not the program's way to end an epoch.
    habit = len(loader.left_at) == 2 and loader.left_at[0] == loader.left_at[1]
    interrupted = loader.reading or (trains and not habit)
    at_end = steps is not None and position >= steps * reader.options.shard.world_size
    ended = position > 0 and (at_end or not interrupted)
    return SavedLoader(loader.origin.chain, loader.number, state, ended, loader.loops, loader.left_at)
