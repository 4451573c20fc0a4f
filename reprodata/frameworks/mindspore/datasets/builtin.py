"""Drop-ins for MindSpore's built-in sources.

Each only stores rows: all that is random is in samplers and operations.
"""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

import mindspore.dataset as ds
from numpy.typing import NDArray

from reprodata.errors import UsageError
from reprodata.frameworks.mindspore import generators, private, stock
from reprodata.frameworks.mindspore.datasets import row_stores
from reprodata.frameworks.mindspore.datasets.dataset import GeneratorDataset
from reprodata.frameworks.mindspore.datasets.source import Source, check_order
from reprodata.frameworks.mindspore.stages import samplers
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.frameworks.mindspore.stages.rows import Names
from reprodata.loaders.base import reader_for
from reprodata.pipeline.node import Node
from reprodata.pipeline.order import Stride
from reprodata.seed import SeedLike


class _BuiltIn(Source):
    """Takes the arguments of the stock class that follows it among a subclass's bases, and our own."""

    _store: row_stores.RowStore

    def __init__(
        self,
        *args: Any,
        seed: SeedLike | None = None,
        name: str = "",
        fixed_epoch: int | None = None,
        logical_workers: int | None = None,
        **kwargs: Any,
    ) -> None:
        construct = super().__init__
        arguments = inspect.signature(construct).bind(*args, **kwargs).arguments
        if arguments.get("cache") is not None:
            raise UsageError("A cache needs MindSpore's own pipeline. Leave it out.")
        # MindSpore would refuse more workers than cores, and would start the sampler outside any scope.
        workers, sampler = arguments.pop("num_parallel_workers", None), arguments.pop("sampler", None)
        check_order(sampler, arguments.get("shuffle"), arguments.get("num_shards"))
        construct(
            **{
                key: os.fspath(each) if isinstance(each, os.PathLike) else each
                for key, each in arguments.items()
            }
        )
        self.num_parallel_workers, self._store = workers, self._new_store()
        reader = reader_for(
            row_stores.RowStoreSource((), self._store, ""),
            generators.WORDS,
            seed,
            name,
            fixed_epoch,
            logical_workers,
        )
        self._start(reader, sampler)
        self.reading_plan()

    def _new_store(self) -> row_stores.RowStore:
        raise NotImplementedError

    def _current_store(self) -> Any:
        """Return the store for the present arguments. The old one is kept, with its listing, if they are the same."""
        if (store := self._new_store()) != self._store:
            self._store = store
        return self._store

    def _unordered(self) -> Plan:
        store = self._current_store()
        reader = self._setup.reader.view(root=row_stores.RowStoreSource((), store, type(self).__name__))
        return Plan(reader, store.names)

    def _labels(self, stored: Plan) -> Callable[[str], NDArray[Any]]:
        return self._store.labels

    def _workers(self) -> int:
        if self.num_parallel_workers is not None:
            return self.num_parallel_workers
        return min(int(ds.config.get_num_parallel_workers()), os.cpu_count() or 1)


class ImageFolderDataset(_BuiltIn, stock.ImageFolderDataset):  # type: ignore[misc]
    """`mindspore.dataset.ImageFolderDataset`, whose rows depend only on its seed, its name and the epoch.

    Args:
        args: MindSpore's own, from `dataset_dir` on. The folders are listed once, when they are first needed.
        seed: Required. An integer from 0, or a Seed.
        name: Datasets that differ in their seed or their name have unrelated streams.
        fixed_epoch: Gives this epoch on every loop, as validation needs.
        logical_workers: As in `GeneratorDataset`.

    Raises:
        UsageError: If there is a `cache`, or on first use if there is no file to read.

    Example:
        >>> data = ImageFolderDataset("images/train", decode=True, seed=2020)  # doctest: +SKIP
    """

    # What `get_class_indexing` has put into an empty `class_indexing`.
    _found: dict[str, int] | None = None

    def _new_store(self) -> row_stores.Folders:
        classes = {} if self.class_indexing == self._found else dict(self.class_indexing or {})
        return row_stores.Folders(
            self.dataset_dir, tuple(self.extensions), classes, self.decode, self.decrypt
        )

    def get_class_indexing(self) -> dict[str, int]:
        """Return the label of each folder, as in MindSpore."""
        if not self.class_indexing:
            self._found = self._current_store().listing.classes
            self.class_indexing.update(self._found)
        return self.class_indexing  # type: ignore[no-any-return]

    def num_classes(self) -> int:
        """Return how many folders are read, as in MindSpore."""
        return len(self._current_store().listing.classes)


class Cifar10Dataset(_BuiltIn, stock.Cifar10Dataset):  # type: ignore[misc]
    """`mindspore.dataset.Cifar10Dataset`, with `seed`, `name` and `fixed_epoch` as in `ImageFolderDataset`.

    Raises:
        UsageError: If there is a `cache`, or on first use if a file is missing or cut short.

    Example:
        >>> data = Cifar10Dataset("cifar-10-batches-bin", "train", seed=2020)  # doctest: +SKIP
    """

    def _new_store(self) -> row_stores.RowStore:
        return row_stores.Cifar10(self.dataset_dir, self.usage)


