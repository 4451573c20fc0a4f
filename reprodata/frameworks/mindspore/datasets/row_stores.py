"""The rows of MindSpore's built-in sources, in its order and with its dtypes. Nothing is read before it is needed.

Two stores are equal if they have the same arguments, so a dataset can keep the one whose files it has listed.
"""

import bisect
import itertools
import json
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np
from mindspore.dataset import vision
from numpy.typing import NDArray

from reprodata.errors import UsageError
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.stages import rows
from reprodata.keys import Stage, Step, Text
from reprodata.pipeline.node import Evaluator, StreamPath
from reprodata.pipeline.order import Reorder
from reprodata.pipeline.permutation import permute
from reprodata.pipeline.sources.nodes import Indexed, digest_of_paths
from reprodata.seed import tag


class RowStore:
    """The rows of one built-in source. Each is made anew when it is read, so it needs no copy."""

    names: tuple[str, ...] = ("image", "label")

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, index: int) -> rows.Row:
        raise NotImplementedError

    def paths(self) -> Sequence[str]:
        """Return the files that it reads."""
        raise NotImplementedError

    def labels(self, column: str) -> NDArray[Any]:
        """Return each row's class, for a PKSampler. Only MindDataset uses the sampler's `class_column`."""
        raise NotImplementedError

    @cached_property
    def contents(self) -> str | None:
        """A digest of which files these are."""
        return digest_of_paths(self.paths())


@attrs.frozen(eq=False, repr=False, slots=False)
class RowStoreSource(Indexed):
    """The node that reads a RowStore."""

    title: str
    owns_memory = True

    def __str__(self) -> str:
        return self.title

    def contents(self) -> str | None:
        """Return the digest of the files' paths, since a saved position means nothing with other files."""
        return self.source.contents  # type: ignore[no-any-return]

    def files(self) -> Sequence[str]:
        """Return the path of each row, if the rows are files."""
        return self.source.paths() if isinstance(self.source, Folders) else ()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: os.fsencode(entry.name))


class _Listing(NamedTuple):
    classes: dict[str, int]
    paths: list[str]
    labels: NDArray[np.int32]


@attrs.frozen(slots=False)
class Folders(RowStore):
    """One folder for each class, with that class's files directly in it."""

    root: str
    extensions: tuple[str, ...]
    class_indexing: dict[str, int]
    decode: bool
    decrypt: Callable[[str], bytes] | None

    @property
    def __wrapped__(self) -> object:
        return self.decrypt

    @cached_property
    def listing(self) -> _Listing:
        """The classes, and each file with its label."""
        folders = [entry.name for entry in _entries(self.root) if entry.is_dir()]
        if missing := self.class_indexing.keys() - folders:
            raise UsageError(f"{self.root} has no folder {min(missing)!r}. Take it out of class_indexing.")
        classes = self.class_indexing or {folder: label for label, folder in enumerate(folders)}
        files = {folder: self._files_in(folder) for folder in folders if folder in classes}
        if not (paths := list(itertools.chain(*files.values()))):
            raise UsageError(
                f"No folder in {self.root} has a file to read. Check the path and `extensions`, as in ['.jpg']."
            )
        labels = np.array([classes[folder] for folder in files], np.int32)
        return _Listing(classes, paths, labels.repeat(list(map(len, files.values()))))

    def _files_in(self, folder: str) -> list[str]:
        return [
            entry.path
            for entry in _entries(os.path.join(self.root, folder))
            if not entry.is_dir() and (not self.extensions or _extension(entry.name) in self.extensions)
        ]

    def __len__(self) -> int:
        return len(self.listing.paths)

    def __getitem__(self, index: int) -> rows.Row:
        path = self.listing.paths[index]
        image = np.frombuffer(self.decrypt(path) if self.decrypt else _content(path), np.uint8).copy()
        if self.decode:
            try:
                image = vision.Decode()(image)
            except RuntimeError as error:
                raise UsageError(f"{path} cannot be decoded. Remove it, or pass `extensions`.") from error
        return image, np.array(self.listing.labels[index])

    def paths(self) -> Sequence[str]:
        """Return the path of every image."""
        return self.listing.paths

    def labels(self, column: str) -> NDArray[Any]:
        """Return the number of each file's folder."""
        return self.listing.labels


def _content(path: str) -> bytes:
    # Np.fromfile takes several times as long.
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _extension(name: str) -> str:
    _, dot, extension = name.rpartition(".")
    return dot + extension if dot else ""


