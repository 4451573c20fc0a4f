"""Act as `python train.py`, with the instruments installed and a `launch` session that watches the loaders."""

import importlib
import io
import os
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from attrs import evolve

from reprodata import registry
from reprodata.audit.messages import Failure, Preload, Script
from reprodata.audit.probe import sets, target
from reprodata.audit.probe.process import TrialProcess
from reprodata.audit.probe.trace import caller, is_user, target_files
from reprodata.audit.script.probe import outputs
from reprodata.audit.script.probe.loops import Loops
from reprodata.launch import command, frames, session
from reprodata.launch.loader import Loader
from reprodata.launch.options import VARIABLE, Options
from reprodata.patching.functions import precede_everywhere
from reprodata.reading.reader import Reader

_loops: Loops | None = None


class _LoopObserver:
    """Passes the session's loops to `Loops`. In a Python that the script starts, it does nothing."""

    def __init__(self, _: session.Session) -> None:
        pass

    def loop(self, loader: Loader, batches: Iterable[Any]) -> Iterable[Any]:
        return batches if _loops is None else _loops.watch(loader.origin, batches)

    def saved(self, checkpoint: Path) -> None:
        """Do nothing. It is too late to stop before the checkpoint, so `outputs` does that."""

    loaded = saved


def run_script(process: TrialProcess, script: Script) -> NoReturn:
    """Run the script until it has shown enough, or ends."""
    global _loops
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A trial exits without flushing.
            stream.reconfigure(write_through=True, line_buffering=True)
    target_files.extend(script.installed)
    is_user.cache_clear()
    loops = _loops = Loops(process, script)
    for name in registry.imported(registry.WITH_TENSORS):
        registry.load(name, "audit").install(loops)
    _watch_readers(loops)
    _start_session(process, script)
    outputs.install(loops)
    process.enter("on its way to the first batch")
    try:
        _execute(script)
    except SystemExit as leaving:
        if leaving.code:
            print(leaving.code if isinstance(leaving.code, str) else "", file=sys.stderr)
            status = leaving.code if isinstance(leaving.code, int) else 1
            process.finish(Failure(f"the script exited with status {status}."))
    except BaseException as error:
        _print_error(error)
        raise
    loops.stop("at the script's end")


def _print_error(error: BaseException) -> None:
    """Print the traceback as Python would have: from the script's own first frame on."""
    frames = error.__traceback__
    while frames is not None and not is_user(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _watch_readers(loops: Loops) -> None:
    """Follow the loops over a Reader that the script uses directly, which a session does not intercept."""
    stock = Reader.__iter__
    first_loops: WeakKeyDictionary[Reader, frames.Origin] = WeakKeyDictionary()

    def iterate(reader: Reader) -> Iterator[Any]:
        if caller() is None:
            return stock(reader)
        return iter(loops.watch(first_loops.setdefault(reader, frames.origin()), stock(reader)))

    Reader.__iter__ = Reader.__call__ = iterate  # type: ignore[method-assign, assignment]


def _start_session(process: TrialProcess, script: Script) -> None:
    """Start the session, unless the script does so itself by calling `activate`, as it would under `python`."""
    protect = process.spec.conditions.protect
    observer = f"{__name__}:{_LoopObserver.__name__}"
    options = Options(protect=protect or script.activates, observer=observer, first_pid=os.getpid())
    os.environ.update(command.environment(options) if protect else {VARIABLE: options.encoded()})
    if protect or not script.activates:
        session.start(options)
    if not options.protect:
        again = Preload(process.spec.preload, evolve(script, activates=True))
        # That module reads the variable as it loads, so it is imported only now.
        activate = importlib.import_module("reprodata.launch.public").activate
        precede_everywhere(activate, lambda: process.finish(again))


def _execute(script: Script) -> None:
    sys.argv[:] = [script.name, *script.arguments]
    if script.module:
        target.own_package(script.name)
        runpy.run_module(script.name, run_name="__main__", alter_sys=True)
        return
    path = os.path.abspath(script.name)
    target_files.append(path)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=path, __loader__=SourceFileLoader("__main__", path), __cached__=None)
    exec(sets.compiled(path), vars(main))
