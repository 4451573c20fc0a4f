"""`reprodata audit`: run a loader under changing conditions and name the cause."""

import contextlib
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator

import click
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from reprodata.audit import engine
from reprodata.audit.report import Finding, Report

_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}
_PATIENCE = 5.0  # seconds for which an audit stays silent where there is no terminal


@click.command("audit")
@click.argument("target")
@click.option("--batches", default=engine.BATCHES, show_default=True, help="Batches to read of each epoch.")
@click.option("--epochs", default=engine.EPOCHS, show_default=True, help="Epochs to read in each run.")
@click.option("--timeout", default=engine.TIMEOUT, show_default=True, help="Seconds that one run may take.")
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(target: str, batches: int, epochs: int, timeout: float, style: str) -> None:
    """Say whether a loader is reproducible, where it first differs, and why.

    TARGET is file.py:name or module:name: a loader, or a function or class that builds one. Its parameters
    `seed`, `workers`, `rank` and `world_size`, if it has them, are varied.
    """
    # Unwinding ends the subprocesses and removes their files.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with _progress() as starting:
            report = engine.audit(target, batches, epochs, timeout, starting)
    finally:
        signal.signal(signal.SIGTERM, before)
    if style == "json":
        click.echo(json.dumps(report.to_dict(), indent=2))
    else:
        _show(report, Console(force_terminal=sys.stdout.isatty(), soft_wrap=True, highlight=False))
    click.get_current_context().exit(0 if report.stable else 1)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """Shows each check as it starts: as a bar on a terminal, and else as a line, once the audit proves slow."""
    if sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("first runs", total=len(engine.CHECKS) + 1)
            yield lambda name: bar.update(task, advance=1, description=name)
        return
    stages = ["first runs"]
    timer = threading.Timer(_PATIENCE, lambda: click.echo(f"Auditing: {stages[-1]}", err=True))

    def starting(name: str) -> None:
        stages.append(name)
        if timer.finished.is_set():
            click.echo(f"Auditing: {name}", err=True)

    timer.start()
    try:
        yield starting
    finally:
        timer.cancel()


def _show(report: Report, console: Console) -> None:
    for check in report.checks:
        console.print(
            Text.assemble((f"{check.status:8}", _STYLES[check.status]), f"{check.name:18}{check.detail}")
        )
    for finding in report.findings:
        if finding.symptom_of:
            console.print(Text.assemble((f"  {'also':7}", "bold"), f"{finding.cause}: {finding.detail}"))
            continue
        console.print(Text.assemble("\n", (finding.cause, "bold red"), f": {finding.detail}"))
        for label, text in _lines(finding):
            console.print(Text.assemble((f"  {label:7}", "bold"), text))
    skipped = sum(check.status == "skipped" for check in report.checks)
    verdict = (
        "Stable"
        if report.stable
        else f"Not stable: {', '.join(found.cause for found in report.findings if not found.symptom_of)}"
    )
    console.print(
        Text(f"\n{verdict}." + f" {skipped} of {len(report.checks)} checks were not run." * bool(skipped))
    )


def _lines(finding: Finding) -> list[tuple[str, str]]:
    place = f"epoch {finding.epoch}, step {finding.step}"
    place += f", field {finding.field}" if finding.field else ""
    place += f", element {list(finding.element)}" if finding.element else ""
    place += f": {' against '.join(finding.values)}" if finding.values else ""
    where = [("where", f"{finding.where} on {finding.thread}")] if finding.where else []
    return [("first", place), *where, ("fix", finding.fix)]
