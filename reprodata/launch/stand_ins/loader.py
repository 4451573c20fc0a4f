"""Read one of the program's DataLoaders through reprodata, and leave it to the framework where we refuse it.

Only a framework's plugin imports this module, since it needs numpy.
"""

import copy
import functools
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any

from reprodata.errors import Refused, SampleError, refusing
from reprodata.keys import Stage, Stream
from reprodata.launch import frames
from reprodata.launch import session as sessions
from reprodata.launch.loader import Loader
from reprodata.launch.seeding.ledger import SeedValue
from reprodata.loaders.readers import Readers, origin_of
from reprodata.loaders.spec import Framework, InitFunction, LoaderSpec
from reprodata.reading.reader import Reader

Epoch = Callable[[], Iterable[Any]]
Batches = Generator[Any, None, None]
_WORKER_INFO_FIELDS = ("id", "num_workers", "seed", "dataset")
_END = object()


def or_stock(ours: Epoch, stock: Epoch, loaders: Callable[[], Iterable[Loader]]) -> Batches:
    """Yield our batches. If we refuse before the first, mark `loaders` as not covered and yield the stock ones."""
    batches = iter(ours())
    try:
        with refusing():
            first = next(batches, _END)
    except Refused as refusal:
        for loader in loaders():
            loader.leave_to_stock(str(refusal))
    else:
        if first is not _END:
            try:
                yield first
                del first
                yield from batches
            finally:
                if isinstance(batches, Generator):
                    batches.close()
        return
    yield from stock()


def loop_or_stock(loader: Loader, ours: Epoch, stock: Epoch) -> Batches:
    """Yield one epoch of `loader` as the session sees it: ours, or the stock loader's once we have refused."""

    def watched() -> Iterable[Any]:
        return stock() if frames.in_reader() else loader.watch(stock())

    if loader.covered:
        yield from or_stock(functools.partial(loader.loop, ours), watched, lambda: [loader])
    else:
        yield from watched()


class LoaderStandIn:
    """What stands behind one of the program's DataLoader objects, which it refers to weakly.

    Call `cover` or `keep_own` once the object has its attributes, and `loop` from its `__iter__`.

    Args:
        session: The session of this process.
        owner: The program's DataLoader.
        framework: Reads that loader's attributes.
        lead: The word of the generator that the stock loader shuffles by.
        split: Whether the loader gives each rank a share.
        suffix: Ends the chain in the loader's name.
    """

    def __init__(
        self,
        session: sessions.Session,
        owner: object,
        framework: Framework,
        lead: str = Stream.LEGACY,
        *,
        split: bool = False,
        suffix: str = "",
    ) -> None:
        self.session, self.owner, self.framework = session, weakref.ref(owner), framework
        self.loader = session.new_loader("DataLoader", lead, split=split, suffix=suffix)
        self.readers: Readers
        self.has_own_seed = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle of the DataLoader has None in its place, and so needs neither the session nor reprodata."""
        return type(None), ()

    def for_owner(self, owner: object) -> "LoaderStandIn":
        """Return this stand-in, or for a shallow copy of its owner, one that shares its name and position."""
        if self.owner() is owner:
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self), owner=weakref.ref(owner))
        if self.loader.covered:
            other.readers = self.readers if self.has_own_seed else copy.copy(self.readers)
        return other

    def cover(self, name: str = "", fixed_epoch: int | None = None) -> None:
        """Give the loader the run's seed, or leave it to the framework if we refuse its attributes."""
        loader, framework = self.loader, self.framework
        if not loader.covered:
            return
        loader.own_name, loader.can_nest = name, True
        loader.follows_script = fixed_epoch is None
        try:
            with refusing():
                spec = self._spec()
                origin = origin_of(framework, spec, loader.seed, name or loader.name, fixed_epoch)
                self.readers = _ScriptReaders(
                    loader, framework, origin.view(follows_script=True, resumes_samplers=True), spec
                )
        except Refused as refusal:
            loader.leave_to_stock(str(refusal))
        else:
            loader.hold(self.reader)

    def keep_own(self, readers: Readers) -> None:
        """The loader is a drop-in that the program has given a seed, and these are its Readers."""
        self.readers, self.has_own_seed = readers, True
        self.loader.keep_own(readers.origin.options.seed)
        self.loader.hold(self.reader)

    def reader(self) -> Reader:
        """Return the Reader for the loader's attributes as they stand now."""
        return self.readers.latest if self.owner() is None else self.readers.current(self._spec())

    def loop(self, ours: Epoch, stock: Epoch) -> Batches:
        """Return the batches of the next loop. `ours` reads them from `reader()`, and `stock` is the fallback."""
        if not self.loader.covered:
            return self.loader.watch(stock())
        if self.has_own_seed:
            return self.loader.loop(ours)
        keyed = self.session.keying.epoch(self.loader, self.reader, functools.partial(self._checked, ours))
        return loop_or_stock(self.loader, keyed, stock)

    def _spec(self) -> LoaderSpec:
        spec = self.framework.spec_of(self.owner())
        if spec.logical_workers is None and not self.has_own_seed:
            return spec._replace(logical_workers=self.session.options.logical_workers)
        return spec

    def _checked(self, ours: Epoch) -> Batches:
        """Our batches. A stream that needs a worker of the framework's own is refused."""
        try:
            yield from ours()
        except SampleError as error:
            if (
                error.kind == Stage.STREAM
                and error.asked_of_none in _WORKER_INFO_FIELDS
                and self._spec().workers
            ):
                raise Refused(
                    "Its IterableDataset fails when get_worker_info() is None. Allow that."
                ) from error
            raise


class _ScriptReaders(Readers):
    """The Readers of a loader that follows the script's seeds."""

    def __init__(self, loader: Loader, framework: Framework, origin: Reader, spec: LoaderSpec) -> None:
        self._loader = loader
        super().__init__(framework, origin, spec)

    def derive(self, spec: LoaderSpec) -> Reader:
        """Return the Reader for `spec`, whose workers report how `worker_init_fn` seeds them."""
        function = spec.worker_init_fn
        self._loader.has_worker_init = function is not None and not spec.is_sampled
        if function is not None:
            spec = spec._replace(worker_init_fn=_ReportingSeeds(function))
        # With no workers there is nothing to time, and the script is not to be warned of that.
        return super().derive(spec if spec.workers else spec._replace(timeout=0))


class _ReportingSeeds:
    """A script's worker_init_fn, which returns the seed that it has given each global generator."""

    def __init__(self, function: InitFunction) -> None:
        self.__wrapped__ = function

    def __call__(self, worker: int) -> dict[str, SeedValue]:
        session = sessions.current()
        if session is None:
            self.__wrapped__(worker)
            return {}
        began = session.ledger.tick()
        self.__wrapped__(worker)
        seeded = ((name, each) for name, each in session.ledger.now.items() if each.serial > began)
        return {name: each.seed for name, each in seeded if isinstance(name, str) and each.seed is not None}
