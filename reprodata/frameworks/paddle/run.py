"""Paddle under `reprodata run`: its two loaders and its reader decorators. See also checkpoints.py and trainers.py.

The public names get stand-ins. Paddle's own modules keep the stock `DataLoader` class, but calling that makes a
stand-in too, which covers `Model.fit(dataset)` and names that were imported before `activate`.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Generator, Iterator
from typing import Any, ClassVar

import paddle

from reprodata.errors import Refused, SampleError, refusing, warn
from reprodata.frameworks.paddle import (
    checkpoints,
    data_loader,
    decorators,
    generator_loader,
    generators,
    private,
    trainers,
)
from reprodata.frameworks.paddle.batches import BatchIterator
from reprodata.frameworks.paddle.spec import Paddle
from reprodata.keys import Stage, Stream
from reprodata.launch import frames, swap
from reprodata.launch.seeding.ledger import GeneratorState, is_script
from reprodata.launch.session import Session
from reprodata.launch.stand_ins.loader import LoaderStandIn, loop_or_stock
from reprodata.loaders.base import reader_for
from reprodata.loaders.spec import LoaderSpec
from reprodata.reading.reader import Reader
from reprodata.seed import SeedLike

Function = Callable[..., Any]
_STOCK_ARGUMENTS = list(inspect.signature(private.StockLoader).parameters)  # 2.6 has them in another order
_stock_iter, _from_generator = private.StockLoader.__iter__, data_loader.DataLoader.from_generator
_CONCURRENT = ("buffered", "xmap_readers", "multiprocess_reader")
_session: Session


def _called(reader: Any) -> Any:
    """Paddle calls a reader. Ours would index or iterate one that can do that as well."""
    return reader if inspect.isfunction(reader) or not callable(reader) else functools.partial(reader)


class _NeverTimingOut(Paddle):
    """Paddle's own loader waits for ever, whatever its `timeout` says."""

    def spec_of(self, loader: Any) -> LoaderSpec:
        return super().spec_of(loader)._replace(timeout=0)


class DataLoader(data_loader.DataLoader, metaclass=swap.StandIn):
    """`paddle.io.DataLoader`, with the run's seed unless it is given its own."""

    stock: ClassVar[type] = private.StockLoader
    public_name: ClassVar[str] = "paddle.io:DataLoader"
    # A subclass need not call our constructor.
    _stand_in: LoaderStandIn | None = None
    collate_fn: Function | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        dataset = args[0] if args else kwargs.get("dataset")
        if kwargs.get("seed") is not None or isinstance(dataset, Reader):
            self._stand_in = LoaderStandIn(_session, self, self._framework)
            super().__init__(*args, **kwargs)
            return
        arguments = dict(zip(_STOCK_ARGUMENTS, args, strict=False), **kwargs)
        split = getattr(arguments.get("batch_sampler"), "nranks", 1) != 1
        self._stand_in = LoaderStandIn(_session, self, _NeverTimingOut(), split=split)
        loader, why = self._stand_in.loader, ""
        if loader.covered:
            try:
                with refusing():
                    super().__init__(**arguments)
            except Refused as refusal:
                why = str(refusal)
        if why or not loader.covered:
            # What Paddle refuses too is raised in its words.
            private.StockLoader.__init__(self, **arguments)
            loader.leave_to_stock(why)

    def _start(self, seed: SeedLike | None, name: str, fixed_epoch: int | None) -> None:
        assert self._stand_in is not None
        if seed is not None or isinstance(self.dataset, Reader):
            super()._start(seed, name, fixed_epoch)
            self._stand_in.keep_own(self._readers)
            return
        self._stand_in.cover(name, fixed_epoch)

    @property
    def _reader(self) -> Reader:  # type: ignore[override]
        stand_in = self._own_stand_in()
        return super()._reader if stand_in is None else stand_in.reader()

    def _own_stand_in(self) -> LoaderStandIn | None:
        """Return what stands behind this very object, which may be a copy or have been unpickled."""
        if self._stand_in is not None:
            self._stand_in = self._stand_in.for_owner(self)
        elif "_readers" in vars(self):
            self._stand_in = LoaderStandIn(_session, self, self._framework)
            self._stand_in.keep_own(self._readers)
        elif "given_sampler" in vars(self):
            self._stand_in = LoaderStandIn(_session, self, _NeverTimingOut())
            self._stand_in.cover()
        return self._stand_in

    def close(self) -> None:
        """Stop all loops and workers. The loader can be used again afterwards."""
        if (stand_in := self._own_stand_in()) is not None and stand_in.loader.covered:
            stand_in.readers.close()

    def __len__(self) -> int:
        covered = self._stand_in is not None and self._stand_in.loader.covered
        return super().__len__() if covered else int(private.StockLoader.__len__(self))

    def __iter__(self) -> Any:
        stand_in = self._own_stand_in()
        if stand_in is None:
            return private.StockLoader.__iter__(self)
        ours = self._batches if stand_in.has_own_seed else self._forgiving_batches
        return BatchIterator(self, stand_in.loop(ours, functools.partial(_stock_iter, self)))

    def _forgiving_batches(self) -> Generator[Any, None, None]:
        """The drop-in's batches, also where it is stricter than Paddle."""
        try:
            yield from self._batches()
            return
        except SampleError as error:
            if self.collate_fn is not None or error.kind != Stage.BATCH:
                raise
        # Paddle's own collate takes more, such as dicts with extra keys. The data stays under the guarantee.
        state = self.state_dict()
        self.collate_fn = private.default_collate
        self.load_state_dict(state)
        yield from self._batches()


