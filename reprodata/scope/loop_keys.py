"""Give each generator its own seed, name and epoch for one loop.

A reader derives all its streams from one path, which opens with a *head* (its seed and name) and has its epoch further
on. Under `reprodata run` each generator follows the seed that the script gave it, so they no longer agree on either.
The reader still builds its one path. Where a stream is started from it, `LoopKeys` puts in that generator's head and
epoch. So positions, workers and stages know nothing of the difference.
"""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from reprodata.keys import Step
from reprodata.seed import encode, tag

# In place of a generator's label: what every shuffle follows, and what all that is not listed follows.
ORDER, OTHERS = b"order", b""

_EPOCH, _INTEGER = tag(Step.EPOCH), struct.Struct("<5xq")


class Key(NamedTuple):
    """What stands in a path for the reader's head and epoch."""

    head: bytes
    shift: int = 0  # is added to the epoch
    renamed: Mapping[bytes, bytes] = {}  # steps to replace, so that other stages can draw alike
    nested: Mapping[bytes, bytes] = {}  # the heads of the readers that may run inside this one


class LoopKeys(NamedTuple):
    """For each head in a pipeline, the keys by label. A stage's label comes before any generator's."""

    by_head: Mapping[bytes, Mapping[bytes, Key]]
    worker_seed: int | None = None  # what a worker process is told that its seed is

    def has(self, label: bytes) -> bool:
        """Return True if `label` has a key of its own under any head."""
        return any(label in keys for keys in self.by_head.values())

    def labels(self) -> set[bytes]:
        """Return every label that has a key."""
        return {label for keys in self.by_head.values() for label in keys}

    def apply(self, path: bytes, label: bytes, stage: bytes = OTHERS) -> bytes:
        """Return `path` as the generator with `label` has it, in the stage with the label `stage`."""
        for head, keys in self.by_head.items():
            if path.startswith(head):
                key = (stage and keys.get(stage)) or keys.get(label) or keys[OTHERS]
                return _rekeyed(path[len(head) :], key)
        return path

    def inside(self, reader_head: bytes, path: bytes) -> "LoopKeys":
        """Return the keys of a reader that starts inside one of our scopes. `path` names that start."""
        keys = next((keys for head, keys in self.by_head.items() if path.startswith(head)), {})
        inner = {}
        for label, key in keys.items():
            head = key.nested.get(reader_head, reader_head)
            start = self.apply(path, label).replace(tag(Step.READER, reader_head), tag(Step.READER, head))
            inner[label] = key._replace(head=head + tag(Step.NESTED, start))
        return LoopKeys({reader_head + tag(Step.NESTED, path): inner} if inner else {})


def _rekeyed(rest: bytes, key: Key) -> bytes:
    if key.shift and (found := rest.find(_EPOCH)) >= 0:
        start = found + len(_EPOCH)
        (epoch,) = _INTEGER.unpack_from(rest, start)
        rest = rest[:start] + encode(epoch + key.shift) + rest[start + _INTEGER.size :]
    for old, new in key.renamed.items():
        rest = rest.replace(old, new)
    return key.head + rest
