"""A source whose samples lie in shard files, each of which can only be read whole.

The files' counts say where each sample is, so it is indexed like any sequence. A sample's index is its place in
all the files laid end to end, whichever order it is read in.
"""

import contextlib
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from reprodata.pipeline.sharded.working_set import WINDOWS_KEPT, WorkingSet
from reprodata.pipeline.sources.tables import table_node
from reprodata.pipeline.split import Part
from reprodata.seed import tag
from reprodata.shards import faults, urls
from reprodata.shards.access import Access
from reprodata.shards.decoding import Rows
from reprodata.shards.fingerprint import FileFingerprint, with_fingerprint
from reprodata.shards.index import Entry, former_names, split_names
from reprodata.shards.parquet import count_from_footer, read_parquet

Read = Callable[[Any], Any]
# Where each of several runs begins, and then where the last one ends.
Edges = NDArray[np.int64]
# How many shard files are fetched ahead when they are read in order.
FILES_AHEAD = 2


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


def _samples_of(read: Read, file: object) -> Sequence[Any]:
    samples = read(file)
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


def _reads_parquet(read: object) -> bool:
    while isinstance(read, functools.partial):
        read = read.func
    return read is read_parquet


def survey(access: Access, read: Read, shard: Any) -> Entry:
    """Read a shard file to make its entry of the index."""
    if _reads_parquet(read):
        count, of_tail = attrs.evolve(access, cache=None).read(shard, None, count_from_footer)
        return Entry(count, None, str(of_tail))

    def entry_of(file: object) -> Entry:
        samples, fingerprint = with_fingerprint(functools.partial(_samples_of, read), file)
        return Entry(len(samples), _tokens_in(samples), str(fingerprint) if fingerprint else None)

    return access.read(shard, None, entry_of)


@attrs.frozen(eq=False, repr=False, slots=False)
class Blocks(Node):
    """The samples that `read` gives for each shard file. Each reading of a file has a scope of its own."""

    shards: Sequence[Any]
    entries: Sequence[Entry]
    read: Read
    read_name: str
    skip_errors: bool
    access: Access
    # Whether a later stage may write to a sample, which the worker keeps.
    copies: bool = True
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
        """The index of each shard file's first sample."""
        return edges_of([entry.samples for entry in self.entries])

    @cached_property
    def _digest(self) -> str:
        return self._digest_of(split_names(self.shards)[1])

    def _digest_of(self, names: list[str]) -> str:
        # The bytes are left out, so that a run can go on after a bad sample has been mended.
        listing = [names, [entry.samples for entry in self.entries]]
        return xxhash.xxh3_64_hexdigest(json.dumps(listing).encode())

    def contents(self) -> str:
        return self._digest

    def has_contents(self, saved: str) -> bool:
        return saved == self._digest or saved == self._digest_of(former_names(self.shards))

    def measure(self, sizes: Sequence[int]) -> int:
        return int(self.edges[-1])

    def review(self, root: Node, ranks: int, workers: int) -> None:
        later = stages_after(self, root)
        for stage in itertools.takewhile(lambda stage: stage.defers, later):
            scatters = isinstance(stage, Shuffle) or (isinstance(stage, Part) and stage.seed is not None)
            if scatters and len(self.shards) > WINDOWS_KEPT:
                fix = "shuffle(window=4)" if isinstance(stage, Shuffle) else "split(..., shuffle=False)"
                warn(f"After {stage.word}(), {self} may read a whole shard file for each sample. Use {fix}.")
                return
        if 1 < ranks < len(self.shards) and all(stage.word != Stage.LANES for stage in later):
            warn(
                f"Each of the {ranks} ranks reads all the shard files of {self}. For each to read its share, put "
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
            value, problem = SKIPPED, samples if isinstance(samples, Exception) else None
            if not isinstance(samples, Exception):
                try:
                    # A sequence may make its samples only now.
                    open_scope(key, index)
                    value = samples[index - int(self.edges[number])]
                except Exception as error:
                    problem = self.access.redacted(error, self.shards[number])
            if problem is not None:
                self.fail(evaluator, number, index, problem)
            yield key, index, snapshot(value) if self.copies else value

    def load(self, evaluator: Evaluator, path: StreamPath, number: int) -> Sequence[Any] | Exception:
        """The samples of a shard file, or what went wrong. A bad file is not tried again for each of its samples."""
        kept, entry = WorkingSet.of(evaluator), self.entries[number]

        def attempt(file: object) -> Sequence[Any]:
            # Each attempt starts the file's streams again.
            evaluator.scope_opener(self)(path.key() + tag(Step.PART), number)
            return self._checked(file, entry)

        def read() -> Sequence[Any] | Exception:
            if not kept.has_window(self):
                self.prefetch(evaluator, range(number + 1, min(number + 1 + FILES_AHEAD, len(self.shards))))
            try:
                return self.access.read(self.shards[number], entry.fingerprint, attempt)
            except FrameworkError:
                raise
            except Exception as error:
                return error

        return kept.get(self, (path, number), read)

    def prefetch(self, evaluator: Evaluator, numbers: Iterable[int]) -> None:
        """Start to fetch these shard files into the cache, if there is one."""
        for number in numbers:
            if (entry := self.entries[number]).samples:
                WorkingSet.of(evaluator).prefetcher.request(
                    self.access, self.shards[number], entry.fingerprint
                )

    def fail(self, evaluator: Evaluator, number: int, index: int, error: Exception) -> None:
        """Raise, or report as skipped, a sample of shard file `number` that could not be read."""
        reason = f"shard file {urls.public(self.shards[number])!r}: {faults.describe(error)}"
        skippable = faults.blames_file(error)
        failure = SampleError(str(self), index, reason, self.word if skippable else "")
        if not (skippable and self.skip_errors):
            raise failure from error
        evaluator.skip(str(failure))

    def _checked(self, file: object, entry: Entry) -> Sequence[Any]:
        read, change = functools.partial(_samples_of, self.read), None
        if entry.fingerprint is None:
            samples = read(file)
        else:
            samples, found = with_fingerprint(read, file)
            change = (
                found.change_since(FileFingerprint.parse(entry.fingerprint)) if found else "it is missing"
            )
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
