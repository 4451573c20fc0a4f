"""Decide whether an audit's trials run in a private view of the file system, or on the real files."""

import tempfile
from pathlib import Path

import attrs

from reprodata.launch.private_view import PrivateView


@attrs.frozen
class Isolation:
    """The user's choice of file isolation. A trial that cannot enter its view fails, and never runs without it."""

    # The target's arguments and the paths of --writable. The paths that they name are writable in the view.
    arguments: tuple[str, ...] = ()
    in_place: bool = False

    def view(self, results: Path) -> PrivateView | None:
        """Return the view for trials that leave their results in `results`, or None to run in place."""
        return None if self.in_place else PrivateView.for_command(self.arguments, results)

    def refusal(self) -> str | None:
        """Return why this system does not allow the view, or None if it does or no view is wanted."""
        with tempfile.TemporaryDirectory(prefix="reprodata-audit-") as folder:
            view = self.view(Path(folder))
            return view.refusal() if view else None
