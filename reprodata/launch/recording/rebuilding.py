"""The run behind `reprodata show`: let the script set up, make one recorded batch again, and end.

The first loop over the recorded loader goes straight to the step. Until then every
other loop ends after one batch, so that the script soon comes to a loader that it makes or reads only later.
"""

import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from reprodata.digest import Field
from reprodata.errors import ReprodataError
from reprodata.launch.loader import Loader
from reprodata.launch.options import Options, inherited
from reprodata.launch.progress import Mark
from reprodata.launch.recording import checking, lines
from reprodata.launch.resume import samplers
from reprodata.launch.resume.positions import SavedLoader, SavedSampler
from reprodata.reading.position import Position
from reprodata.reading.reader import Reader
from reprodata.record.keys import Line
from reprodata.record.recording import RecordedStep
from reprodata.scope.loop_keys import LoopKeys

# The files in the folder of results. There is one of them if the script came to the loader.
BATCH, PROBLEM = "batch.npz", "problem.txt"
_REQUEST = "request.json"


class Request(NamedTuple):
    """The batch that is wanted."""

    # The fields of its `RecordedStep`, the line of its loop, and the epochs of its loader's earlier loops.
    step: list[Any]
    loop: dict[str, Any]
    earlier: list[int]

    def write(self, results: Path) -> None:
        """Leave it where the script's process finds it."""
        (results / _REQUEST).write_text(json.dumps(self))


class Rebuilder:
    """The `Observer` that carries out the request in `Options.results`."""

    def __init__(self, session: object) -> None:
        self._results = Path((inherited() or Options()).results or "")
        self._request = Request(*json.loads((self._results / _REQUEST).read_text()))
        self._step = RecordedStep(*self._request.step)

    def loop(self, loader: Loader, batches: Iterable[Any]) -> Iterator[Any]:
        """Make the batch and end the process, or cut the loop short."""
        if loader.name != self._step.loader:
            yield from itertools.islice(batches, 1)
            return
        try:
            batch = next(itertools.islice(batches, self._go_to_step(loader), None), None)
        except ReprodataError as error:
            self._end(loader, str(error))
        if batch is None:
            self._end(loader, "Its epoch has fewer batches now.")
        fields = lines.fields_of_run(batch)
        line = lines.of_batch(loader, fields) | {Line.BATCH: self._step.batch}
        if (difference := checking.describe(self._step, line)) is None:
            self._write(fields)
        self._end(loader, difference)

    def _go_to_step(self, loader: Loader) -> int:
        """Move the loader to the step. Returns how many batches have to be read and dropped instead."""
        step, loop, reader = self._step, self._request.loop, loader.reader()
        assert step.epoch is not None and step.batch is not None
        for owner, epoch in zip(lines.epoch_targets(loader), loop[Line.SET_EPOCHS], strict=False):
            if epoch is not None:
                owner.set_epoch(epoch)
        if reader is None:
            return step.batch
        reader.set_epoch(step.epoch)
        if step.batch:
            reader.seek(Position(step.epoch, step.batch * reader.options.shard.world_size))
        streams = checking.streams_of(loop)
        if streams.keys:
            loader.streams, loader.repeats_until = streams, streams.epoch
            if reader.spec.resumes_samplers and Line.KEYS in step.line:
                loader.restore_sampler = self._restore_sampler
        return 0

    def _restore_sampler(self, reader: Reader, keys: LoopKeys) -> None:
        step, streams = self._step, checking.streams_of(self._request.loop)
        sampler = SavedSampler(step.epoch or 0, streams.set_to, streams.total)
        entry = SavedLoader("", 0, streams=streams.to_json(), sampler=sampler)
        mark = Mark(batch=(step.batch or 0) + 1, keys=step.line[Line.KEYS])
        samplers.SamplerRestorer(reader, keys, entry, mark, is_own=True).replay_if_needed(
            self._request.earlier
        )

    def _write(self, fields: dict[str, Field]) -> None:
        """Arrays of objects would need pickle, so strings and bytes get numpy's own types."""
        arrays = [
            np.array(each.array.tolist()) if each.array.dtype == object else each.array
            for each in fields.values()
        ]
        np.savez(self._results / BATCH, np.array(list(fields)), *arrays)

    def _end(self, loader: Loader, problem: str | None) -> NoReturn:
        if problem is not None:
            (self._results / PROBLEM).write_text(problem, encoding="utf-8")
        if (reader := loader.reader()) is not None:
            reader.close()
        sys.stderr.flush()
        os._exit(0)

    def saved(self, checkpoint: Path) -> None:
        """Checkpoints do not matter here."""

    loaded = saved
