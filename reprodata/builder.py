"""The verbs that describe a pipeline. They check their arguments; the stages are in pipeline/."""

import glob
import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any, Literal, overload

import attrs

from reprodata.errors import UsageError, one_of, warn, whole
from reprodata.pipeline import batching, combine, order, stages
from reprodata.pipeline.calls import injecting, name_of
from reprodata.pipeline.node import Node, describe
from reprodata.pipeline.run import Plan
from reprodata.pipeline.sources import Indexed, source_node
from reprodata.pipeline.split import split
from reprodata.reader import Options, Reader
from reprodata.seed import Seed, SeedLike
from reprodata.shard import Shard

Function = Callable[..., Any]


def _root_of(source: object) -> Node:
    if isinstance(source, Pipeline):
        return source._root
    return source if isinstance(source, Node) else source_node(source)


@attrs.frozen(init=False, repr=False, eq=False)
class Pipeline:
    """An immutable description of data, with no seed and no threads.

    The source is a sequence, a reader function or something that can be iterated again. A function here
    gets a numpy Generator for a required parameter `rng`, and a RandomState for `random_state`.
    """

    _root: Node

    def __init__(self, source: object) -> None:
        object.__setattr__(self, "_root", _root_of(source))

    def __repr__(self) -> str:
        return describe(self._root)

    def __iter__(self) -> Any:
        raise UsageError("A Pipeline has no seed to read with. Loop over pipeline.reader(seed=...).")

    def shuffle(self, buffer: int | None = None) -> "Pipeline":
        """A new order each epoch: a full permutation, or random picks from a `buffer` of that many."""
        if buffer is not None:
            return Pipeline(order.Shuffle((self._root,), whole("buffer", buffer, 1)))
        for node in self._root.walk():
            if not node.inputs and not node.indexed:
                raise UsageError(
                    "A stream cannot be permuted as a whole. Pass a size, as in shuffle(buffer=1000)."
                )
        if order.is_endless(self._root):
            raise UsageError("What never ends cannot be permuted. Put shuffle() before repeat().")
        return Pipeline(_shuffled(self._root))

    def map(
        self, function: Function, *, name: str | None = None, on_error: Literal["raise", "skip"] = "raise"
    ) -> "Pipeline":
        """Replace each element with `function(element)`. A `name` keeps its draws when other maps come or go."""
        one_of("on_error", on_error, "raise", "skip")
        if name is not None and not isinstance(name, str):
            raise UsageError(f'name must be a string, such as "augment", not {name!r}.')
        call = injecting(function, "map()", 1)
        return Pipeline(stages.Map((self._root,), call, name_of(function), name, on_error == "skip"))

    def filter(self, function: Function) -> "Pipeline":
        """Keep the elements for which `function(element)` is true."""
        return Pipeline(stages.Filter((self._root,), injecting(function, "filter()", 1), name_of(function)))

    def flat_map(self, function: Function) -> "Pipeline":
        """Replace each element with all that `function(element)` yields or returns."""
        return Pipeline(
            stages.FlatMap((self._root,), injecting(function, "flat_map()", 1), name_of(function))
        )

    def batch(
        self, batch_size: int, drop_last: bool = False, *, collate: Function | None = None
    ) -> "Pipeline":
        """Stack samples field by field, or pass each list of them to `collate`."""
        call = None if collate is None else injecting(collate, "batch()", 1)
        return Pipeline(
            batching.Batch((self._root,), whole("batch_size", batch_size, 1), bool(drop_last), call)
        )

    def bucket(
        self,
        boundaries: Sequence[int],
        batch_size: int,
        drop_last: bool = False,
        *,
        length: Function | None = None,
        pad_value: float = 0,
    ) -> "Pipeline":
        """Batch samples of similar length, padded to the longest in each batch.

        Each boundary is the shortest length of the next bucket. `length` defaults to that of the first array.
        """
        if not isinstance(boundaries, Iterable):
            raise UsageError(
                f"bucket() needs a list of lengths first, as in bucket([64, 128], 32), not {boundaries!r}."
            )
        edges = tuple(whole("A boundary", edge, 1) for edge in boundaries)
        if any(low >= high for low, high in itertools.pairwise(edges)):
            raise UsageError(f"The boundaries {list(edges)} must rise. Sort them and drop repeats.")
        return Pipeline(
            batching.Bucket(
                (self._root,),
                injecting(length or batching.first_length, "bucket()", 1),
                "",
                boundaries=edges,
                width=whole("batch_size", batch_size, 1),
                fill=pad_value,
                drop_last=bool(drop_last),
            )
        )

    def repeat(self, count: int | None = None) -> "Pipeline":
        """`count` passes in each epoch, or endless ones. Each pass shuffles and draws afresh."""
        return Pipeline(order.Repeat((self._root,), None if count is None else whole("count", count)))

    def take(self, count: int) -> "Pipeline":
        """At most the first `count` elements."""
        return Pipeline(order.Take((self._root,), whole("count", count)))

    def split(
        self, sizes: Sequence[float], *, shuffle: bool = True, seed: SeedLike = 0
    ) -> tuple["Pipeline", ...]:
        """Parts with these counts or fractions of the samples, disjoint and the same in every epoch.

        `seed` chooses the members. A reader's seed does not, so readers with any seeds and names agree.
        """
        if not isinstance(sizes, Iterable):
            raise UsageError(
                f"split() needs a list of counts or fractions, such as [0.9, 0.1], not {sizes!r}."
            )
        return tuple(Pipeline(part) for part in split(self._root, sizes, Seed(seed) if shuffle else None))

    def reader(
        self,
        seed: SeedLike | None = None,
        name: str = "",
        *,
        workers: int = 0,
        backend: Literal["process", "thread"] = "process",
        prefetch: int = 2,
        start_method: Literal["fork", "spawn", "forkserver"] | None = None,
        persistent: bool = False,
        timeout: float | None = None,
        fixed_epoch: int | None = None,
        adopt: bool = True,
        reseed: Sequence[Callable[[int], object]] = (),
        shard: Shard | None = None,
    ) -> Reader:
        """A Reader of this pipeline. `seed` is required; docs/api.md describes the rest."""
        if not isinstance(reseed, Sequence) or not all(map(callable, reseed)):
            raise UsageError(f"reseed must be a list of functions, such as [paddle.seed], not {reseed!r}.")
        shard = Shard(0, 1) if shard is None else shard
        options = Options(seed, name, workers, backend, prefetch, start_method, timeout, fixed_epoch, shard)  # type: ignore[arg-type]
        if reseed and workers and backend == "thread":
            warn(
                'Threads share the generators that reseed= seeds, so processes are used. Pass backend="process".'
            )
            options = attrs.evolve(options, backend="process")
        if timeout and not workers:
            warn(
                "timeout= cannot interrupt the caller's own thread. Pass workers=1 or more, or leave it out."
            )
        return Reader(Plan(self._root, bool(adopt), tuple(reseed), persistent=bool(persistent)), options)


