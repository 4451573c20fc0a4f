"""`reprodata run`: become `python train.py`, under the guarantee."""

import os
import signal
import sys
from pathlib import Path

import click

from reprodata.errors import UsageError, whole
from reprodata.launch import command as commands
from reprodata.launch import program
from reprodata.launch.options import Options
from reprodata.launch.recording import paths
from reprodata.topology import Topology


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:  # click would print four lines
            raise UsageError(f"{error.format_message()} See `reprodata run --help`.") from None


@click.command("run", cls=_Run, context_settings={"allow_interspersed_args": False})
@click.option("--seed", type=int, help="The seed that all data derives from.  [default: 0]")
@click.option(
    "--record", metavar="FILE", help="Record every loader's batches, for `reprodata diff` and `show`."
)
@click.option(
    "--match", metavar="RECORDING", help="Give the data of a recording, and stop at a batch that differs."
)
@click.option(
    "--resume", is_flag=True, help="Go on from the position of the checkpoint that the script loads."
)
@click.option(
    "--resume-at",
    type=click.Choice(["batch", "epoch", "script"]),
    help="Go on with the first batch not trained on, with the next epoch, or let the script skip by itself.",
)
@click.option(
    "--auto-resume",
    is_flag=True,
    help="Resume if this command line saved a loaded checkpoint, and else start.",
)
@click.option("--strict", is_flag=True, help="Make anything that is not covered an error.")
@click.option(
    "--logical-workers",
    type=int,
    metavar="N",
    help="Give the data of N workers on any number, for datasets that split themselves or remember.",
)
@click.option("-m", "module", is_flag=True, help="SCRIPT is a module, as in `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    seed: int | None,
    record: str | None,
    match: str | None,
    resume: bool,
    resume_at: str | None,
    auto_resume: bool,
    strict: bool,
    logical_workers: int | None,
    module: bool,
    script: str,
    arguments: tuple[str],
) -> None:
    """Run an unedited training script so that its data can be repeated and resumed.

    SCRIPT is a Python file, or a program that starts Python, such as msrun. All that follows it is its own.
    """
    line = commands.of(script, arguments, module=module)
    if resume and auto_resume:
        raise UsageError("Pass either --resume or --auto-resume.")
    if resume_at and not (resume or auto_resume):
        raise UsageError("--resume-at says where a resume goes on. Pass --resume or --auto-resume with it.")
    resume = resume or auto_resume
    record = None if record is None else paths.checked(record, Topology.from_env(), goes_on=resume)
    options = Options(
        whole("--seed", seed or 0),
        record,
        resume,
        strict,
        first_pid=os.getpid(),
        resume_at=resume_at,
        auto_resume=auto_resume,
    )
    if match is not None:
        options = _matching(options, Path(match).absolute(), seed)
    if logical_workers is not None:
        options = options._replace(logical_workers=whole("--logical-workers", logical_workers, 1))
    # Python ignores this signal, and a shell script would inherit that.
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        if line[0] != sys.executable or os.name == "nt":
            sys.exit(program.run(line, options))
        # Replacing this process leaves signals, streams and the exit status to the script.
        os.execve(line[0], line, commands.environment(options))
    except OSError as error:
        raise UsageError(f"Cannot run {line[0]}: {error.strerror}.") from None


def _matching(options: Options, path: Path, seed: int | None) -> Options:
    """Return `options` with the recording's seed and logical workers."""
    from reprodata.launch.recording.checking import of_run
    from reprodata.record.keys import Header

    header = of_run(paths.any_of(path), "--match").header
    if seed not in (None, header[Header.SEED]):
        raise UsageError(f"{path} was recorded with seed {header[Header.SEED]}. Leave out --seed.")
    return options._replace(
        match=str(path), seed=header[Header.SEED], logical_workers=header.get(Header.LOGICAL_WORKERS)
    )
