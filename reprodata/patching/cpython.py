"""Change a class that is written in C. This file does not need numpy."""

import ctypes
import gc
import platform

from reprodata.errors import ReprodataError


def set_on_class(cls: type, name: str, value: object) -> None:
    """Do `setattr` on a class that is written in C. Unlike with a subclass, its instances keep their type."""
    namespaces = gc.get_referents(vars(cls))
    if namespaces != [dict(vars(cls))]:
        raise ReprodataError(
            f"reprodata does not know the memory layout of classes in {platform.python_implementation()} "
            f"{platform.python_version()}, and has not written to it. Upgrade reprodata, or use CPython 3.10 to 3.14."
        )
    namespaces[0][name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