def _new(cls: type, *args: object, **kwargs: object) -> object:
    return object.__new__(DataLoader if cls in (private.StockLoader, data_loader.DataLoader) else cls)


def _unwatched_iter(loader: Any) -> Any:
    warn(
        f"A {type(loader).__name__} runs as Paddle's own loader, and is not covered. Derive it from "
        "paddle.io.DataLoader, after any reprodata.activate(), and let it call that constructor."
    )
    return _stock_iter(loader)


class _GeneratorLoader(generator_loader.GeneratorLoader):
    """What `from_generator` returns. `make_stock` makes Paddle's own loader with the same arguments."""

    def __init__(self, arguments: dict[str, Any], make_stock: Callable[[], Any]) -> None:
        super().__init__(**arguments)
        self._watched, self._make_stock = _session.new_loader("from_generator"), functools.cache(make_stock)
        self._own_seed, self._name, self._fixed_epoch = self._identity

    def set_sample_generator(self, *args: Any, **kwargs: Any) -> Any:
        self._set_on_stock = operator.methodcaller("set_sample_generator", *args, **kwargs)
        return super().set_sample_generator(*args, **kwargs)

    def set_sample_list_generator(self, *args: Any, **kwargs: Any) -> Any:
        self._set_on_stock = operator.methodcaller("set_sample_list_generator", *args, **kwargs)
        return super().set_sample_list_generator(*args, **kwargs)

    def set_batch_generator(self, *args: Any, **kwargs: Any) -> Any:
        self._set_on_stock = operator.methodcaller("set_batch_generator", *args, **kwargs)
        return super().set_batch_generator(*args, **kwargs)

    def _read(self, source: Any) -> Reader:
        loader = self._watched
        if self._own_seed is not None or isinstance(source, Reader):
            reader = super()._read(source)
            loader.keep_own(reader.options.seed)
            return reader
        self._identity = loader.seed, self._name or loader.name, self._fixed_epoch
        loader.own_name, loader.follows_script = self._name, loader.covered and self._fixed_epoch is None
        reader = super()._read(_called(source)).view(follows_script=True)
        # Scripts set the reader again for each epoch, which must not be the first one each time.
        return (
            Reader(reader.spec, reader.options, self._reader.tracker) if "_reader" in vars(self) else reader
        )

    def _set(self, reader: Reader, setter: str, places: Any) -> Any:
        super()._set(reader, setter, places)
        self._watched.hold(self._current_reader)
        return self

    def _current_reader(self) -> Reader:
        return self._reader

    def _batches(self, reader: Reader) -> Generator[Any, None, None]:
        ours = _session.keying.epoch(
            self._watched, lambda: reader, functools.partial(super()._batches, reader)
        )
        return loop_or_stock(self._watched, ours, lambda: self._set_on_stock(self._make_stock()))

    def start(self) -> None:
        start = _session.keying.epoch(self._watched, self._current_reader, super().start)  # type: ignore[arg-type]
        self._watched.begin()
        if _session.recording is not None:
            warn(f"{self._watched.name} has iterable=False, so its batches cannot be recorded. Loop over it.")
        self.reset()
        start()


