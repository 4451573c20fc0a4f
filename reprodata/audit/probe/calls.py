"""Log the user's calls into libraries, which may be to blame when no draw or write of the user's is."""

from types import FrameType

from reprodata import registry
from reprodata.audit.probe.trace import Trace, is_user, place
from reprodata.patching.callers import module_of, stack

# Functions that yield results as they finish, each with the argument that puts them in order, if it has one.
_UNORDERED = {
    "as_completed": None,
    "imap_unordered": None,
    "xmap_readers": "order",
    "multiprocess_reader": "use_pipe",
}
_QUEUES = ("queue", "multiprocessing.queues")
# The name that a constructor has under MindSpore's argument checks.
_DECORATED = "new_method"
_STAND_INS = ("reprodata.launch.", *(f"reprodata.frameworks.{name}.run" for name in registry.WITH_TENSORS))
_MAY_DRAW = ("Dataset", "DataLoader", "Sampler")
NAMES = frozenset({*_UNORDERED, "wait", "get", "put", "get_worker_info", "__init__", _DECORATED})


def log_call(trace: Trace, frame: FrameType) -> None:
    """Log the call that has just entered `frame`, which runs a library function with one of the `NAMES`."""
    name, module = frame.f_code.co_name, module_of(frame)
    # A script's calls go through stand-ins.
    callers = (each for each in stack(frame) if each is not frame)
    above = next((each for each in callers if not module_of(each).startswith(_STAND_INS)), None)
    where = place(above) if above is not None and is_user(above.f_code.co_filename) else None
    if name == "put" and module in _QUEUES:
        trace.log("put", where, state=str(id(frame.f_locals["self"])))
    elif where is None:
        return
    elif name == "get" and module in _QUEUES:
        trace.log("get", where, state=str(id(frame.f_locals["self"])))
    elif name in _UNORDERED:
        if not frame.f_locals.get(_UNORDERED[name] or ""):
            trace.log("unordered", where)
    elif name == "wait":
        if module.startswith(("concurrent.", "multiprocessing.connection")):
            trace.log("unordered", where)
    elif name == "get_worker_info":
        trace.log("parameter", where, state="workers")
    elif name in ("__init__", _DECORATED):
        made = type(frame.f_locals.get("self")).__name__
        # `in_order` is an argument of PyTorch's DataLoader.
        if frame.f_locals.get("in_order") is False:
            trace.log("unordered", where)
        if made.startswith("Random") or made.endswith(_MAY_DRAW):
            trace.log("made", where, state=made)
