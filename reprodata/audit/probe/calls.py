"""Tell which of the user's calls into a library may be to blame, where no draw or write of their own is."""

from types import FrameType

from reprodata import registry
from reprodata.audit.probe.trace import Trace, is_user, place
from reprodata.patching.callers import module_of, stack

# By name, with the argument that puts results in order, if there is one.
_UNORDERED = {
    "as_completed": None,
    "imap_unordered": None,
    "xmap_readers": "order",
    "multiprocess_reader": "use_pipe",
}
_QUEUES = ("queue", "multiprocessing.queues")
_DECORATED = "new_method"  # what MindSpore's argument checks call a constructor
_STAND_INS = ("reprodata.launch.", *(f"reprodata.frameworks.{name}.run" for name in registry.WITH_TENSORS))
_MAY_DRAW = ("Dataset", "DataLoader", "Sampler")
NAMES = frozenset({*_UNORDERED, "wait", "get", "put", "get_worker_info", "__init__", _DECORATED})


def log_call(trace: Trace, frame: FrameType) -> None:
    """`frame` is that of a library's function with one of the `NAMES`, which has just been entered."""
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
        if frame.f_locals.get("in_order") is False:  # PyTorch's DataLoader
            trace.log("unordered", where)
        if made.startswith("Random") or made.endswith(_MAY_DRAW):
            trace.log("made", where, state=made)
