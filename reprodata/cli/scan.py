"""`reprodata scan`: find seeding hazards in source code."""

import sys
from pathlib import Path

import click
from click.core import ParameterSource

from reprodata.errors import UsageError
from reprodata.scan import baseline as baselines
from reprodata.scan import engine, report, rules


@click.command("scan")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path, readable=False), metavar="[PATH]...")
@click.option("--format", "style", type=click.Choice(list(report.FORMATS)), default="text", show_default=True)
@click.option("--select", multiple=True, metavar="RULES", help="Run only these rules, such as RD101,RD4.")
@click.option("--ignore", multiple=True, metavar="RULES", help="Do not run these rules.")
@click.option(
    "--baseline",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Report only the findings that are not in this file.",
)
@click.option("--write-baseline", is_flag=True, help="Record the present findings in the baseline file.")
@click.option("--explain", metavar="CODE", help="Print a rule's cause and fix, or every rule's with `all`.")
@click.pass_context
def command(
    context: click.Context,
    paths: tuple[Path, ...],
    style: str,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    baseline: Path | None,
    write_baseline: bool,
    explain: str | None,
) -> None:
    """Find seeding hazards in Python files and notebooks, without running them.

    PATH is a file or a folder, by default the current one. Exits 0 when clean, 1 on findings or on a
    file that could not be read, and 2 when the scan could not run.
    """
    given = {name for name in context.params if context.get_parameter_source(name) != ParameterSource.DEFAULT}
    if explain is not None:
        if paths or given - {"explain", "paths"}:
            raise UsageError("--explain takes no paths and no other options. Run it by itself.")
        click.echo(_explanation(explain), nl=False)
        return
    if write_baseline and "style" in given:
        raise UsageError("--write-baseline prints no findings. Leave out --format.")

    selected = rules.codes(select, "--select") if select else None
    result = engine.scan(paths or [Path()], selected, rules.codes(ignore, "--ignore"))
    for line in (*result.notes, *(f"{path}: skipped: {reason}" for path, reason in result.skipped)):
        _print(report.printable(line), err=True)

    files = {path: file for path, own in result.scanned.items() if (file := baseline or own.baseline)}
    if write_baseline:
        _write(result, files, baseline)
    else:
        found = len(result.findings)
        result.findings = baselines.new_findings(result, files)
        if known := found - len(result.findings):
            _print(f"Not shown: {report.counted(known, 'finding')} in the baseline.", err=True)
        if output := report.FORMATS[style](result):
            _print(output)
    context.exit(1 if result.skipped or (result.findings and not write_baseline) else 0)


def _explanation(label: str) -> str:
    if label.lower() == "all":
        return rules.manual()
    return "\n".join(rules.RULES[code].explain() for code in sorted(rules.codes([label], "--explain")))


def _write(result: engine.Result, files: dict[Path, Path], named: Path | None) -> None:
    """Write the findings to the `named` baseline, or else to the one that each scanned file's settings give."""
    if not named and (not files or len(files) < len(result.scanned)):
        raise UsageError("--write-baseline needs a file. Add --baseline FILE, or set it in [tool.reprodata].")
    for file in [named] if named else dict.fromkeys(files.values()):
        _print(f"{file} now holds {report.counted(baselines.write(file, result, files), 'finding')}.")


def _print(text: str, err: bool = False) -> None:
    """Print a line. Characters that the terminal's encoding lacks are escaped, so that they do not end the scan."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)
