"""`reprodata diff`: where two recorded runs part, or whether two checkpoints saw the same data."""

import json
import math
from pathlib import Path
from typing import Any

import click

from reprodata.errors import UsageError
from reprodata.launch.resume import trained_data
from reprodata.launch.resume.trained_data import Total
from reprodata.record import diff
from reprodata.record.keys import DiffKey, Header, Kind
from reprodata.record.lookup import printable
from reprodata.record.recording import NotARecording, Recording

_VERDICTS = {
    Kind.DATA: "The data differs first",
    Kind.VALUE: "The data is equal, and a result differs first",
    Kind.LENGTH: "The runs are equal until one has no more steps",
}


@click.command("diff")
@click.argument("a", type=click.Path(path_type=Path))
@click.argument("b", type=click.Path(path_type=Path))
@click.option("--rtol", type=float, default=0.0, help="Relative tolerance for noted values.")
@click.option("--atol", type=float, default=0.0, help="Absolute tolerance for noted values.")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(a: Path, b: Path, rtol: float, atol: float, style: str) -> None:
    """Tell where two recorded runs part, or whether two checkpoints were trained on the same data."""
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise UsageError("--rtol and --atol must be finite numbers of at least 0.")
    one, other = _opened(a), _opened(b)
    if isinstance(one, Recording) and isinstance(other, Recording):
        report, lines = _of_recordings(one, other, rtol, atol)
    elif isinstance(one, Total) and isinstance(other, Total):
        report, lines = _of_checkpoints(one, other)
    else:
        raise UsageError(f"Only one of {a} and {b} is a recording. Give two recordings, or two checkpoints.")
    click.echo(json.dumps(report) if style == "json" else "\n".join(lines))
    click.get_current_context().exit(1 if report[DiffKey.FIRST] else 0)


def _opened(path: Path) -> Recording | Total:
    try:
        if not path.is_dir():
            return Recording(path)
    except NotARecording:
        pass
    if (saved := trained_data.position_of(path)) is None:
        raise UsageError(
            f"{path} is not a recording, and no checkpoint with a position. Give a file written by rd.Recorder, or "
            "one that was recorded or saved under `reprodata run`."
        )
    return trained_data.of_checkpoint(path, saved)


def _of_checkpoints(one: Total, other: Total) -> tuple[dict[str, Any], list[str]]:
    if one.batches != other.batches:
        kind, detail = Kind.LENGTH, f"A has had {one.batches} batches, and B {other.batches}"
    elif not (one.is_complete and other.is_complete):
        raise UsageError(
            "These checkpoints cannot be compared: a batch held objects that a position does not digest, or the run "
            "was resumed from an earlier release's position. Compare recordings of the runs."
        )
    elif one.digest != other.digest:
        kind, detail = Kind.DATA, f"both have had {one.batches} batches, but not the same ones"
    else:
        return {DiffKey.FIRST: None}, [
            f"The checkpoints were trained on the same data: {one.batches} batches."
        ]
    lines = [
        f"The checkpoints were trained on other data: {detail}.",
        "Record both runs to see where they part.",
    ]
    return {DiffKey.FIRST: {DiffKey.KIND: kind, DiffKey.DETAIL: detail}}, lines


def _of_recordings(
    one: Recording, other: Recording, rtol: float, atol: float
) -> tuple[dict[str, Any], list[str]]:
    result, headers = diff.compare(one, other, rtol, atol), diff.header_differences(one, other)
    unread = sorted(result.not_compared)
    optional = {DiffKey.HEADER: headers, DiffKey.NOT_COMPARED: unread}
    report = {DiffKey.FIRST: result.first and result.first.to_json()} | {
        key: each for key, each in optional.items() if each
    }
    lines = [
        f"The headers differ: {key} is {left} against {right}." for key, (left, right) in headers.items()
    ]
    lines += [f"`{printable(name)}` was not compared: its contents cannot be read." for name in unread]
    agreed = f"{'In all else, the' if unread else 'The'} runs agree on all {result.steps} steps"
    is_resumed = any(each.header.get(Header.RESUMED) for each in (one, other))
    return report, lines + (
        _explain(result.first) if result.first else [f"{agreed}{' that both made' * is_resumed}."]
    )


def _explain(first: diff.First) -> list[str]:
    subject = "" if first.field is None else f"`{printable(first.field)}` " if first.field else "the batch "
    lines = [f"{_VERDICTS[first.kind]}, {first.at.place}: {subject}{first.detail}."]
    if first.samples is not None:
        lines.append(
            f"The batches have {'the same' if first.samples[0] == first.samples[1] else 'other'} samples."
        )
    if first.shift:
        when = "later" if first.shift > 0 else "earlier"
        lines.append(
            f"From there the batches are shifted: B has them {abs(first.shift)} step(s) {when} than A."
        )
    if first.reordered:
        lines.append("That epoch has the same batches in another order.")
    if first.kind == Kind.DATA:
        lines.append("Run `reprodata audit` on the loader to find the cause.")
    elif first.kind == Kind.VALUE:
        lines.append("The loader is not to blame. Look at the model's seeds, thread settings and versions.")
    return lines
