"""Python imports this as it starts, since `reprodata run` has put its folder on PYTHONPATH.

Any Python that the program starts may come here, so this file asks nothing of the version or of what is installed.
"""

import importlib
import os
import sys


def _start() -> None:
    try:
        from reprodata.launch import session
    except (ImportError, SyntaxError):
        sys.stderr.write("reprodata: " + sys.executable + " is not covered. Install reprodata for it.\n")
        if '"strict": true' in os.environ["REPRODATA_RUN"]:
            os._exit(1)
    else:
        session.start_inherited()


def _make_way() -> None:
    """Leave the search path, and run the sitecustomize that this one hides."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    try:
        _make_way()
    finally:
        if os.environ.get("REPRODATA_RUN"):
            _start()
