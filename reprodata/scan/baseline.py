"""The baseline file: findings that a project already has, so that only new ones fail.

A finding is known by its file, rule and line of code, never by line number, so it survives edits
around it.
"""

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from reprodata.atomic import atomic_write
from reprodata.errors import UsageError
from reprodata.scan import keys
from reprodata.scan.engine import Finding, Result


class _FindingKey(NamedTuple):
    path: str
    code: str
    text: str


def new_findings(result: Result, baselines: Mapping[Path, Path]) -> list[Finding]:
    """Return the findings that are not in their baseline. `baselines` maps each scanned file to its baseline."""
    known = {file: _read(file) for file in dict.fromkeys(baselines.values())}
    new = []
    for finding in result.findings:
        file = baselines.get(finding.path)
        if file and known[file][key := _key_of(finding, file)] > 0:
            known[file][key] -= 1
        else:
            new.append(finding)
    return new


def write(file: Path, result: Result, baselines: Mapping[Path, Path]) -> int:
    """Write the findings to a baseline, and return how many it holds.

    Entries for files and rules that this scan did not cover are kept.
    """
    covered = {
        _relative(path, file): result.scanned[path].codes for path in baselines if baselines[path] == file
    }
    entries = Counter(_key_of(f, file) for f in result.findings if baselines.get(f.path) == file)
    for old, count in _read(file).items() if file.exists() else ():
        if old.code not in covered.get(old.path, ()) and (file.parent / old.path).exists():
            entries[old] = count
    findings = [keys.record(keys.BASELINE_ENTRY, *entry, count) for entry, count in sorted(entries.items())]
    stored = keys.record(keys.BASELINE, keys.BASELINE_VERSION, findings)
    try:
        with atomic_write(file) as output:
            output.write(json.dumps(stored, indent=2).encode() + b"\n")
    except OSError as error:
        raise UsageError(f"The baseline {file} cannot be written: {error.strerror}.") from error
    return entries.total()


def _relative(path: Path, file: Path) -> str:
    return Path(os.path.relpath(path.parent.resolve() / path.name, file.parent.resolve())).as_posix()


def _key_of(finding: Finding, file: Path) -> _FindingKey:
    return _FindingKey(_relative(finding.path, file), finding.rule.code, finding.text)


def _read(file: Path) -> Counter[_FindingKey]:
    entries: Counter[_FindingKey] = Counter()
    version_field, findings_field = keys.BASELINE
    try:
        stored = json.loads(file.read_bytes())
        version = stored[version_field]
        if type(version) is not int or version < 1:
            raise ValueError(f"its version is {version!r}")
        for entry in stored[findings_field] if version <= keys.BASELINE_VERSION else ():
            *texts, count = (entry[field] for field in keys.BASELINE_ENTRY)
            if not all(isinstance(text, str) for text in texts) or type(count) is not int or count < 1:
                raise ValueError(f"this entry is malformed: {entry!r}")
            entries[_FindingKey(*texts)] += count
    except FileNotFoundError as error:
        raise UsageError(f"The baseline {file} does not exist. Create it with --write-baseline.") from error
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        reason = f"it has no field {error}" if isinstance(error, KeyError) else error
        raise UsageError(
            f"{file} is not a scan baseline ({reason}). Name another file, or delete this one and "
            "create it again with --write-baseline."
        ) from error
    if version > keys.BASELINE_VERSION:
        raise UsageError(
            f"The baseline {file} has version {version}, and this reprodata reads up to version "
            f"{keys.BASELINE_VERSION}. Upgrade reprodata."
        )
    return entries
