"""Lay documents end to end, and cut the tokens into rows of one length.

Where the documents' lengths are known, any row can be found without those before it. Only the number of tokens
before each chunk of documents is kept, and the offsets inside a chunk are worked out when a row needs them. Known
or not, the rows and their keys are the same.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from reprodata.errors import UsageError
from reprodata.keys import Stage
from reprodata.pipeline.collate import exact_array
from reprodata.pipeline.node import READY, SKIPPED, Element, Evaluator, Job, Node, StreamPath, size_of
from reprodata.pipeline.sharded.blocks import Blocks, Edges, edges_of, run_at
from reprodata.pipeline.sharded.working_set import WorkingSet
from reprodata.pipeline.sources.nodes import Indexed
from reprodata.shards import urls

# Documents in a chunk, where they do not lie in shard files.
CHUNK = 1024
Lengths = NDArray[np.integer[Any]]


def _as_tokens(document: Any) -> NDArray[np.integer[Any]]:
    tokens = exact_array(document)
    if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
        raise TypeError(
            f"a document has to be a list or 1-D array of integers, not {tokens.ndim}-D {tokens.dtype}. "
            "Tokenize it first."
        )
    if tokens.dtype == np.uint64 and tokens.max() > np.iinfo(np.int64).max:
        raise UsageError(
            f"a row is int64, which cannot hold the token {tokens.max()}. Number the tokens anew."
        )
    return tokens


def _compact(document: Any) -> NDArray[np.integer[Any]]:
    """Return a copy of a document's tokens, in the smallest type that holds them."""
    tokens = _as_tokens(document)
    return tokens.astype(np.min_scalar_type(tokens.max()) if tokens.min() >= 0 else tokens.dtype)


class _Row:
    """A row that is being filled. What is never written is padding."""

    def __init__(self, length: int) -> None:
        self.tokens, self.segments = np.zeros(length, np.int64), np.zeros(length, np.int32)
        self.pieces = 0

    def put(self, start: int, piece: Any) -> None:
        tokens = _as_tokens(piece)
        self.pieces += 1
        self.tokens[start : start + len(tokens)] = tokens
        self.segments[start : start + len(tokens)] = self.pieces

    def value(self) -> Any:
        return {"tokens": self.tokens, "segments": self.segments} if self.pieces else SKIPPED


def _length_of(document: Any) -> int:
    if not hasattr(document, "__len__") or hasattr(document, "keys"):
        raise TypeError(
            f"a document has to be a list or 1-D array of integers, not {type(document).__name__}. Map each "
            "sample to its tokens first."
        )
    return len(document)


@attrs.frozen(eq=False, repr=False, slots=False)
class Packing(Node):
    """Rows of `length` tokens, from documents whose lengths only reading can tell."""

    length: int
    word = Stage.PACK
    indexed = False
    defers = False
    batches = False
    owns_memory = True

    def arguments(self) -> list[str]:
        return [str(self.length)]

    def measure(self, sizes: Sequence[int]) -> int | None:
        return None

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        child, key = self.inputs[0], path.key() + self.label
        jobs = child.jobs(evaluator, path)
        documents = evaluator.results(child, jobs) if child.defers else map(evaluator.do, jobs)
        return (Job(READY, (key, number, row.value())) for number, row in enumerate(self._rows(documents)))

    def _rows(self, documents: Iterable[Element]) -> Iterator[_Row]:
        row, filled = _Row(self.length), 0
        for _, index, document in documents:
            try:
                done, size = 0, 0 if document is SKIPPED else _length_of(document)
                while done < size:
                    amount = min(size - done, self.length - filled)
                    row.put(filled, document[done : done + amount])
                    done += amount
                    filled += amount
                    if filled == self.length:
                        yield row
                        row, filled = _Row(self.length), 0
            except Exception as error:
                raise self.failure(index, error) from error
        if filled:
            yield row


class _Span(NamedTuple):
    """Where a document's tokens lie among all tokens."""

    chunk: int
    document: int
    start: int
    end: int


def _runs_within(edges: Edges, start: int, end: int) -> range:
    """Return the runs that overlap `start` up to `end`. Empty ones count, so that a wrong length of 0 is found too."""
    first = min(run_at(edges, start), int(edges.searchsorted(start)))
    return range(max(first, 0), min(run_at(edges, end - 1) + 1, len(edges) - 1))


