"""`reprodata show`: look a step or a sample up in a recording, or make a recorded batch again."""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np

from reprodata.atomic import atomic_write
from reprodata.errors import UsageError
from reprodata.launch import command as commands
from reprodata.launch.options import Options
from reprodata.launch.private_view import PrivateView
from reprodata.launch.recording import checking, rebuilding
from reprodata.record import lookup, sheet
from reprodata.record.keys import Header, Line
from reprodata.record.lookup import printable
from reprodata.record.recording import RecordedStep, Recording, entry_of
from reprodata.record.values import summary

_SHOWN_OUTPUT = 2000


class _Show(click.Command):
    """Options may follow the recording, and all that follows the script is its own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with_value = {
            name
            for each in self.params
            if isinstance(each, click.Option) and not each.is_flag
            for name in each.opts
        }
        plain = [
            n
            for n, each in enumerate(args)
            if not each.startswith("-") and (not n or args[n - 1] not in with_value)
        ]
        return super().parse_args(
            ctx,
            [*args[: plain[1]], "--", *args[plain[1] :]]
            if len(plain) > 1 and "--" not in args[: plain[1]]
            else args,
        )


@click.command("show", cls=_Show)
@click.argument("path", metavar="RECORDING", type=click.Path(path_type=Path))
@click.option("--step", type=int, metavar="N", help="A loader's batch, counted from 0 over the whole run.")
@click.option("--sample", metavar="KEY", help="List the steps that had the sample with this key or file.")
@click.option("--loader", metavar="NAME", help="The default is the loader with the most batches.")
@click.option(
    "--out", type=click.Path(path_type=Path), help="Make the batch again, into a new .png or .npz file."
)
@click.option(
    "--in-place", is_flag=True, help="Run the script on the real files, where no private view can be had."
)
@click.option("-m", "module", is_flag=True, help="SCRIPT is a module, as in `python -m`.")
@click.argument("script", metavar="[SCRIPT ...]", nargs=-1, type=click.UNPROCESSED)
def command(
    path: Path,
    step: int | None,
    sample: str | None,
    loader: str | None,
    out: Path | None,
    in_place: bool,
    module: bool,
    script: tuple[str, ...],
) -> None:
    """Show a recorded step, or the steps that had a sample.

    With --out and the script that was recorded, run its set-up, go straight to the step and write that batch.
    """
    if (step is None) == (sample is None):
        raise UsageError("Pass either --step N or --sample KEY.")
    if bool(script) != (out is not None) or (script and step is None):
        raise UsageError(
            "To make a batch again, pass --step N, --out FILE.png or FILE.npz, and then the script."
        )
    if out is not None:
        _check_output(out)
    recording = checking.of_run(path, "Making a batch again") if script else Recording(path)
    if step is None:
        _list_steps(recording, loader, str(sample))
        return
    found = lookup.find_step(recording, loader, step)
    click.echo("\n".join(_described(found)))
    if out is not None:
        line = commands.of(script[0], script[1:], module=module)
        _write(_rebuilt(recording, found, line, in_place=in_place), found, out)


def _check_output(out: Path) -> None:
    if out.suffix.lower() not in (".png", ".npz"):
        raise UsageError(f"--out takes a .png or a .npz file, not {out}.")
    if os.path.lexists(out):
        raise UsageError(f"{out} exists. Remove it, or name another file.")
    if not out.parent.is_dir() or not os.access(out.parent, os.W_OK):
        raise UsageError(f"Cannot write {out}. Name a file in a folder that exists.")


def _heading(step: RecordedStep) -> str:
    return f"Step {step.step}{step.loader and f' of {printable(step.loader)}'}: epoch {step.epoch}, batch {step.batch}"


def _list_steps(recording: Recording, loader: str | None, sample: str) -> None:
    step = None
    for step in lookup.with_sample(recording, loader, sample):
        click.echo(_heading(step))
    if step is None:
        click.echo(f"No step had the sample {printable(sample)}.")
        click.get_current_context().exit(1)


def _described(step: RecordedStep) -> list[str]:
    lines = [_heading(step)]
    if step.files is not None:
        lines += ["Samples:", *(f"  {title}" for title in _titles(step, 0))]
    else:
        lines.append(f"Samples: {'not recorded' if step.samples is None else ', '.join(_titles(step, 0))}")
    for heading, entries in (("Fields:", step.data), ("Notes:", step.notes)):
        lines += [heading] if entries else []
        for name, each in entries.items():
            if (entry := entry_of(each)) is not None:
                value = (
                    entry.digest
                    if entry.values is None or entry.values.size > 1
                    else printable(str(entry.values))
                )
                lines.append(
                    f"  {printable(name) or '(the batch)'}  {summary(entry.dtype, entry.shape)}  {value}"
                )
    return lines


def _titles(step: RecordedStep, count: int, *, short: bool = False) -> list[str]:
    """Each sample's key and file. If those are not known, the numbers of `count` rows."""
    keys = (
        [printable(key) for key in step.samples] if step.samples else [f"row {row}" for row in range(count)]
    )
    files = [os.path.basename(each) if short else each for each in step.files or ()]
    return [f"{key}  {printable(file)}" for key, file in zip(keys, files, strict=False)] or keys


