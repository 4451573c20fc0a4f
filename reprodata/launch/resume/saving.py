"""Work out what a resumed program will need of this one's loaders.

A resumed program runs its set-up again, and then goes on in the middle of its loop. So it makes the loaders that are
in use once more, and they must get their old names and positions. It does not make those that the loop has used up,
such as one for each evaluation, and their successors must get the next names.
"""

from collections import Counter
from collections.abc import Sequence

from reprodata.execution import epoch_calls
from reprodata.keys import State
from reprodata.launch.loader import Loader
from reprodata.launch.resume.positions import Field, SavedLoader
from reprodata.pipeline.sources.nodes import length_of
from reprodata.pipeline.sources.samplers import Sampler
from reprodata.reading.reader import Reader


def expected(loaders: Sequence[Loader]) -> tuple[list[SavedLoader], dict[str, int]]:
    """The loaders that will be made again, and for each chain that replaces its loader, after how many loops."""
    readers = {loader: loader.reader() for loader in loaders}
    made_at = Counter(loader.origin for loader in loaders)
    replaced = [each for each in loaders if readers[each] is None and made_at[each.origin] > 1 and each.loops]
    lifetime_at = {loader.origin: loader.loops for loader in replaced}
    busiest = max(loaders, key=lambda loader: loader.batches, default=None)
    saved: list[SavedLoader] = []
    for loader, reader in readers.items():
        lifetime = lifetime_at.get(loader.origin, loader.lifetime)
        entry = SavedLoader(
            loader.origin.chain, loader.number, None, False, loader.loops, loader.left_at, lifetime
        )
        if reader is None:
            if made_at[loader.origin] == 1:
                saved.append(entry._replace(loops=0, left_at=[]))
        elif loader.saved is not None and loader.saved.state is not None:
            saved.append(loader.saved)
        else:
            state = reader.state_dict()
            position = state[State.POSITION]
            ended = position > 0 and _has_ended(loader, reader, position, trains=loader is busiest)
            if loader.loops != lifetime or (position and not ended):
                streams = loader.streams.to_json() | {Field.SAMPLERS_AT_SAVE: _sampler_epochs(loader, reader)}
                saved.append(entry._replace(state=state, ended=ended, streams=streams))
    while saved and saved[-1].state is None:  # made after all that are in use, and so no part of the set-up
        saved.pop()
    return saved, {origin.chain: loops for origin, loops in lifetime_at.items()}


def _sampler_epochs(loader: Loader, reader: Reader) -> list[int | None] | None:
    """Where its samplers will stand when its next loop begins."""
    if loader.resumed is not None:
        return loader.resumed.sampler_epochs(inside=False)
    return epoch_calls.epochs_of(
        [node.source for node in reader.spec.root.walk() if isinstance(node, Sampler)]
    )


def _has_ended(loader: Loader, reader: Reader, position: int, *, trains: bool) -> bool:
    """Whether the program is done with the epoch that `position` lies in."""
    steps = length_of(reader)
    if steps is not None and position >= steps * reader.options.shard.world_size:
        return True
    # A loop that was left goes on only if that was to stop training, and not the program's way to end an epoch.
    habit = len(loader.left_at) == 2 and loader.left_at[0] == loader.left_at[1]
    return not loader.reading and (habit or not trains)
