"""The base of each framework's `DataLoader` drop-in, and of its iterator."""

from collections.abc import Callable, Generator
from typing import Any, ClassVar

from reprodata.errors import SampleError
from reprodata.keys import Stage
from reprodata.loaders.base import DropIn
from reprodata.loaders.readers import Readers
from reprodata.loaders.spec import Framework
from reprodata.reading.position import Position
from reprodata.reading.reader import Reader

Batches = Generator[Any, None, None]


class BaseDataLoader(DropIn):
    """Stands before a stock DataLoader class. The subclass's constructor sets `_readers`."""

    _framework: ClassVar[Framework]
    _readers: Readers

    @property
    def _reader(self) -> Reader:  # type: ignore[override]
        return self._readers.current(self._framework.spec_of(self))

    def close(self) -> None:
        """Stop all loops and workers. The loader can be used again afterwards."""
        self._readers.close()


class BaseIterator:
    """What `iter(loader)` gives. Dropping it, or `close()`, ends the epoch and its workers."""

    def __init__(self, loader: Any, batches: Batches) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> "BaseIterator":
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """End the epoch now."""
        self._batches.close()


class SkippingIterator(BaseIterator):
    """Goes on with the next batch if the program catches a batch's error and asks again, as PyTorch's does.

    Args:
        loader: The DataLoader.
        begin: Returns the batches of the loader's next loop.
        get_reader: Returns the loader's Reader.
        raises_cause: Whether the program gets the dataset's own exception, in place of the SampleError.
    """

    def __init__(
        self,
        loader: Any,
        begin: Callable[[], Batches],
        get_reader: Callable[[], Reader],
        *,
        raises_cause: bool,
    ) -> None:
        super().__init__(loader, begin())
        self._begin, self._get_reader, self._raises_cause = begin, get_reader, raises_cause
        self._after_error: Position | None = None

    def __next__(self) -> Any:
        if self._after_error is not None:
            self._get_reader().seek(self._after_error)
            self._after_error = None
            self._batches = self._begin()
        try:
            return next(self._batches)
        except SampleError as error:
            # A stream or a sampler that has raised cannot go on.
            if error.kind not in (Stage.STREAM, Stage.SAMPLER) and error.epoch is not None:
                self._after_error = Position(error.epoch, (error.step or 0) + 1)
            cause = error.__cause__
            if not self._raises_cause or cause is None:
                raise
            where = (
                f"reprodata: {error.stage}, sample {error.sample}, epoch {error.epoch}, batch {error.step}"
            )
        vars(cause).setdefault("__notes__", []).append(where)
        raise cause

    def close(self) -> None:
        """End the epoch now."""
        self._after_error = None
        super().close()