@functools.wraps(_from_generator)
def _stand_in_from_generator(*args: Any, **kwargs: Any) -> Any:
    arguments = inspect.signature(_from_generator).bind(*args, **kwargs)
    arguments.apply_defaults()
    make_stock = functools.partial(private.from_generator, *args, **kwargs)
    if not _session.options.protect and not arguments.arguments["iterable"] and "seed" not in kwargs:
        return make_stock()  # it has no loops to watch
    return _GeneratorLoader(arguments.arguments, make_stock)


class _Decorated:
    """The result of a reader decorator. The outermost of a chain is a loader, and the others run inside it."""

    def __init__(self, name: str, stock: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.stock, self.loader = stock(*args, **kwargs), _session.new_loader(name)
        self.concurrent = name in _CONCURRENT
        if not self.loader.covered:
            return
        try:
            with refusing():
                if self.concurrent:
                    reader = getattr(decorators, name)(*args, **kwargs, seed=self.loader.seed)
                else:
                    self.copying = private.copying_samples(self.stock)
                    reader = reader_for(self.copying, generators.WORDS, self.loader.seed, "", None)
        except Refused as refusal:
            self.loader.leave_to_stock(str(refusal))
        else:
            self.reader: Reader = reader.view(name=self.loader.name, follows_script=True)
            self.loader.can_nest = self.concurrent
            self.loader.hold(self.current_reader)

    def current_reader(self) -> Reader:
        return self.reader

    def read(self) -> Iterator[Any]:
        if self.loader.covered and not self.concurrent and frames.in_reader():
            return self.copying()  # type: ignore[no-any-return]
        return loop_or_stock(
            self.loader, _session.keying.epoch(self.loader, self.current_reader, self.samples), self.stock
        )

    def samples(self) -> Iterator[Any]:
        try:
            yield from self.reader
        except SampleError as error:
            raise error.__cause__ or error from None  # a script may be waiting for its reader's own exception


def _stand_in_decorator(name: str, stock: Function) -> Function:
    @functools.wraps(stock)
    def decorate(*args: Any, **kwargs: Any) -> Function:
        decorated = _Decorated(name, stock, args, kwargs)
        return lambda: decorated.read()

    return decorate


def _watch_generator() -> None:
    """Report what the script does to the CPU's generator, which `paddle.seed` seeds on any device."""
    cpu, ledger = paddle.base.core.default_cpu_generator(), _session.ledger

    def state_of(state: object) -> GeneratorState:
        return GeneratorState(state, generators.GENERATOR.noted_as([state]))

    def manual_seed(stock: Function, generator: object, seed: int) -> Any:
        result = stock(generator, seed)
        if generator is cpu and is_script():
            ledger.seeded(Stream.PADDLE, int(seed))
        return result

    def get_state(stock: Function, generator: object) -> Any:
        state = stock(generator)
        if generator is cpu and is_script():
            ledger.got_state(Stream.PADDLE, state_of(state))
        return state

    def set_state(stock: Function, generator: object, state: object) -> None:
        stock(generator, state)
        if generator is cpu and is_script():
            ledger.set_state(Stream.PADDLE, state_of(state))

    for wrapper in (manual_seed, get_state, set_state):
        swap.wrap(type(cpu), wrapper.__name__, wrapper)


def install(session: Session) -> None:
    """See `session.RunPlugin`."""
    global _session
    _session = session
    stock = private.StockLoader
    stock.__new__, stock.__iter__ = staticmethod(_new), _unwatched_iter
    for owner in (private.LegacyLoader, data_loader.DataLoader):
        owner.from_generator = staticmethod(_stand_in_from_generator)  # type: ignore[method-assign]
    _stand_in_from_generator.__module__ = private.LegacyLoader.__module__  # it pickles by this name
    if session.options.protect:
        _watch_generator()
    stand_ins: dict[object, object] = {
        stock: DataLoader,
        paddle.batch: _stand_in_decorator("batch", paddle.batch),
    }
    # It pickles by this name. To cover the module `paddle.batch` too would change the data of scripts that import it.
    stand_ins[paddle.batch].__module__ = paddle.__name__
    for name in ("shuffle", *_CONCURRENT):
        decorator = getattr(paddle.reader, name)
        stand_ins[decorator] = _stand_in_decorator(name, decorator)
    modules = [paddle, paddle.io, paddle.reader, paddle.reader.decorator]
    swap.rebind(stand_ins, modules)
    checkpoints.install(session)
    if session.options.protect:
        trainers.install(session)


def seeds() -> tuple[int, ...]:
    """See `session.RunPlugin`."""
    return (private.last_seed(),)
