"""The `[tool.reprodata]` table of the pyproject.toml nearest to a file."""

import difflib
import sys
from pathlib import Path

import attrs
from pathspec import GitIgnoreSpec

from reprodata.errors import UsageError
from reprodata.scan.rules import RULES, codes

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEYS = ("select", "ignore", "exclude", "baseline")


@attrs.frozen
class ScanSettings:
    """One `[tool.reprodata]` table. `folder` holds its pyproject.toml, and is None for the defaults."""

    folder: Path | None = None
    select: frozenset[str] = frozenset(RULES)
    ignore: frozenset[str] = frozenset()
    exclude: GitIgnoreSpec | None = None
    baseline: Path | None = None

    def excludes(self, path: Path, is_folder: bool) -> bool:
        """Return whether `exclude` leaves this absolute path out of the scan."""
        if self.folder is None or self.exclude is None or path == self.folder:
            return False
        return self.exclude.match_file(path.relative_to(self.folder).as_posix() + ("/" if is_folder else ""))


class SettingsByFolder(dict[Path, ScanSettings]):
    """The settings of each absolute folder, looked up on first use. The search ends at a git repository's root."""

    def __missing__(self, folder: Path) -> ScanSettings:
        """Read the folder's own table, or take that of the folder above."""
        table = _table(folder / "pyproject.toml")
        if table is not None:
            self[folder] = _settings(table, folder)
        elif folder == folder.parent or (folder / ".git").exists():
            self[folder] = ScanSettings()
        else:
            self[folder] = self[folder.parent]
        return self[folder]


def _table(file: Path) -> object:
    try:
        content = file.read_bytes() if file.is_file() else b""
        # A template or a fixture that is not valid TOML is none of our business unless it names us.
        if b"reprodata" not in content.replace(b"\0", b""):
            return None
        return tomllib.loads(content.decode("utf-8-sig")).get("tool", {}).get("reprodata")
    except (OSError, ValueError, AttributeError) as error:
        raise UsageError(f"{file} cannot be read: {error}. It must be valid TOML in UTF-8.") from error


def _settings(table: object, folder: Path) -> ScanSettings:
    where = f"{folder / 'pyproject.toml'}: [tool.reprodata]"
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table.")
    for key, value in table.items():
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The settings are {', '.join(_KEYS)}."
            raise UsageError(f"{where} has no setting {key!r}. {hint}")
        if key == "baseline" and not (isinstance(value, str) and value):
            raise UsageError(f'{where} baseline must be a path, such as "scan-baseline.json".')
        if key != "baseline" and not (isinstance(value, list) and all(isinstance(v, str) for v in value)):
            raise UsageError(f'{where} {key} must be a list of strings, such as {key} = ["..."].')
    if table.get("select") == []:
        raise UsageError(f"{where} select is empty, so no rule would run. Remove it to run them all.")
    try:
        exclude = GitIgnoreSpec.from_lines(table.get("exclude", []))
    except ValueError as error:
        raise UsageError(f"{where} exclude: {error}. Write patterns as in .gitignore.") from error
    return ScanSettings(
        folder,
        select=codes(table.get("select", RULES), f"{where} select"),
        ignore=codes(table.get("ignore", []), f"{where} ignore"),
        exclude=exclude,
        baseline=folder / table["baseline"] if "baseline" in table else None,
    )