class Cifar100Dataset(_BuiltIn, stock.Cifar100Dataset):  # type: ignore[misc]
    """`mindspore.dataset.Cifar100Dataset`, with `seed`, `name` and `fixed_epoch` as in `ImageFolderDataset`.

    Raises:
        UsageError: If there is a `cache`, or on first use if a file is missing or cut short.

    Example:
        >>> data = Cifar100Dataset("cifar-100-binary", "train", seed=2020)  # doctest: +SKIP
    """

    def _new_store(self) -> row_stores.RowStore:
        return row_stores.Cifar100(self.dataset_dir, self.usage)


class MnistDataset(_BuiltIn, stock.MnistDataset):  # type: ignore[misc]
    """`mindspore.dataset.MnistDataset`, with `seed`, `name` and `fixed_epoch` as in `ImageFolderDataset`.

    Raises:
        UsageError: If there is a `cache`, or on first use if a file is missing or cut short.

    Example:
        >>> data = MnistDataset("mnist", "train", seed=2020)  # doctest: +SKIP
    """

    def _new_store(self) -> row_stores.RowStore:
        return row_stores.Mnist(self.dataset_dir, self.usage)


class FashionMnistDataset(_BuiltIn, stock.FashionMnistDataset):  # type: ignore[misc]
    """`mindspore.dataset.FashionMnistDataset`, with `seed`, `name` and `fixed_epoch` as in `ImageFolderDataset`.

    Raises:
        UsageError: If there is a `cache`, or on first use if a file is missing or cut short.

    Example:
        >>> data = FashionMnistDataset("fashion", "train", seed=2020)  # doctest: +SKIP
    """

    def _new_store(self) -> row_stores.RowStore:
        return row_stores.Mnist(self.dataset_dir, self.usage)


class MindDataset(_BuiltIn, stock.MindDataset):  # type: ignore[misc]
    """`mindspore.dataset.MindDataset`, with `seed`, `name` and `fixed_epoch` as in `ImageFolderDataset`.

    Raises:
        UsageError: If there is a `cache`, or if the rows and `num_padded` do not add up to whole shards.

    Example:
        >>> data = MindDataset("train.mindrecord", ["image", "label"], seed=2020)  # doctest: +SKIP
    """

    def _new_store(self) -> row_stores.Records:
        unopened = private.stock_copy(self)
        unopened.sampler, unopened.shuffle_option = ds.SequentialSampler(), ds.Shuffle.FALSE
        unopened.num_parallel_workers, unopened.dataset_size = 1, None
        arguments = self.dataset_files, self.columns_list, self.new_padded_sample, self.num_padded
        return row_stores.Records(repr(arguments), unopened)

    def _make_plan(self, inputs: Sequence[Plan]) -> Plan:
        plan = super()._make_plan(inputs)
        for node in plan.root.walk() if self.num_padded else ():
            if isinstance(node, Stride) and plan.count(node.inputs[0]) % node.width:
                raise UsageError(
                    f"Choose a num_padded that makes the rows a multiple of {node.width} shards."
                )
        return plan

    def _shuffled(self, root: Node, mode: ds.Shuffle) -> Node:
        store = self._current_store()
        padded = [self.num_padded] if self.num_padded else []
        if mode in (ds.Shuffle.FILES, ds.Shuffle.INFILE):
            if root.inputs:
                raise UsageError(f"{mode} acts on the files as they are stored. Put that sampler first.")
            return row_stores.RunShuffle((root,), (*store.file_sizes(), *padded), mode == ds.Shuffle.INFILE)
        # The padding stays last.
        if padded and not root.inputs:
            return row_stores.RunShuffle((root,), (len(store) - self.num_padded, *padded), True)
        # The other modes only save memory, and our shuffle needs none.
        return samplers.shuffled(root)

    def __getitem__(self, index: int) -> list[NDArray[Any]]:
        """Return the row at this position of the coming epoch."""
        return list(self._sample_at(index))


class NumpySlicesDataset(GeneratorDataset, stock.NumpySlicesDataset):  # type: ignore[misc]
    """`mindspore.dataset.NumpySlicesDataset`, whose rows depend only on its seed, its name and the epoch.

    Args:
        data: A list or an array, which is one column, or a tuple or a dict of them.
        column_names: By default the dict's keys, or else `column_0` and so on.
        args: The other arguments of MindSpore's class, and `seed`, `name` and `fixed_epoch`, as in
            `GeneratorDataset`.

    Raises:
        UsageError: If an argument cannot be honoured.

    Example:
        >>> NumpySlicesDataset({"x": np.eye(3), "y": [0, 1, 2]}, seed=2020).batch(2).output_shapes()
        [[2, 3], [2]]
    """

    def __init__(self, data: object, column_names: Names | None = None, *args: Any, **kwargs: Any) -> None:
        slices = stock.NumpySlicesDataset(data, column_names)
        super().__init__(slices.source, slices.column_names, None, None, *args, **kwargs)


# Every drop-in source. Each has the name of the stock class that it replaces.
SOURCES = (
    Cifar10Dataset,
    Cifar100Dataset,
    FashionMnistDataset,
    GeneratorDataset,
    ImageFolderDataset,
    MindDataset,
    MnistDataset,
    NumpySlicesDataset,
)
