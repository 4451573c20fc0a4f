"""The Reader behind a drop-in, and the methods that the drop-in has from it."""

import importlib.util
from collections.abc import Mapping
from typing import Any

import attrs

from reprodata.api import Pipeline
from reprodata.errors import FrameworkError, UsageError
from reprodata.reading.reader import Reader
from reprodata.reading.stats import Stats
from reprodata.seed import Seed, SeedLike


def require(framework: str) -> None:
    """Raise with the install command if `framework` is missing."""
    if importlib.util.find_spec(framework) is None:
        raise FrameworkError(
            f"reprodata.{framework} needs {framework}, which is not installed. In reprodata's folder, install "
            f'the extra reprodata[{framework}] with: pip install ".[{framework}]"'
        )


def reader_for(
    source: object,
    managed: frozenset[str],
    seed: SeedLike | None,
    name: str,
    fixed_epoch: int | None,
    logical_workers: int | None = None,
) -> Reader:
    """Return a drop-in's reader of `source`. If that is a Reader already, the two share one position.

    `managed` is as in `WorkerSpec`.
    """
    if not isinstance(source, Reader):
        if seed is None:
            raise UsageError("seed must be given. Pass seed=2020, say, or a reader made with rd.wrap.")
        source = Pipeline(source).reader(seed, name, fixed_epoch=fixed_epoch)
    options = source.options
    if (seed is not None and Seed(seed) != options.seed) or name not in ("", options.name):
        raise UsageError(
            f"This reader has {options.seed} and name {options.name!r}. Leave out seed= and name= here."
        )
    if fixed_epoch is not None and fixed_epoch != options.fixed_epoch:
        source = Reader(source.spec, attrs.evolve(options, fixed_epoch=fixed_epoch))
    count = options.logical_workers if logical_workers is None else logical_workers
    return source.view(managed=managed, in_loader=True, logical_workers=count)


class DropIn:
    """The methods of a Reader that every loader offers. `Reader` has their arguments, errors and examples."""

    _reader: Reader

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop. A loaded position inside that epoch is kept."""
        self._reader.set_epoch(epoch)

    def at(self, *, epoch: int, step: int, keys: bool = False) -> Any:
        """One batch again, as a loop gives it. With `keys`, also the list of its samples' indices or keys."""
        reader = self.as_reader()
        if reader.spec.follows_script:
            raise UsageError(
                "This loader follows the script's seeds, so an epoch's number does not say what it gave. Record the "
                "run and use `reprodata show`, or give the loader a seed= of its own."
            )
        batch, names = reader.at(epoch=epoch, step=step, keys=True)
        return (self._as_given(batch), names) if keys else self._as_given(batch)

    def as_reader(self) -> Reader:
        """The Reader behind it. This is not public."""
        return self._reader

    def _as_given(self, batch: Any) -> Any:
        """Return a batch of the Reader's as the program gets it."""
        return batch

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer stands, as a small dict that JSON can hold."""
        return self._reader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on where `state` was taken."""
        self._reader.load_state_dict(state)

    def stats(self) -> Stats:
        """Where the time has gone, as `Reader.stats` gives it."""
        return self._reader.stats()

    def close(self) -> None:
        """Stop all loops and workers. The loader can be used again afterwards."""
        self._reader.close()
