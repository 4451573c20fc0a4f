"""Cover MindSpore's `DataLoader` in PyTorch's style."""

import functools
from typing import Any

from mindspore.dataset import dataloader

from reprodata.frameworks.mindspore.data_loader import DataLoader, MindSpore
from reprodata.launch.seeding.ledger import GeneratorState
from reprodata.launch.session import Session
from reprodata.launch.stand_ins.torch_style import Cover
from reprodata.patching.callers import internally


def _seed_of(session: Session, generator: Any) -> str | None:
    """A digest of the state of a generator that the script has seeded. A loader never moves it."""
    birth = session.ledger.births.get(id(bits := generator.bit_generator))
    if birth is not None and birth.unseeded:
        return None
    return GeneratorState(None, internally(lambda: bits.state)["state"]).digest()


def install(session: Session) -> None:
    """Wrap the class."""
    Cover(session, MindSpore(), functools.partial(_seed_of, session)).install(
        dataloader.DataLoader, DataLoader
    )
