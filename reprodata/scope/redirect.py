"""Change what a built-in function does, under every name that it has.

After `from random import random` or `from cv2 import randu`, a program holds a C function object, perhaps in a local
variable, an iterator, or a module that `gc.freeze()` hides from any search. So the aliases are left alone, and the
object itself is pointed at another C function, one of Python's own that calls back into Python code.

The invariant: the object changes in one write, under the GIL, and whatever it then points to lives for ever.
"""

import ctypes
import functools
import struct
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from reprodata.scope.private import memory, require_layout

_VARARGS_AND_KEYWORDS, _NO_ARGUMENTS, _ONE_ARGUMENT = 3, 4, 8  # CPython's METH_ flags
_FIELDS = struct.Struct("5P")
_immortal: list[object] = []


class _FunctionFields(NamedTuple):
    """The addresses in a PyCFunctionObject."""

    definition: int
    owner: int
    module: int
    weak_references: int
    vectorcall: int


class _Definition(ctypes.Structure):
    """A PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _memory_of(builtin: object) -> memoryview:
    return memory(id(builtin) + object.__basicsize__, _FIELDS.size)


def _fields_of(builtin: object) -> _FunctionFields:
    _check_layout()
    require_layout(isinstance(builtin, types.BuiltinFunctionType), repr(builtin))
    return _FunctionFields(*_FIELDS.unpack(_memory_of(builtin)))


@functools.cache
def _check_layout() -> None:
    """Compare `_FunctionFields` and `_Definition` with what Python says of one of its own functions."""
    probe, kind, what = struct.calcsize, types.BuiltinFunctionType, "built-in functions"
    require_layout(kind.__basicsize__ == object.__basicsize__ + _FIELDS.size, what)
    reference = weakref.ref(probe)
    fields = _FunctionFields(*_FIELDS.unpack(_memory_of(probe)))
    expected = id(probe.__self__), id(probe.__module__), id(reference)  # type: ignore[attr-defined]
    require_layout((fields.owner, fields.module, fields.weak_references) == expected, what)
    definition = _Definition.from_address(fields.definition)
    function_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
        ("PyCFunction_GetFunction", ctypes.pythonapi)
    )
    require_layout(definition.function == function_of(probe) and definition.flags == _ONE_ARGUMENT, what)
    require_layout(definition.name == b"calcsize", what)


@functools.cache
def _definition_like(address: int, function: str, flags: int) -> int:
    """The address of a copy of a definition, with a function of Python's C API in place of its own."""
    stock = _Definition.from_address(address)
    pointer = ctypes.cast(getattr(ctypes.pythonapi, function), ctypes.c_void_p).value
    if stock.function == pointer:
        return address
    _immortal.append(definition := _Definition(stock.name, pointer, flags, stock.doc))
    return ctypes.addressof(definition)


def redirect_method(method: types.BuiltinMethodType) -> None:
    """Make `method()` do `~method.__self__`, or `method(x)` do `method.__self__ << x`, whichever it takes.

    Those are the C functions that have the signature of a method and lead to the owner's class. So the method keeps
    its owner, its repr and the way that it pickles.
    """
    fields = _fields_of(method)
    flags = _Definition.from_address(fields.definition).flags
    require_layout(flags in (_NO_ARGUMENTS, _ONE_ARGUMENT), repr(method))
    function = {_NO_ARGUMENTS: "PyNumber_Invert", _ONE_ARGUMENT: "PyNumber_Lshift"}[flags]
    struct.pack_into("P", _memory_of(method), 0, _definition_like(fields.definition, function, flags))


class _Target(types.ModuleType):
    """What a redirected function calls. It is a module, so that the function goes on pickling by its name."""

    call: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)


def redirect_function(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function(...)` do `wrapper(stock, ...)`, and return `stock`, which does what `function` did."""
    fields, address = _fields_of(function), ctypes.c_void_p
    copy = ctypes.PYFUNCTYPE(ctypes.py_object, address, address, address)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    stock: Callable[..., Any] = copy(fields.definition, fields.owner, fields.module)
    target = _Target(__name__)
    target.call = functools.partial(wrapper, stock)
    _immortal.extend([function, target])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(target))  # the function's reference to its owner
    definition = _definition_like(fields.definition, "PyObject_Call", _VARARGS_AND_KEYWORDS)
    _memory_of(function)[:] = _FIELDS.pack(
        *fields._replace(definition=definition, owner=id(target), vectorcall=0)
    )
    return stock
