"""`reprodata run` from inside a program, and its two steps for checkpoints that it cannot see."""

import os
from pathlib import Path

from reprodata.errors import UsageError, one_of, whole
from reprodata.launch import command, session
from reprodata.launch.options import Options, inherited
from reprodata.launch.recording import observer, paths
from reprodata.topology import Topology

StrPath = str | os.PathLike[str]


def activate(
    seed: int | None = None,
    *,
    record: StrPath | None = None,
    resume: bool = False,
    resume_at: str | None = None,
    strict: bool = False,
    logical_workers: int | None = None,
) -> None:
    """Do from here on what `reprodata run` does. Call it before the program draws or makes a loader.

    Calling it again seeds again and names loaders from the start, as a notebook's cell needs. It cannot pin the hash
    seed of a running Python, so start that with PYTHONHASHSEED=0.

    Args:
        seed: An integer from 0. The default is that of an enclosing `reprodata run`, or else 0.
        record: A file for the digests of all batches, for `reprodata diff`. A second call starts it over.
        resume: Whether loading a checkpoint also restores the position that was saved beside it.
        resume_at: "batch", "epoch" or "script", as for `reprodata run --resume-at`.
        strict: Whether anything that is not covered is an error.
        logical_workers: How many workers each loader's data is that of, whatever number the program asks for.

    Raises:
        UsageError: If `seed` is no such integer, `record` exists, or `strict` finds the hash seed unpinned.

    Example:
        >>> rd.activate(seed=2020)  # doctest: +SKIP
        >>> loader = paddle.io.DataLoader(dataset, shuffle=True, num_workers=4)  # doctest: +SKIP
    """
    one_of("resume_at", resume_at, None, "batch", "epoch", "script")
    outer = _OUTER or Options(first_pid=os.getpid())
    if record is not None and not isinstance(record, str | os.PathLike):
        raise UsageError(f"record must be the path of a file, not {record!r}.")
    # A spawned child, or a rank that the program starts, comes here again while the first process is recording.
    if record is not None and os.path.abspath(record) != outer.record:
        is_own = paths.of_rank(Path(record).absolute(), Topology.from_env()) in observer.begun_here
        goes_on = is_own or bool(resume) or outer.resume
        outer = outer._replace(record=paths.checked(record, Topology.from_env(), goes_on=goes_on))
    options = outer._replace(
        seed=outer.seed if seed is None else whole("seed", seed),
        resume=bool(resume) or outer.resume,
        resume_at=resume_at or outer.resume_at,
        strict=bool(strict) or outer.strict,
        logical_workers=outer.logical_workers
        if logical_workers is None
        else whole("logical_workers", logical_workers, 1),
    )
    if options.strict and not _HASH_SEED_WAS_PINNED:
        raise UsageError(_HASH_SEED)
    if options.protect:
        os.environ.update(command.environment(options))
        started = session.start(options)
        if not _HASH_SEED_WAS_PINNED:
            started.gaps[_HASH_SEED] = None


# What this process started with. `activate` changes both for the children.
_OUTER, _HASH_SEED_WAS_PINNED = inherited(), command.hash_seed_is_pinned()
_HASH_SEED = "The order of sets of strings changes from run to run. Start Python with PYTHONHASHSEED=0."


def save_position(checkpoint: StrPath) -> None:
    """Save the loaders' positions and the global generators beside a checkpoint that you have just written.

    `paddle.save` and MindSpore's checkpoints do this by themselves. If the file cannot be written, it warns.

    Args:
        checkpoint: The checkpoint's file or folder.

    Raises:
        UsageError: If the program runs under neither `reprodata run` nor `activate`.

    Example:
        >>> np.savez("epoch3.npz", **weights)  # doctest: +SKIP
        >>> rd.save_position("epoch3.npz")  # doctest: +SKIP
    """
    _session("save_position", checkpoint).saving(checkpoint)()


def load_position(checkpoint: StrPath) -> None:
    """Go back to the position that was saved beside a checkpoint, with or without --resume.

    Loaders that are made later get their positions too.

    Args:
        checkpoint: What `save_position` was given.

    Raises:
        StateError: If the position file is missing or damaged, or is from another checkpoint or seed.
        UsageError: If the program runs under neither `reprodata run` nor `activate`.

    Example:
        >>> weights = np.load("epoch3.npz")  # doctest: +SKIP
        >>> rd.load_position("epoch3.npz")  # doctest: +SKIP
    """
    running, path = _session("load_position", checkpoint), Path(os.path.abspath(checkpoint))
    if running.options.protect:
        running.restorer.load(path)
    for each in running.observers:
        each.loaded(path)


def _session(function: str, checkpoint: object) -> session.Session:
    if not isinstance(checkpoint, str | os.PathLike):
        raise UsageError(f"{function}() needs the checkpoint's path, not {checkpoint!r}.")
    if (running := session.current()) is None:
        raise UsageError(f"{function}() needs `reprodata run`. Use that, or call reprodata.activate() first.")
    return running