def _shuffled(root: Node) -> Node:
    """Shuffle below maps and filters where that gives a permutation. Otherwise the whole epoch is buffered."""
    if not root.indexed and isinstance(root, stages.Map | stages.Filter):
        return attrs.evolve(root, inputs=(_shuffled(root.inputs[0]),))
    return order.Shuffle((root,))


@overload
def wrap(source: object, /, *, seed: SeedLike, name: str = "", **options: Any) -> Reader: ...
@overload
def wrap(*, seed: SeedLike, name: str = "", **options: Any) -> Callable[[object], Reader]: ...
def wrap(source: object = ..., /, *, seed: SeedLike | None = None, name: str = "", **options: Any) -> Any:
    """`Pipeline(source).reader(seed, name, **options)`. Without a source, a decorator."""
    root = Seed(seed)  # type: ignore[arg-type]
    if source is ...:
        return lambda function: wrap(function, seed=root, name=name, **options)
    return Pipeline(source).reader(root, name, **options)


def _children(verb: str, sources: Iterable[object]) -> tuple[Node, ...]:
    if not isinstance(sources, Iterable) or isinstance(sources, Pipeline | Reader | set | frozenset | str):
        raise UsageError(f"{verb}() needs a list of pipelines or sources, as in {verb}([a, b]).")
    if not (children := tuple(map(_root_of, sources))):
        raise UsageError(f"{verb}() needs at least one pipeline or source.")
    return children


def interleave(sources: Iterable[object]) -> Pipeline:
    """One element from each source in turn, until all have run out."""
    return Pipeline(combine.Interleave(_children("interleave", sources)))


def mix(sources: Iterable[object], weights: Sequence[float] | None = None) -> Pipeline:
    """The sources in a seeded order and in proportion to `weights`, until one runs out."""
    children = _children("mix", sources)
    weights = [1] * len(children) if weights is None else list(weights)
    valid = all(isinstance(weight, numbers.Real) and 0 <= weight < math.inf for weight in weights)
    if len(weights) != len(children) or not valid or not any(weights):
        raise UsageError(
            f"mix() needs {len(children)} weights, none negative and not all 0, not {weights!r}."
        )
    return Pipeline(combine.Mix(children, tuple(Fraction(str(float(weight))) for weight in weights)))


def chain(sources: Iterable[object]) -> Pipeline:
    """All of each source, one after another."""
    return Pipeline(combine.Chain(_children("chain", sources)))


def zip(sources: Iterable[object]) -> Pipeline:
    """Tuples of one element from each source, until one runs out."""
    return Pipeline(combine.Zip(_children("zip", sources)))


def files(pattern: str | os.PathLike[str]) -> Pipeline:
    """The paths of the files that match a glob pattern now, sorted. `**` matches any depth."""
    paths = {path for path in glob.glob(os.fspath(pattern), recursive=True) if os.path.isfile(path)}
    if not paths:
        raise UsageError(
            f"No file matches {os.fspath(pattern)!r}. Check the folder and pattern, as in 'data/**/*.jpg'."
        )
    return Pipeline(Indexed((), sorted(paths, key=lambda path: path.replace(os.sep, "/"))))
