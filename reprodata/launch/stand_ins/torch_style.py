"""Put a framework's DataLoader in PyTorch's style under `reprodata run`.

The class stays the framework's, and gains no attribute that a trainer could take for a sign: accelerate and Lightning
call `set_epoch` and `state_dict` on a loader that has them. Only its constructor and `__iter__` are wrapped.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from reprodata.errors import Refused, refusing
from reprodata.launch import frames, swap
from reprodata.launch.loader import OwnGenerator
from reprodata.launch.session import Session
from reprodata.launch.stand_ins.loader import Batches, LoaderStandIn
from reprodata.loaders.data_loader import SkippingIterator
from reprodata.loaders.torch_style import TorchStyle, TorchStyleLoader
from reprodata.reading.reader import Reader

Function = Callable[..., Any]
_ATTRIBUTE = "_reprodata"


class _Rest(NamedTuple):
    """In place of a stand-in, for a loader that gives another one's epoch from some batch on."""

    whole: Any
    first_batch: int

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Cover:
    """Covers one framework's class.

    Args:
        session: The session of this process.
        framework: Reads a loader's attributes.
        seed_of: Returns the seed that a generator for `generator=` stands at, or None if the script gave it none.
        refusal: Returns why a loader has to run as stock, or None.
        suffix: Returns what ends the chain of a loader that is made now.
    """

    def __init__(
        self,
        session: Session,
        framework: TorchStyle,
        seed_of: Callable[[Any], int | str | None],
        refusal: Callable[[Any], str | None] = lambda loader: None,
        suffix: Callable[[], str] = str,
    ) -> None:
        self._session, self.framework = session, framework
        self._seed_of, self._refusal, self._suffix = seed_of, refusal, suffix
        self._is_paused = ContextVar("reprodata.paused", default=False)
        # True while the stock `__iter__` runs for us.
        self.is_falling_back = ContextVar("reprodata.falling_back", default=False)

    def install(self, stock: Any, drop_in: type[TorchStyleLoader]) -> None:
        """Wrap the framework's class, and our drop-in for it."""
        self._stock_iter = stock.__iter__
        swap.wrap(stock, "__init__", self._construct)
        swap.wrap(drop_in, "start", self._start)
        swap.wrap(drop_in, "as_reader", lambda stock, loader: self._stand_in(loader).reader())
        for each in (stock, drop_in):
            swap.wrap(each, "__iter__", self._iterate)

    def _construct(self, constructor: Function, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        constructor(loader, *args, **kwargs)
        if not isinstance(loader, TorchStyleLoader) and not self._is_paused.get():
            self._stand_in(loader)

    def _start(self, start: Function, loader: Any) -> None:
        if loader.seed is not None or isinstance(loader.dataset, Reader):
            start(loader)
        stand_in = self._stand_in(loader)
        if stand_in.loader.covered:
            vars(loader)["_readers"] = stand_in.readers

    def _stand_in(self, owner: Any) -> LoaderStandIn:
        """Return what stands behind this very object, which may be new, a copy or have been unpickled."""
        stored = vars(owner)
        if isinstance(stand_in := stored.get(_ATTRIBUTE), LoaderStandIn):
            stand_in = stored[_ATTRIBUTE] = stand_in.for_owner(owner)
            return stand_in
        is_drop_in = isinstance(owner, TorchStyleLoader)
        stand_in = stored[_ATTRIBUTE] = LoaderStandIn(
            self._session, owner, self.framework, self.framework.lead, suffix=self._suffix()
        )
        if is_drop_in and (owner.seed is not None or isinstance(owner.dataset, Reader)):
            stand_in.keep_own(stored["_readers"])
        elif (why := self._refusal(owner)) is not None:
            stand_in.loader.leave_to_stock(why)
        else:
            stand_in.loader.own_generator = functools.partial(self._own_generator, weakref.ref(owner))
            stand_in.cover(*((owner.name, owner.fixed_epoch) if is_drop_in else ()))
        return stand_in

    def _own_generator(self, owner: Callable[[], Any]) -> OwnGenerator | None:
        generator = self.framework.generator_of(owner())
        seed = None if generator is None else self._seed_of(generator)
        # The ledger knows numpy's Generator by its bit generator.
        return None if seed is None else OwnGenerator(getattr(generator, "bit_generator", generator), seed)

    def _iterate(self, _: Function, owner: Any) -> Any:
        rest = vars(owner).get(_ATTRIBUTE)
        whole, first_batch = rest if isinstance(rest, _Rest) else (owner, 0)
        stand_in = self._stand_in(whole)
        if stand_in.loader.covered and not stand_in.has_own_seed:
            # Programs set attributes after the constructor.
            try:
                with refusing():
                    stand_in.reader()
            except Refused as refusal:
                stand_in.loader.leave_to_stock(str(refusal))

        def ours() -> Batches:
            yield from self.framework.handed_over(whole, stand_in.reader())

        def stock() -> Any:
            token = self.is_falling_back.set(True)
            try:
                return self._stock_iter(owner)
            finally:
                self.is_falling_back.reset(token)

        if frames.in_reader() and not stand_in.loader.covered:
            return stock()
        stand_in.loader.first_batch = first_batch
        return SkippingIterator(
            owner, lambda: stand_in.loop(ours, stock), stand_in.reader, raises_cause=not stand_in.has_own_seed
        )

    @contextlib.contextmanager
    def continuing(self) -> Iterator[Callable[[Any, Any, int], None]]:
        """Surround code that makes a loader for the rest of another's epoch. The result links the two."""

        def link(rest: Any, whole: Any, first_batch: int) -> None:
            earlier = vars(whole).get(_ATTRIBUTE)
            whole, before = earlier if isinstance(earlier, _Rest) else (whole, 0)
            vars(rest)[_ATTRIBUTE] = _Rest(whole, before + first_batch)

        token = self._is_paused.set(True)
        try:
            yield link
        finally:
            self._is_paused.reset(token)
