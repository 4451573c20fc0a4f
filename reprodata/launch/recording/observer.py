"""See each batch before the program does: check it against a recording, and add it to one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from reprodata.errors import UsageError, warn
from reprodata.launch import report
from reprodata.launch.options import Options
from reprodata.launch.recording import paths
from reprodata.topology import Topology

if TYPE_CHECKING:
    from reprodata.launch.loader import Loader
    from reprodata.launch.recording.checking import Checker
    from reprodata.record.writing import Writer

# The files that this process has begun. A notebook's cell that is run again starts its own recording over.
begun_here: set[Path] = set()


class RunRecorder:
    """The `Observer` behind --record and --match. Its files are opened at the first loop, when the rank is known.

    Args:
        options: Those of the run.
        fail: Stops the program with a message.
    """

    def __init__(self, options: Options, fail: Callable[[str], NoReturn]) -> None:
        self._options, self._fail = options, fail
        self._pid = 0
        self._writer: Writer | None = None
        # Of --match, and of the steps that a resumed run repeats in its own recording.
        self.match: Checker | None = None
        self._repeated: Checker | None = None

    def _open(self) -> None:
        """Once in each process that reads."""
        from reprodata.launch.recording.checking import Checker
        from reprodata.record.keys import Header
        from reprodata.record.writing import Writer

        options, topology, is_fork = self._options, Topology.from_env(), self._pid != 0
        self._pid, self._writer, self._repeated = os.getpid(), None, None
        if options.match is not None:
            self.match = Checker(paths.of_rank(Path(options.match), topology), by_name=options.resume)
        if options.record is None:
            return
        path = paths.of_rank(Path(options.record), topology)
        about = {Header.SEED: options.seed, Header.LOGICAL_WORKERS: options.logical_workers}
        try:
            if options.resume and paths.has_content(path) and not is_fork:
                self._repeated, self._writer = Checker(path, by_name=True), Writer(path, None)
            else:
                is_again = path in begun_here and os.getpid() == options.first_pid
                path = path if is_again else paths.first_free(path)
                self._writer = Writer(path, about | {Header.RESUMED: options.resume}, overwrite=is_again)
                begun_here.add(path)
        except (OSError, UsageError) as error:
            warn(f"{path} could not be recorded: {error}")

    def loop(self, loader: Loader, batches: Iterable[Any]) -> Iterator[Any]:
        """Look at each batch before the program can write to it."""
        from reprodata.launch.recording import lines

        if self._pid != os.getpid():
            self._open()
        if self.match is not None:
            self.match.before_loop(loader)
        set_epochs: list[int | None] | None = lines.set_epochs(loader)
        for batch in batches:
            line = lines.of_batch(loader, lines.fields_of_run(batch))
            if self.match is not None:
                self._check(self.match, loader, line)
            if self._repeated is None or not self._check(self._repeated, loader, line):
                self._write(loader, line, set_epochs)
            set_epochs = None
            yield batch
            del batch

    def _check(self, checker: Checker, loader: Loader, line: dict[str, Any]) -> bool:
        """Return True if the recording has this step. If it has another batch there, stop the program."""
        expected = checker.expected(loader)
        if expected is not None and (difference := checker.difference(expected, line)) is not None:
            self._fail(difference)
        return expected is not None

    def _write(self, loader: Loader, line: dict[str, Any], set_epochs: list[int | None] | None) -> None:
        """A full disk costs only the recording."""
        from reprodata.launch.recording import lines

        try:
            if self._writer is not None:
                if set_epochs is not None:
                    self._writer.write(lines.of_loop(loader, set_epochs))
                self._writer.write(line)
        except OSError as error:
            warn(f"{self._options.record} lacks batches of {loader.name}: {error}")

    def saved(self, checkpoint: Path) -> None:
        """A recording has no place for checkpoints."""

    loaded = saved

    def closing_lines(self) -> list[str]:
        """Return what the run says of its recordings when it ends."""
        lines = []
        for checker in filter(None, (self.match, self._repeated)):
            rest = (
                f" It does not have {checker.unchecked} more."
                if checker is self.match and checker.unchecked
                else ""
            )
            lines.append(
                f"{report.counted(checker.checked, 'batch', 'batches')} matched {checker.path}.{rest}"
            )
        if self._options.record is not None:
            lines.append(
                f"Recorded to {self._writer.path}." if self._writer else "There were no batches to record."
            )
        return lines
