"""A source whose samples lie in parts, each of which can only be read whole.

The parts' counts say where each sample is, so it is indexed like any sequence. A sample's index is its place in
all the parts laid end to end, whichever order it is read in.
"""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import xxhash
from numpy.typing import NDArray

from reprodata.errors import FrameworkError, SampleError, UsageError, warn
from reprodata.keys import Stage, Step
from reprodata.pipeline.calls import name_of
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.node import SKIPPED, Element, Evaluator, Node, StreamPath
from reprodata.pipeline.order import Shuffle
from reprodata.pipeline.split import Part
from reprodata.pipeline.tables import table_node
from reprodata.pipeline.working_set import WINDOWS_KEPT, WorkingSet
from reprodata.seed import tag
from reprodata.shards.fingerprint import with_fingerprint
from reprodata.shards.formats import Rows, from_footer
from reprodata.shards.index import Entry, split_names
from reprodata.shards.storage import without_query

Read = Callable[[Any], Any]
Edges = NDArray[np.int64]  # where each of several runs begins, and then where the last one ends


def edges_of(counts: Sequence[int] | NDArray[np.integer[Any]]) -> Edges:
    """The edges of runs of these lengths, laid end to end."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def run_at(edges: Edges, position: int) -> int:
    """The run that holds `position`. It is never an empty one."""
    return int(edges.searchsorted(position, "right")) - 1


def stages_after(node: Node, root: Node) -> list[Node]:
    """The stages that `node`'s elements pass on their way to `root`, in that order."""
    child = next((child for child in root.inputs if node in child.walk()), None)
    return [] if child is None else [*stages_after(node, child), root]


def _samples_of(read: Read, part: object) -> Sequence[Any]:
    samples = read(part)
    if (table := table_node(samples)) is not None:
        return Rows(len(samples), table.getter())
    if isinstance(samples, set | frozenset | Mapping | str | bytes | None):
        raise TypeError(f"{name_of(read)} returned a {type(samples).__name__}. Return a list, or yield.")
    if isinstance(samples, Sequence | np.ndarray):
        return samples  # type: ignore[return-value]
    return [snapshot(sample) for sample in samples]  # a generator may reuse its buffer


def _tokens_in(samples: Sequence[Any]) -> int | None:
    total = 0
    with contextlib.suppress(ValueError):  # a bad line is an error of its own sample, when that is read
        for sample in samples:
            if not (isinstance(sample, list) or (isinstance(sample, np.ndarray) and sample.ndim == 1)):
                return None
            total += len(sample)
        return total
    return None


def survey(read: Read, part: object) -> Entry:
    """Read a part to make its entry of the index."""
    if known := from_footer(read, part):
        return Entry(known[0], None, str(known[1]))
    samples, fingerprint = with_fingerprint(functools.partial(_samples_of, read), part)
    return Entry(len(samples), _tokens_in(samples), str(fingerprint) if fingerprint else None)


@attrs.frozen(eq=False, repr=False, slots=False)
class Blocks(Node):
    """The samples that `read` gives for each part. Each reading of a part has a scope of its own."""

    parts: Sequence[Any]
    entries: Sequence[Entry]
    read: Read
    read_name: str
    skip_errors: bool
    copies: bool = True  # whether a later stage may write to a sample, which the worker keeps
    word = Stage.BLOCKS

    def __str__(self) -> str:
        return f"{self.word}({self.read_name})"

    def user_code(self) -> object:
        return self.read

    @property
    def owns_memory(self) -> bool:
        return self.copies

    @cached_property
    def edges(self) -> Edges:
        """The index of each part's first sample."""
        return edges_of([entry.samples for entry in self.entries])

    @cached_property
    def _digest(self) -> str:
        # The bytes are left out, so that a run can go on after a bad sample has been mended.
        listing = [split_names(self.parts)[1], [entry.samples for entry in self.entries]]
        return xxhash.xxh3_64_hexdigest(json.dumps(listing).encode())

    def contents(self) -> str:
        return self._digest

    def measure(self, sizes: Sequence[int]) -> int:
        return int(self.edges[-1])

    def review(self, root: Node, ranks: int, workers: int) -> None:
        later = stages_after(self, root)
        for stage in itertools.takewhile(lambda stage: stage.defers, later):
            scatters = isinstance(stage, Shuffle) or (isinstance(stage, Part) and stage.seed is not None)
            if scatters and len(self.parts) > WINDOWS_KEPT:
                fix = "shuffle(window=4)" if isinstance(stage, Shuffle) else "split(..., shuffle=False)"
                warn(f"After {stage.word}(), {self} may read a whole part for each sample. Use {fix}.")
                return
        if 1 < ranks < len(self.parts) and all(stage.word != Stage.LANES for stage in later):
            warn(
                f"Each of the {ranks} ranks reads all the parts of {self}. For each to read its share, put "
                f"lanes({ranks * max(workers, 1)}, run=batch_size) before batch()."
            )

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        key = path.key()
        if evaluator.named_samples is not None:
            evaluator.named_samples += positions
            yield from ((key, index, SKIPPED) for index in positions)
            return
        open_scope = evaluator.scope_opener(self)
        for index in positions:
            number = run_at(self.edges, index)
            samples = self.load(evaluator, path, number)
            try:
                if isinstance(samples, Exception):
                    raise samples.with_traceback(None) if self.skip_errors else samples
                open_scope(key, index)  # a sequence may make its samples only now
                value = samples[index - int(self.edges[number])]
            except Exception as error:
                self.fail(evaluator, number, index, error)
                value = SKIPPED
            yield key, index, snapshot(value) if self.copies else value

    def load(self, evaluator: Evaluator, path: StreamPath, number: int) -> Sequence[Any] | Exception:
        """The samples of a part, or what went wrong. A bad part is not tried again for each of its samples."""

        def read() -> Sequence[Any] | Exception:
            evaluator.scope_opener(self)(path.key() + tag(Step.PART), number)
            try:
                return self._checked(self.parts[number], self.entries[number])
            except FrameworkError:
                raise  # no fault of the part's, and so never skipped
            except Exception as error:
                return error

        return WorkingSet.of(evaluator).get(self, (path, number), read)

    def fail(self, evaluator: Evaluator, number: int, index: int, error: Exception) -> None:
        """Raise, or report as skipped, a sample of part `number` that could not be read."""
        part = without_query(str(self.parts[number]))
        failure = SampleError(str(self), index, f"part {part!r}: {type(error).__name__}: {error}", self.word)
        if not self.skip_errors:
            raise failure from error
        evaluator.skip(str(failure))

    def _checked(self, part: object, entry: Entry) -> Sequence[Any]:
        read, change = functools.partial(_samples_of, self.read), None
        if entry.fingerprint is None:
            samples = read(part)
        else:
            samples, found = with_fingerprint(read, part)
            change = found.change_since(entry.fingerprint) if found else "it is missing"
        if change:
            raise UsageError(
                f"it has changed since it was indexed: {change}. Restore it, or delete the index to count again."
            )
        if len(samples) != entry.samples:
            raise UsageError(
                f"it has {len(samples)} samples, and was counted as {entry.samples}. Restore it, or else correct "
                "counts= or delete the index. To drop samples, use filter()."
            )
        return samples