@attrs.frozen(eq=False, repr=False, slots=False)
class Pack(Packing):
    """The rows of `Packing`, by position. With no `lengths`, the input is Blocks, whose files give their own."""

    # The edges of the chunks, counted in documents.
    chunks: Edges
    # The same edges, counted in tokens.
    tokens: Edges
    lengths: Lengths | None
    # Whether each chunk is a shard file.
    in_shards: bool
    indexed = True
    defers = True

    def row_edges(self) -> Edges:
        """Return the first row that begins in each chunk."""
        return -(-self.tokens // self.length)

    def measure(self, sizes: Sequence[int]) -> int:
        if sizes[0] != self.chunks[-1]:
            raise UsageError(
                f"pack() has the lengths of {self.chunks[-1]} documents, and there are {sizes[0]}. Give it one "
                "length for each, and call it again when they change."
            )
        return -(-int(self.tokens[-1]) // self.length)

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        key = path.key() + self.label
        if evaluator.named_samples is not None:
            evaluator.named_samples += positions
            return ((key, position, SKIPPED) for position in positions)
        return ((key, position, self._row(evaluator, path, position).value()) for position in positions)

    def _row(self, evaluator: Evaluator, path: StreamPath, position: int) -> _Row:
        row, start = _Row(self.length), position * self.length
        spans = list(self._spans(evaluator, path, start))
        stores = [self._store_for(evaluator, path, span) for span in spans]
        wanted = [
            span.document for span, store in zip(spans, stores, strict=True) if span.document not in store
        ]
        fetched = evaluator.fetch(self.inputs[0], path, wanted) if wanted else iter(())
        for span, store in zip(spans, stores, strict=True):
            index, document = store.get(span.document) or next(fetched)[1:]
            if document is SKIPPED:
                continue
            try:
                if (size := _length_of(document)) != span.end - span.start:
                    raise UsageError(
                        f"it has {size} tokens, and its length was given as {span.end - span.start}. Pass the "
                        "lengths of the documents as they reach pack()."
                    )
                if size > self.length and span.document not in store and self._is_worth_keeping(document):
                    store[span.document] = index, _compact(document)
                if size:
                    first = max(start - span.start, 0)
                    row.put(span.start + first - start, document[first : start + self.length - span.start])
            except Exception as error:
                raise self.failure(index, error) from error
        return row

    def _is_worth_keeping(self, document: Any) -> bool:
        """Return False for a document that lies in memory anyway. Any other would be made again for each row."""
        source = self.inputs[0]
        if isinstance(document, np.ndarray):
            return document.flags.owndata and (source.owns_memory or bool(source.inputs))
        return not isinstance(source, _Uncopied)

    def _store_for(self, evaluator: Evaluator, path: StreamPath, span: _Span) -> dict[int, tuple[int, Any]]:
        """Return where this worker keeps a long document's index and tokens, for as long as it keeps its shard file."""
        if span.end - span.start <= self.length:
            return {}
        owner = span.chunk if self.in_shards else span.document
        return WorkingSet.of(evaluator).get(self, (path, owner), dict, category="documents")

    def _spans(self, evaluator: Evaluator, path: StreamPath, start: int) -> Iterator[_Span]:
        """Yield the documents of the row that begins at token `start`."""
        end = start + self.length
        # The last row takes in the empty documents after the last token.
        if end == self.tokens[-1]:
            end += 1
        for chunk in _runs_within(self.tokens, start, end):
            if (offsets := self._offsets(evaluator, path, chunk)) is not None:
                for each in _runs_within(offsets, start, end):
                    yield _Span(
                        chunk, int(self.chunks[chunk]) + each, int(offsets[each]), int(offsets[each + 1])
                    )

    def _offsets(self, evaluator: Evaluator, path: StreamPath, chunk: int) -> Edges | None:
        """Return the edges of a chunk's documents among all tokens. None for a shard file that is skipped."""
        first, source = int(self.chunks[chunk]), self.inputs[0]
        if self.lengths is not None:
            return edges_of(self.lengths[first : self.chunks[chunk + 1]]) + int(self.tokens[chunk])
        assert isinstance(source, Blocks)
        documents = source.load(evaluator, path, chunk)
        if isinstance(documents, Exception):
            source.fail(evaluator, chunk, first, documents)
            return None

        def measure() -> Edges:
            offsets = edges_of([len(document) for document in documents]) + int(self.tokens[chunk])
            if offsets[-1] != self.tokens[chunk + 1]:
                problem = "it has other tokens than were indexed. Delete the index to count again."
                raise self.failure(
                    first, UsageError(f"shard file {urls.public(source.shards[chunk])!r}: {problem}")
                )
            return offsets

        return WorkingSet.of(evaluator).get(self, (path, chunk), measure)


class _Uncopied(Indexed):
    """A list of documents. A row copies just its own tokens, and one document may be a whole corpus."""

    stores_rows = False


def pack(documents: Node, length: int, lengths: object, shards: Edges | None) -> Packing:
    """Return the node that packs `documents`, indexed if it can be.

    `shards` are the edges of their shard files, if any.
    """
    if lengths is not None:
        if not documents.indexed or not all(node.keeps_order for node in documents.walk()):
            raise UsageError(
                "lengths= needs documents that can be indexed, in a fixed order. Shuffle the rows that pack() "
                "gives, or leave lengths out."
            )
        return _measured(documents, length, np.asarray(lengths), shards)
    if isinstance(documents, Blocks):
        tokens = [entry.tokens for entry in documents.entries if entry.tokens is not None]
        if len(tokens) == len(documents.entries):
            return Pack(
                (attrs.evolve(documents, copies=False),),
                length,
                documents.edges,
                edges_of(tokens),
                None,
                True,
            )
    if type(documents) is Indexed and isinstance(documents.source, list | tuple | np.ndarray):
        try:
            known = np.fromiter(map(_length_of, documents.source), np.int64)
        except TypeError as error:
            raise UsageError(f"pack(): {error}") from None
        return _measured(_Uncopied((), documents.source), length, known, None)
    return Packing((documents,), length)


def _measured(documents: Node, length: int, lengths: NDArray[Any], shards: Edges | None) -> Pack:
    if lengths.ndim != 1 or (lengths.size and (lengths.dtype.kind not in "iu" or lengths.min() < 0)):
        raise UsageError("lengths must be a list or 1-D array with each document's number of tokens.")
    count = len(lengths)
    chunks = np.append(np.arange(0, count, CHUNK), count) if shards is None else np.minimum(shards, count)
    chunks[-1] = count
    # Chunk by chunk, since `lengths` may be a memmap that is larger than memory.
    sums = [int(lengths[start:end].sum(dtype=np.int64)) for start, end in itertools.pairwise(chunks)]
    node = Pack((documents,), length, chunks, edges_of(sums), lengths, shards is not None)
    # Measuring raises now if the number of lengths is wrong.
    size_of(node)
    return node
