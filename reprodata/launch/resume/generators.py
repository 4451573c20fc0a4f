"""The program's global generators, in the form that a position file holds."""

import json
import random
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from reprodata.keys import Stream
from reprodata.launch.resume.positions import Field
from reprodata.launch.seeding.ledger import State
from reprodata.patching.callers import internally
from reprodata.scope.process_wide import states


def save(counts: Counter[str]) -> dict[str, Any]:
    """Where they stand. `counts` decides what the next unseeded generator gets."""
    return internally(_save, counts)


def _save(counts: Counter[str]) -> dict[str, Any]:
    numpy = json.dumps(np.random.get_state(legacy=False), default=np.ndarray.tolist)
    version, words, gauss = random.getstate()
    ours = {Field.PYTHON: [version, list(words), gauss], Field.NUMPY: json.loads(numpy)}
    return {**ours, Field.COUNTS: dict(counts), **states.save()}


def digests() -> dict[str, str]:
    """What the ledger knows numpy's and Python's present states by."""
    numpy: Any = internally(np.random.get_state, legacy=False)
    values = {Stream.LEGACY: numpy["state"], Stream.PYTHON: internally(random.getstate)[1]}
    return {name: State(None, each).digest() for name, each in values.items()}


def restore(saved: Mapping[str, Any], counts: Counter[str]) -> None:
    """Put back those that `saved` has."""
    if Field.PYTHON in saved:
        version, words, gauss = saved[Field.PYTHON]
        internally(random.setstate, (version, tuple(words), gauss))
    if Field.NUMPY in saved:
        internally(np.random.set_state, saved[Field.NUMPY])
    if Field.COUNTS in saved:
        counts.clear()
        counts.update(saved[Field.COUNTS])
    states.restore(saved)


def of_frameworks(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a model draws its weights from."""
    return {name: saved[name] for name in saved.keys() - {Field.PYTHON, Field.NUMPY, Field.COUNTS}}
