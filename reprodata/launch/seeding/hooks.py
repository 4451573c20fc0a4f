"""Report to the ledger whenever the script makes or seeds one of numpy's or Python's generators, or moves its state.

The hooks are on the classes, beneath every function and alias: `np.random.seed`, a `RandomState`'s `set_state` and
`pickle.loads` all end in a bit generator's own methods. No hook changes what a call does, and none is on the path of a
draw. They are installed while numpy is being imported, so this file uses nothing that needs numpy.
"""

import functools
import operator
import random
from collections.abc import Callable
from types import ModuleType
from typing import Any

from reprodata.keys import Stream
from reprodata.launch import swap
from reprodata.launch.seeding.ledger import Generator, GeneratorState, Ledger, is_script
from reprodata.patching.callers import internally
from reprodata.patching.cpython import set_on_class

Function = Callable[..., Any]
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _after(stock: Function, report: Function, *, always: bool = False) -> Function:
    """Return `stock`, followed by `report` with the same arguments."""

    @functools.wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = stock(*args, **kwargs)
        if always or is_script():
            report(*args, **kwargs)
        return result

    return call


def _report_seed(
    ledger: Ledger, generator: Generator, seed: object, state: Callable[[], GeneratorState]
) -> None:
    if seed is None or isinstance(generator, int):
        ledger.seeded(generator, None if seed is None else 0)
        return
    result = internally(state)
    try:
        # numpy takes an array of one number for that number, and Python ignores the sign.
        number = operator.index(seed.squeeze() if hasattr(seed, "squeeze") else seed)  # type: ignore[arg-type]
        ledger.seeded(generator, abs(number), result)
    except TypeError:
        ledger.seeded(generator, result.digest())


def watch_python(ledger: Ledger) -> None:
    """Hook `random.Random`, and the functions of `random` under the names that they have been imported by."""
    kind: Any = random.Random
    module_instance = random.seed.__self__  # type: ignore[attr-defined]
    getstate = kind.getstate

    def name(generator: random.Random) -> Generator:
        return Stream.PYTHON if generator is module_instance else id(generator)

    def state_of(state: Any) -> GeneratorState:
        return GeneratorState(state[1], state[1])

    def made(generator: random.Random, x: object = None) -> None:
        ledger.born(id(generator), unseeded=x is None)

    def seeded(generator: random.Random, a: object = None, version: int = 2) -> None:
        _report_seed(ledger, name(generator), a, lambda: state_of(getstate(generator)))

    @functools.wraps(getstate)
    def noted_getstate(generator: random.Random) -> Any:
        state = getstate(generator)
        if is_script():
            ledger.got_state(name(generator), state_of(state))
        return state

    kind.__init__ = _after(kind.__init__, made, always=True)
    kind.seed, kind.getstate = _after(kind.seed, seeded), noted_getstate
    kind.setstate = _after(kind.setstate, lambda self, state: ledger.set_state(name(self), state_of(state)))
    names = ("seed", "getstate", "setstate")
    swap.rebind({getattr(random, each): getattr(module_instance, each) for each in names}, [random])


class _NotedState(property):
    """A bit generator's `state`. A scope's lock uses `stock`, as its own reads and writes are not the script's."""

    def __init__(self, stock: Any, ledger: Ledger, name: Callable[[object], Generator]) -> None:
        def read(bits: object) -> Any:
            state = stock.__get__(bits)
            if is_script():
                ledger.got_state(name(bits), _numpy_state(state))
            return state

        def written(bits: object, state: Any) -> None:
            ledger.set_state(name(bits), _numpy_state(state))

        super().__init__(read, _after(stock.__set__, written))
        self.stock, self.__doc__ = stock, stock.__doc__


def _numpy_state(state: Any) -> GeneratorState:
    if isinstance(state, tuple):
        state = {"state": {"key": state[1], "pos": state[2]}}
    values = state["state"]
    return GeneratorState(values.get("key", values), values)


def watch_numpy(ledger: Ledger, module: ModuleType) -> None:
    """Hook the bit generators of `numpy.random`."""

    def name(bits: object) -> Generator:
        return Stream.LEGACY if bits is module.get_bit_generator() else id(bits)

    def made(bits: object, seed: object = None) -> None:
        ledger.born(id(bits), unseeded=seed is None)

    def seeded(bits: Any, seed: object) -> None:
        _report_seed(ledger, name(bits), seed, lambda: _numpy_state(bits.state))

    def moved(bits: Any, *args: object, **kwargs: object) -> None:
        seeded(bits, ())

    def replaced(bitgen: Any) -> None:
        birth = ledger.births.get(id(bitgen))
        seeded(bitgen, None if birth and birth.unseeded else ())

    set_on_class(module.BitGenerator, "__init__", _after(module.BitGenerator.__init__, made, always=True))
    for kind in (getattr(module, each) for each in _BIT_GENERATORS):
        set_on_class(kind, "state", _NotedState(vars(kind)["state"], ledger, name))
        for method, report in (("_legacy_seeding", seeded), ("advance", moved)):
            if method in vars(kind):
                set_on_class(kind, method, _after(vars(kind)[method], report))
    hooked = _after(module.set_bit_generator, replaced)
    hooked.__module__ = module.__name__  # it pickles by this name
    swap.rebind({module.set_bit_generator: hooked}, [module])
