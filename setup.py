"""Build the optional C extension. All else is in pyproject.toml."""

import sys

from setuptools import Extension, setup

# The buffer protocol has been in the stable ABI since Python 3.11.
is_stable = sys.version_info >= (3, 11)
setup(
    ext_modules=[
        Extension(
            "reprodata.scope.inner_loop.native",
            ["reprodata/scope/inner_loop/native.c"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if is_stable else [],
            py_limited_api=is_stable,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if is_stable else {},
)
