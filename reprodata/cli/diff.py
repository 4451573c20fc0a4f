"""`reprodata diff`: where two recorded runs part."""

import json
import math
from pathlib import Path

import click

from reprodata.errors import UsageError
from reprodata.record import diff
from reprodata.record.keys import Kind, Report
from reprodata.record.recording import read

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
    """Tell where two runs recorded by rd.Recorder part, and whether the data is to blame."""
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise UsageError("--rtol and --atol must be finite numbers of at least 0.")
    one, other = read(a), read(b)
    first, headers = diff.first(one, other, rtol, atol), diff.header_differences(one, other)
    if style == "json":
        click.echo(
            json.dumps(
                {Report.FIRST: first and first.to_json(), **({Report.HEADER: headers} if headers else {})}
            )
        )
    else:
        for key, (left, right) in headers.items():
            click.echo(f"The headers differ: {key} is {left} against {right}.")
        steps = sum(step.epoch is not None for step in one.steps)
        click.echo("\n".join(_explain(first)) if first else f"The runs agree on all {steps} steps.")
    click.get_current_context().exit(1 if first else 0)


def _explain(first: diff.First) -> list[str]:
    place = "before the first batch" if first.epoch is None else f"at epoch {first.epoch}, step {first.step}"
    subject = "" if first.field is None else f"`{first.field}` " if first.field else "the batch "
    lines = [f"{_VERDICTS[first.kind]}, {place}: {subject}{first.detail}."]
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
