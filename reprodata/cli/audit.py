"""`reprodata audit`: run a script or a loader under changing conditions and name the cause."""

import contextlib
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from reprodata.audit import engine
from reprodata.audit.isolation import Isolation
from reprodata.audit.report import Finding, Report, ScriptReport
from reprodata.audit.script import engine as scripts
from reprodata.errors import UsageError

_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow"}
# How long an audit stays silent where there is no terminal.
_SILENT_SECONDS = 5.0
_AREAS = {"data": "the data", "weights": "the initial weights", "computation": "the computation"}


def _is_factory(target: str) -> bool:
    return ":" in target and not os.path.exists(target) and not target.endswith(".py")


class _Audit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Leave the options after a script to the script. Those after a factory's name are ours."""
        ctx.allow_interspersed_args = False
        parsed: dict[str, Any] = self.make_parser(ctx).parse_args(list(args))[0]
        target = parsed.get("target")
        ctx.allow_interspersed_args = isinstance(target, str) and _is_factory(target)
        return super().parse_args(ctx, args)


@click.command("audit", cls=_Audit)
@click.option(
    "--batches",
    type=int,
    help=f"Batches to read of each epoch.  [default: {scripts.BATCHES}, or {engine.BATCHES} for a loader]",
)
@click.option("--epochs", default=engine.EPOCHS, show_default=True, help="Epochs to read in each run.")
@click.option(
    "--timeout",
    type=float,
    help=f"Seconds that one run may take.  [default: {scripts.TIMEOUT:g}, or {engine.TIMEOUT:g} for a loader]",
)
@click.option(
    "--writable",
    multiple=True,
    type=click.Path(),
    help="A further path that the target writes to. Those writes are thrown away too.",
)
@click.option(
    "--in-place", is_flag=True, help="Run on the real files, so that what the target writes is real."
)
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("-m", "module", is_flag=True, help="TARGET is a module, as in `python -m`.")
@click.argument("target")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    target: str,
    arguments: tuple[str, ...],
    module: bool,
    batches: int | None,
    epochs: int,
    timeout: float | None,
    writable: tuple[str, ...],
    in_place: bool,
    style: str,
) -> None:
    """Say why two runs of a training script or a loader differ, and on which line.

    TARGET is a script, and all that follows it is its own. It is run many times, for a few steps each.

    Or it is file.py:name or module:name: a loader, or a function or class that builds one. Its parameters
    `seed`, `workers`, `rank` and `world_size`, if it has them, are varied.
    """
    is_script = module or not _is_factory(target)
    defaults = scripts if is_script else engine
    bounds = (
        defaults.BATCHES if batches is None else batches,
        epochs,
        defaults.TIMEOUT if timeout is None else timeout,
    )
    engine.check_bounds(*bounds)
    if is_script:
        scripts.validate(target, module)
    elif arguments:
        raise UsageError(f"{target} takes no arguments, and got {arguments[0]!r}. Only a script does.")
    isolation = _confirm_isolation(Isolation((target, *arguments, *writable), in_place), target, is_script)
    # Besides the checks there are the first runs, and for a script, the trial of `reprodata run`.
    stages = len(defaults.CHECKS) + (2 if is_script else 1)
    with _unwinding_on_signals(), _progress(stages) as starting:
        report: Report = (
            scripts.audit(target, arguments, module, *bounds, isolation, starting)
            if is_script
            else engine.audit(target, *bounds, isolation, starting)
        )
    if style == "json":
        click.echo(json.dumps(report.to_dict(), indent=2))
    else:
        _show(report, Console(force_terminal=sys.stdout.isatty(), soft_wrap=True, highlight=False))
    click.get_current_context().exit(0 if report.stable else 1)


def _confirm_isolation(isolation: Isolation, target: str, is_script: bool) -> Isolation:
    """Say what will become of the target's writes, and return the isolation to use.

    Where the system refuses a private view, a script runs in place only after a yes.
    """
    reason = isolation.refusal()
    refused = f"This system allows no private view of the files ({reason}). " if reason else ""
    if not is_script:
        if reason:
            click.echo(
                f"{refused}The audit builds {target} many times, and what it writes is real.", err=True
            )
        return Isolation(in_place=True) if reason else isolation
    if reason or isolation.in_place:
        effects = (
            "Each run stops at its first checkpoint. What it writes, removes or sends until then is real."
        )
    else:
        effects = "What it writes to files is thrown away. What it sends over the network is real."
    click.echo(f"{refused}The audit runs {target} some 20 to 40 times, a few steps each. {effects}", err=True)
    if not reason:
        return isolation
    if not (sys.stdin and sys.stdin.isatty() and click.confirm("Run it on the real files?", err=True)):
        raise UsageError(
            "Nothing was run. Give the script an output folder that you can lose, and pass --in-place."
        )
    return Isolation(in_place=True)


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn SIGTERM and a hang-up into an exit, which ends the trials and removes the audit's temporary files."""
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            # Under nohup, a hang-up stays ignored.
            if (before := signal.getsignal(number)) == signal.SIG_DFL:
                stack.callback(signal.signal, number, before)
                signal.signal(number, lambda received, frame: sys.exit(128 + received))
        yield


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[str], None]]:
    """Show each check as it starts: in a bar on a terminal, and else as a line, once the audit proves slow."""
    if sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("first runs", total=total)
            yield lambda name: bar.update(task, advance=1, description=name)
        return
    stages = ["first runs"]
    timer = threading.Timer(_SILENT_SECONDS, lambda: click.echo(f"Auditing: {stages[-1]}", err=True))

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
    not_run = f" {skipped} of {len(report.checks)} checks were not run." if skipped else ""
    console.print(Text(f"\n{verdict}.{not_run}"))
    if isinstance(report, ScriptReport):
        for line in _closing_lines(report):
            console.print(Text(line))


def _closing_lines(report: ScriptReport) -> Iterator[str]:
    yield f"The script ran {report.runs} times, and stopped {report.stopped}."
    if report.stable:
        return
    passed = {check.name for check in report.checks if check.status == "passed"} | {"data"}
    sound = [label for area, label in _AREAS.items() if area in passed and area not in report.differs_in]
    faulty = " and ".join(_AREAS[area] for area in report.differs_in)
    yield f"It is {faulty}" + (f", not {' or '.join(sound)}." if sound else ".")
    verdict = {True: "cures it", False: "does not cure it", None: "may or may not cure it"}[report.cure.cured]
    yield f"`reprodata run` {verdict}. {report.cure.detail}"
    yield from (f"  Not covered: {gap}" for gap in report.cure.not_covered)


def _lines(finding: Finding) -> list[tuple[str, str]]:
    """Return a finding's details as pairs of a label and a text."""
    place = f"epoch {finding.epoch}, step {finding.step}"
    place += f", field {finding.field}" if finding.field else ""
    place += f", element {list(finding.element)}" if finding.element else ""
    place += f": {' against '.join(finding.values)}" if finding.values else ""
    where = [("where", f"{finding.where} on {finding.thread}")] if finding.where else []
    return [("first", place), *where, ("fix", finding.fix)]
