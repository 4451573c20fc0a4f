"""The output formats."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from reprodata.scan import keys
from reprodata.scan.engine import Finding, Result
from reprodata.scan.rules import RULES


def printable(text: str) -> str:
    """Escape line breaks and terminal controls, which a file's name or content may hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 file` or `2 files`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _text(result: Result) -> str:
    lines = []
    for f in result.findings:
        cell = f"cell {f.cell}:" if f.cell else ""
        lines.append(printable(f"{f.path}:{cell}{f.line}:{f.column} {f.rule.code} {f.message}"))
    counts = Counter(finding.rule.code for finding in result.findings)
    if counts:
        lines += ["", *(f"{counts[code]:5}  {code} {RULES[code].name}" for code in sorted(counts)), ""]
    summary = f"{counted(len(result.findings), 'finding')} in {counted(len(result.scanned), 'file')}"
    if result.skipped:
        summary += f", {len(result.skipped)} skipped"
    advice = " For the cause and the fix, run `reprodata scan --explain CODE`." if counts else ""
    return "\n".join([*lines, f"{summary}.{advice}"])


def _json(result: Result) -> str:
    findings = []
    for f in result.findings:
        place = (f.path.as_posix(), f.cell, f.line, f.column)
        rule = (f.rule.code, f.rule.name, f.rule.severity)
        findings.append(keys.record(keys.REPORT_FINDING, *place, *rule, f.message))
    skipped = [keys.record(keys.REPORT_SKIPPED, path.as_posix(), reason) for path, reason in result.skipped]
    return json.dumps(keys.record(keys.REPORT, findings, skipped), indent=2)


def _with_cell(finding: Finding) -> str:
    """Return the message, led by the position in the cell. Code hosts count a notebook's lines in its JSON."""
    return f"cell {finding.cell}, line {finding.line}: {finding.message}" if finding.cell else finding.message


def _sarif_location(path: Path, **more: object) -> list[dict[str, object]]:
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
    return [{"physicalLocation": {"artifactLocation": {"uri": uri}, **more}}]


def _sarif(result: Result) -> str:
    rules = [
        {
            "id": rule.code,
            "name": rule.name,
            "shortDescription": {"text": rule.name.replace("-", " ")},
            "fullDescription": {"text": rule.why.replace("\n", " ")},
            "help": {"text": rule.fix.replace("\n", " "), "markdown": rule.explain()},
            "defaultConfiguration": {"level": rule.severity},
        }
        for rule in RULES.values()
    ]
    results = [
        {
            "ruleId": f.rule.code,
            "level": f.rule.severity,
            "message": {"text": _with_cell(f)},
            "locations": _sarif_location(
                f.path, region={"startLine": 1} if f.cell else {"startLine": f.line, "startColumn": f.column}
            ),
        }
        for f in result.findings
    ]
    skipped = [
        {"level": keys.SKIPPED_LEVEL, "message": {"text": reason}, "locations": _sarif_location(path)}
        for path, reason in result.skipped
    ]
    run = {
        "tool": {"driver": {"name": keys.TOOL, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": skipped}],
        "results": results,
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _annotation(level: str, message: str, **properties: object) -> str:
    def escape(value: object, special: str) -> str:
        return printable("".join(f"%{ord(c):02X}" if c in special else c for c in str(value)))

    listed = ",".join(key + "=" + escape(value, "%\r\n:,") for key, value in properties.items())
    return f"::{level} {listed}::" + escape(message, "%\r\n")


def _github(result: Result) -> str:
    lines = []
    for f in result.findings:
        place = {} if f.cell else {"line": f.line, "col": f.column}
        title = f"{f.rule.code} {f.rule.name}"
        lines.append(
            _annotation(f.rule.severity, _with_cell(f), file=f.path.as_posix(), **place, title=title)
        )
    for path, reason in result.skipped:
        lines.append(_annotation(keys.SKIPPED_LEVEL, reason, file=path.as_posix(), title=keys.SKIPPED_TITLE))
    return "\n".join(lines)


FORMATS: dict[str, Callable[[Result], str]] = {
    "text": _text,
    "json": _json,
    "sarif": _sarif,
    "github": _github,
}
