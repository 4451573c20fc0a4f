"""`rd.Pipeline` and the functions that make one. They join a description of data to a Reader."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, NoReturn, overload

import attrs

from reprodata.errors import UsageError, warn
from reprodata.execution.spec import WorkerSpec
from reprodata.pipeline import combine
from reprodata.pipeline.builder import Builder, root_of
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.nodes import Indexed
from reprodata.reading.options import ReaderOptions
from reprodata.reading.reader import Reader
from reprodata.reading.shard import Shard
from reprodata.seed import Seed, SeedLike
from reprodata.shards import patterns

# Ray's other options restart, name or reorder actors, which is the reader's business.
_RAY_OPTIONS = (
    "num_cpus",
    "num_gpus",
    "memory",
    "resources",
    "accelerator_type",
    "label_selector",
    "runtime_env",
)


class Pipeline(Builder):
    """An immutable description of data, with no seed and no threads. Each method returns a new one.

    Args:
        source: A sequence (anything with `__len__` and `__getitem__`), a function that returns an iterable, or
            an iterable.
        getitems: Read each batch with one call of the source's `__getitems__`. This is your claim that it gives
            just what `__getitem__` gives for each index.

    Raises:
        UsageError: If `source` is none of these, or has no fixed order, as a set.

    Example:
        >>> rd.Pipeline(range(100)).shuffle().batch(32)
        Pipeline(range).shuffle().batch(32)
    """

    __slots__ = ()

    def __iter__(self) -> NoReturn:
        raise UsageError("A Pipeline has no seed to read with. Loop over pipeline.reader(seed=...).")

    def reader(
        self,
        seed: SeedLike | None = None,
        name: str = "",
        *,
        workers: int = 0,
        logical_workers: int | None = None,
        backend: Literal["process", "thread", "ray"] = "process",
        prefetch: int = 2,
        start_method: Literal["fork", "spawn", "forkserver"] | None = None,
        persistent: bool = False,
        timeout: float | None = None,
        fixed_epoch: int | None = None,
        adopt: bool = True,
        reseed: Sequence[Callable[[int], object]] = (),
        shard: Shard | None = None,
        ray_options: Mapping[str, Any] | None = None,
    ) -> Reader:
        """A Reader of this pipeline. Each loop over it is the next epoch.

        Args:
            seed: Required. An integer from 0, or a Seed.
            name: Readers that differ in their seed or their name have unrelated streams.
            workers: How many workers make the batches. With 0 the caller does.
            logical_workers: For code that remembers what it has read. Batch k comes from process k % this number,
                which has its own copy of the pipeline, and `workers` only limits how many run at once.
            backend: What the workers are. "ray" joins the cluster of `ray.init()` or `RAY_ADDRESS`.
            prefetch: How many tasks each worker may be ahead.
            start_method: How processes start. None is the platform's default.
            persistent: Whether the workers are kept between epochs.
            timeout: Seconds after which a silent worker is replaced.
            fixed_epoch: Gives this epoch on every loop, as validation needs.
            adopt: Whether the generators that the code holds follow each sample's scope.
            reseed: Functions that seed a process-wide generator. Each is called before every sample.
            shard: This rank's share of the batches.
            ray_options: What each Ray actor takes, as in `{"num_cpus": 2}`. The default is one CPU.

        Raises:
            UsageError: If an argument has a value that cannot be honoured.

        Example:
            >>> reader = rd.Pipeline(range(100)).shuffle().batch(32).reader(seed=2020, name="train")
            >>> [len(batch) for batch in reader]
            [32, 32, 32, 4]
        """
        if not isinstance(reseed, Sequence) or not all(map(callable, reseed)):
            raise UsageError(f"reseed must be a list of functions, such as [paddle.seed], not {reseed!r}.")
        _check_ray(backend, start_method, ray_options)
        options = ReaderOptions(
            seed=Seed(seed),  # type: ignore[arg-type]
            name=name,
            fixed_epoch=fixed_epoch,
            shard=Shard(0, 1) if shard is None else shard,
            workers=workers,
            logical_workers=logical_workers,
            backend=backend,
            prefetch=prefetch,
            start_method=start_method,
            timeout=timeout,
            ray_options=dict(ray_options) if ray_options else None,
        )
        if reseed and workers and backend == "thread":
            warn(
                'Threads share the generators that reseed= seeds, so processes are used. Pass backend="process".'
            )
            options = attrs.evolve(options, backend="process")
        if timeout and not workers and not logical_workers:
            warn(
                "timeout= cannot interrupt the caller's own thread. Pass workers=1 or more, or leave it out."
            )
        return Reader(WorkerSpec(self.root, bool(adopt), tuple(reseed), persistent=bool(persistent)), options)


def _check_ray(backend: str, start_method: str | None, options: object) -> None:
    if backend == "ray" and start_method is not None:
        raise UsageError("Ray starts its own processes. Leave start_method out.")
    if options is not None and backend != "ray":
        raise UsageError('ray_options is for Ray\'s actors. Pass backend="ray", or leave it out.')
    if options is not None and not (isinstance(options, Mapping) and set(options) <= set(_RAY_OPTIONS)):
        raise UsageError(
            f"ray_options must be a dict with some of {', '.join(_RAY_OPTIONS)}, not {options!r}."
        )


@overload
def wrap(source: object, /, *, seed: SeedLike, name: str = "", **options: Any) -> Reader: ...
@overload
def wrap(*, seed: SeedLike, name: str = "", **options: Any) -> Callable[[object], Reader]: ...
def wrap(source: object = ..., /, *, seed: SeedLike | None = None, name: str = "", **options: Any) -> Any:
    """`Pipeline(source).reader(seed, name, **options)`. Without a source, a decorator.

    Args:
        source: Anything that `Pipeline` takes.
        seed: Required. An integer from 0, or a Seed.
        name: Tells readers of one seed apart.
        options: The other arguments of `Pipeline.reader`.

    Raises:
        UsageError: As `Pipeline` and `Pipeline.reader` do.

    Example:
        >>> @rd.wrap(seed=2020)
        ... def noise():
        ...     yield np.random.rand()
        >>> list(noise.epoch(0)) == list(noise.epoch(0))
        True
    """
    root = Seed(seed)  # type: ignore[arg-type]
    if source is ...:
        return lambda function: wrap(function, seed=root, name=name, **options)
    return Pipeline(source).reader(root, name, **options)


def _children(verb: str, sources: Iterable[object]) -> tuple[Node, ...]:
    if not isinstance(sources, Iterable) or isinstance(sources, Pipeline | Reader | set | frozenset | str):
        raise UsageError(f"{verb}() needs a list of pipelines or sources, as in {verb}([a, b]).")
    if not (children := tuple(map(root_of, sources))):
        raise UsageError(f"{verb}() needs at least one pipeline or source.")
    return children


def interleave(sources: Iterable[object]) -> Pipeline:
    """One element from each source in turn, until all have run out.

    Args:
        sources: A list of pipelines or sources.

    Raises:
        UsageError: If there are none.

    Example:
        >>> list(rd.interleave([[1, 2, 3], [9]]).reader(seed=0))
        [1, 9, 2, 3]
    """
    return Pipeline(combine.Interleave(_children("interleave", sources)))


def mix(sources: Iterable[object], weights: Sequence[float] | None = None) -> Pipeline:
    """The sources in a seeded order and in proportion to `weights`, until one runs out.

    Args:
        sources: A list of pipelines or sources. `repeat()` those that should not end the mixture.
        weights: Each source's share of the elements. They are equal by default.

    Raises:
        UsageError: If the weights do not match the sources, one is negative, or all are 0.

    Example:
        >>> sorted(rd.mix([[0] * 3, [1] * 9], weights=[3, 1]).reader(seed=0))
        [0, 0, 0, 1]
    """
    children = _children("mix", sources)
    weights = [1] * len(children) if weights is None else list(weights)
    valid = all(isinstance(weight, numbers.Real) and 0 <= weight < math.inf for weight in weights)
    if len(weights) != len(children) or not valid or not any(weights):
        raise UsageError(
            f"mix() needs {len(children)} weights, none negative and not all 0, not {weights!r}."
        )
    return Pipeline(combine.Mix(children, tuple(Fraction(str(float(weight))) for weight in weights)))


def chain(sources: Iterable[object]) -> Pipeline:
    """All of each source, one after another.

    Args:
        sources: A list of pipelines or sources.

    Raises:
        UsageError: If there are none.

    Example:
        >>> list(rd.chain([[1, 2], [9]]).reader(seed=0))
        [1, 2, 9]
    """
    return Pipeline(combine.Chain(_children("chain", sources)))


def zip(sources: Iterable[object]) -> Pipeline:
    """Tuples of one element from each source, until one runs out.

    Args:
        sources: A list of pipelines or sources.

    Raises:
        UsageError: If there are none.

    Example:
        >>> list(rd.zip([[1, 2], ["a", "b"]]).reader(seed=0))
        [(1, 'a'), (2, 'b')]
    """
    return Pipeline(combine.Zip(_children("zip", sources)))


def files(pattern: str | os.PathLike[str]) -> Pipeline:
    """The paths of the files that match a glob pattern now, sorted.

    Args:
        pattern: A glob pattern. `**` matches any depth. It may be a URL that fsspec knows, such as `s3://...`.

    Raises:
        UsageError: If no file matches.

    Example:
        >>> images = rd.files("data/**/*.jpg").shuffle().map(decode)  # doctest: +SKIP
    """
    return Pipeline(Indexed((), patterns.matching(pattern)))