@attrs.frozen(slots=False)
class _InMemory(RowStore):
    """Images and labels that are read whole, as MindSpore reads them."""

    folder: str
    usage: str

    def _read(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Return the images, and a row of labels for each."""
        raise NotImplementedError

    @cached_property
    def _arrays(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        return self._read()

    def _files(self, markers: dict[str, str], ending: str) -> list[str]:
        """Return the files whose names have the marker of our `usage` in them. An archive beside them is left alone."""
        wanted = list(markers.values()) if self.usage == "all" else [markers[self.usage]]
        entries = (entry for entry in _entries(self.folder) if entry.name.endswith(ending))
        if not (paths := [entry.path for entry in entries if any(marker in entry.name for marker in wanted)]):
            raise UsageError(
                f"{self.folder} has no file such as {wanted[0]}*{ending}. Unpack the dataset's binary version there."
            )
        return paths

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: int) -> rows.Row:
        images, labels = self._arrays
        return images[index].copy(), *(np.array(label, np.uint32) for label in labels[index])

    def labels(self, column: str) -> NDArray[Any]:
        """Return the first label of each row."""
        return self._arrays[1][:, 0]


def _records(path: str, size: int, offset: int = 0) -> NDArray[np.uint8]:
    data = np.fromfile(path, np.uint8, offset=offset)
    if not len(data) or len(data) % size:
        raise UsageError(f"{path} does not hold whole records of {size} bytes. Download it again.")
    return data.reshape(-1, size)


class Cifar10(_InMemory):
    """Binary records, each with its labels and then three planes of 32 by 32 pixels."""

    def paths(self) -> Sequence[str]:
        """Return the paths of the batch files."""
        return self._files({"train": "data_batch", "test": "test_batch"}, ".bin")

    def _read(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        labels = len(self.names) - 1
        records = np.concatenate([_records(path, labels + 3 * 32 * 32) for path in self.paths()])
        return records[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, :labels]


class Cifar100(Cifar10):
    """Records like CIFAR-10's, with two labels each."""

    names = ("image", "coarse_label", "fine_label")

    def paths(self) -> Sequence[str]:
        """Return the paths of the training file, the test file or both."""
        return self._files({"train": "train", "test": "test"}, ".bin")


class Mnist(_InMemory):
    """IDX files, each with a header of big-endian numbers: the kind of file, and then the sizes."""

    def paths(self) -> Sequence[str]:
        """Return the files of images."""
        return self._files({"train": "train-images", "test": "t10k-images"}, "idx3-ubyte")

    def _read(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        label_paths = self._files({"train": "train-labels", "test": "t10k-labels"}, "idx1-ubyte")
        images = [_idx(path, 2051, (28, 28)) for path in self.paths()]
        labels = [_idx(path, 2049, ()) for path in label_paths]
        if list(map(len, images)) != list(map(len, labels)):
            raise UsageError(
                f"The files in {self.folder} do not have a label for each image. Download them again."
            )
        return np.concatenate(images).reshape(-1, 28, 28, 1), np.concatenate(labels)


def _idx(path: str, kind: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    header = np.fromfile(path, ">u4", 2 + len(shape))
    records = _records(path, int(np.prod(shape)), header.nbytes)
    if header.tolist() != [kind, len(records), *shape]:
        raise UsageError(f"{path} is not a whole MNIST file. Download and unpack it again.")
    return records


class _Handles(dict[tuple[int, int], stock.MindDataset]):
    """Open datasets, one for each process and thread, since each keeps offsets in its files."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Handles, ()


@attrs.frozen(slots=False)
class Records(RowStore):
    """MindRecord files, which a stock dataset that has no sampler can read at any index."""

    arguments: str
    unopened: stock.MindDataset = attrs.field(eq=False)
    _handles: _Handles = attrs.field(factory=_Handles, eq=False)

    def _variant(self, **changes: object) -> stock.MindDataset:
        dataset = private.shallow_copy(self.unopened)
        vars(dataset).update(changes)
        return dataset

    @cached_property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        """The names of the columns that are read."""
        return tuple(self.unopened.columns_list or self._variant().get_col_names())

    def __len__(self) -> int:
        return int(self.unopened.get_dataset_size())

    def __getitem__(self, index: int) -> rows.Row:
        reader = os.getpid(), threading.get_ident()
        if reader not in self._handles:
            self._handles[reader] = self._variant()
        return tuple(self._handles[reader][int(index)])

    def paths(self) -> Sequence[str]:
        """Return the files' paths. A single file that is not in a list stands for all that its header names."""
        if isinstance(files := self.unopened.dataset_files, list):
            return files
        with open(files, "rb") as file:
            header = json.loads(file.read(*struct.unpack("<Q", file.read(8))))
        return [str(Path(files).with_name(Path(name).name)) for name in header["shard_addresses"]]

    def file_sizes(self) -> list[int]:
        """Return the rows in each file."""
        one_each = (
            self._variant(dataset_files=[path], num_padded=0, dataset_size=None) for path in self.paths()
        )
        return [int(dataset.get_dataset_size()) for dataset in one_each]

    def labels(self, column: str) -> NDArray[Any]:
        """Return the column, which need not be among those that are read."""
        dataset = self._variant(columns_list=[column], num_padded=0, new_padded_sample={}, dataset_size=None)
        return np.array([label.item() for (label,) in dataset.create_tuple_iterator(None, 1, True)])


@attrs.frozen(eq=False, repr=False, slots=False)
class RunShuffle(Reorder):
    """Shuffles an input that consists of runs of rows, such as files: either the runs, or the rows inside each."""

    sizes: tuple[int, ...]
    inside: bool
    word = Stage.SHUFFLE
    keeps_order = False

    def arguments(self) -> list[str]:
        """Return the stage's arguments as a state holds them."""
        return [Text.INSIDE_RUNS if self.inside else Text.WHOLE_RUNS]

    def places(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Sequence[int]:
        """Return the positions in the input that these positions stand for."""
        return list(self._places(evaluator.order_key(self, path), positions))

    def _places(self, key: bytes, positions: Sequence[int]) -> Iterator[int]:
        runs: Sequence[int] = range(len(self.sizes))
        order = runs if self.inside else permute(key, len(runs), runs)
        stored = [0, *itertools.accumulate(self.sizes)]
        starts = [0, *itertools.accumulate(self.sizes[run] for run in order)]
        for position in positions:
            turn = bisect.bisect_right(starts, position) - 1
            run, row = order[turn], position - starts[turn]
            if self.inside:
                (row,) = permute(key + tag(Step.CHILD, run), self.sizes[run], [row])
            yield stored[run] + row
