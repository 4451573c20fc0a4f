"""Digest batches as they are delivered, keep their values for the report, and notice later writes to them."""

import pickle
import re
from pathlib import Path

import numpy as np
import xxhash

from reprodata.audit.messages import Batch, Difference, FieldDigest
from reprodata.digest import Field, fields
from reprodata.record.values import first_difference, summary

_ROWS = 256
# How many bytes of each epoch's values are kept.
_KEPT = 2**27
_SAMPLE = re.compile(r"^\[\d+\]")


def _rows(field: Field) -> tuple[str, ...]:
    if field.array.ndim == 0 or not 0 < len(field.array) <= _ROWS:
        return (field.digest(),)
    rows = (Field(field.dtype, field.array[index : index + 1]) for index in range(len(field.array)))
    return tuple(xxhash.xxh3_64_hexdigest(row.content()) for row in rows)


def _is_precise(field: Field) -> bool:
    """Return True if the field's values have too many digits to be equal by chance."""
    some = field.array.flat[:64]
    if some.dtype.kind == "f":
        return bool(np.any(np.isfinite(some) & (some != np.round(some, 2))))
    return some.dtype.kind in "iu" and bool(np.any(some > 2**16))


def load_values(folder: Path, digest: str) -> Field | None:
    """Return the field that has this digest, or None if its values were not kept."""
    path = folder / digest
    return pickle.loads(path.read_bytes()) if path.exists() else None


class EpochDigests:
    """The digests of one epoch's batches. The values of the first ones go to `folder`, under their digests."""

    def __init__(self, number: int, folder: Path) -> None:
        self.batches: list[Batch] = []
        self._number, self._folder = number, folder
        self._held: list[tuple[int, object]] = []
        self._room = _KEPT

    def add(self, value: object) -> None:
        leaves = fields(value)
        samples = isinstance(value, list) and (
            len(value) > 4 or isinstance(value[0] if value else 0, tuple | dict)
        )
        batch = {}
        for name, live in leaves.items():
            # Another thread may be writing to it.
            field = Field(live.dtype, live.array.copy())
            column, digest = _SAMPLE.sub("[]", name) if samples else name, field.digest()
            batch[name] = FieldDigest(
                column,
                digest,
                _rows(field),
                _is_precise(field),
                field.array.ndim,
                summary(field.dtype, field.array.shape),
            )
            if self._room > 0 and not (self._folder / digest).exists():
                (self._folder / digest).write_bytes(pickle.dumps(field))
        if self._room > 0:
            self._held.append((len(self.batches), value))
        self._room -= sum(field.array.nbytes for field in leaves.values())
        self.batches.append(batch)

    def overwritten(self) -> list[Difference]:
        """Return the fields that have changed since they were delivered."""
        found = []
        for step, value in self._held:
            now = fields(value)
            for name, then in self.batches[step].items():
                if name not in now:
                    found.append(Difference(self._number, step, name, None, (then.summary, "nothing")))
                elif now[name].digest() != then.digest and (kept := load_values(self._folder, then.digest)):
                    found.append(Difference(self._number, step, name, *first_difference(kept, now[name])))
        return found
