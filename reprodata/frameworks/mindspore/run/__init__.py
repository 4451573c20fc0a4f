"""MindSpore under `reprodata run`: its datasets, the loops over them, and its checkpoints.

No dataset class is replaced, so every way to import, test or derive from one works as before. Their constructors and
iterators are wrapped instead.

- `sources.py` turns each source that the program makes into a drop-in, and gives it a `Loader`.
- `links.py` leads from any dataset to those loaders, and from a loader to the position.
- `fallback.py` hands to MindSpore what a drop-in refuses later in the chain.
- `loops.py` sends each epoch through its loader.
- `seeding.py` keys it by the script's seeds.
- `checkpoints.py` reports what is saved and loaded.
- `data_loader.py` covers the `DataLoader` in PyTorch's style, which is no dataset.
"""

import mindspore

from reprodata.frameworks.mindspore import private
from reprodata.frameworks.mindspore.run import checkpoints, fallback, loops, seeding, sources
from reprodata.launch.session import Session


def install(session: Session) -> None:
    """See `session.RunPlugin`."""
    sources.install(session)
    fallback.install(session)
    loops.install(session)
    checkpoints.install(session)
    if private.has_data_loader():
        from reprodata.frameworks.mindspore.run import data_loader

        data_loader.install(session)
    if session.options.protect:
        seeding.install(session)


def seeds() -> tuple[int, ...]:
    """See `session.RunPlugin`. `mindspore.set_seed` sets both."""
    return tuple(
        seed for seed in (mindspore.get_seed(), mindspore.dataset.config.get_seed()) if seed is not None
    )