def _rebuilt(
    recording: Recording, step: RecordedStep, line: Sequence[str], *, in_place: bool
) -> dict[str, Any]:
    """Run the script up to the step, and return the batch's fields."""
    loops, header = recording.loops().get(step.loader, []), recording.header
    if (loop := checking.loop_at(loops, step.step or 0)) is None:
        raise UsageError(
            f"{recording.path} lacks the line that began this step's loop. Record the run again."
        )
    earlier = sorted({each[Line.EPOCH] for each in loops if each[Line.EPOCH] < loop[Line.EPOCH]})
    with tempfile.TemporaryDirectory(prefix="reprodata-show-") as results:
        if not in_place:
            view = PrivateView.for_command(line[1:], results)
            if (reason := view.refusal()) is not None:
                raise UsageError(
                    f"This system allows no private view of the files ({reason}), so what the script writes as it sets "
                    "up would be real. Give it an output folder that you can lose, and pass --in-place."
                )
            line = view.command(line)
        rebuilding.Request(list(step), loop, earlier).write(Path(results))
        options = Options(
            header[Header.SEED],
            logical_workers=header.get(Header.LOGICAL_WORKERS),
            observer=f"{rebuilding.__name__}:Rebuilder",
            results=results,
        )
        # A file, since a process that the script leaves behind would keep a pipe open.
        with Path(results, "output").open("w+", errors="replace") as output:
            subprocess.run(
                line,
                env=commands.environment(options),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            if (problem := Path(results, rebuilding.PROBLEM)).exists():
                raise UsageError(
                    f"The script now gives other data there, so nothing was written. {problem.read_text('utf-8')}"
                )
            if not (batch := Path(results, rebuilding.BATCH)).exists():
                output.seek(0)
                sys.stderr.write(output.read()[-_SHOWN_OUTPUT:])
                raise UsageError(
                    f"The script ended before it read {step.loader}. Give it the arguments that it had."
                )
        with np.load(batch) as arrays:
            names, *values = (arrays[f"arr_{number}"] for number in range(len(arrays)))
        return dict(zip(names.tolist(), values, strict=True))


def _write(fields: Mapping[str, Any], step: RecordedStep, out: Path) -> None:
    columns = sheet.by_sample(fields, len(step.samples or ()) or None)
    count = max(map(len, columns.values()), default=0)
    for name, array in fields.items():
        if sheet.faults(array) and not any(name.startswith(each) for each in columns):
            click.echo(f"`{printable(name)}` has {sheet.faults(array)}.")
    for name, column in columns.items():
        for title, faults in zip(_titles(step, count), map(sheet.faults, column), strict=False):
            if faults:
                click.echo(
                    f"{f'`{printable(name)}`' if name else 'The batch'} has {faults} in sample {title}"
                )
    with atomic_write(out) as file:
        if out.suffix.lower() == ".png":
            sheet.draw(columns, _titles(step, count, short=True), file)
        else:
            _write_arrays(fields, file)
    cut = (
        f", with its first {sheet.MOST_SAMPLES} samples"
        if count > sheet.MOST_SAMPLES and out.suffix.lower() == ".png"
        else ""
    )
    click.echo(f"The batch has the recorded digest. Wrote {out}{cut}.")


def _write_arrays(fields: Mapping[str, Any], file: BinaryIO) -> None:
    """As np.savez does, which would take a field named `file` for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in fields.items():
            with archive.open(f"{name or 'batch'}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
