"""The verbs that add a stage to a pipeline. They check their arguments, and the stages do the rest."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs

from reprodata.errors import UsageError, one_of, whole
from reprodata.pipeline import batching, order, stages
from reprodata.pipeline.calls import injecting, name_of
from reprodata.pipeline.node import Node, describe
from reprodata.pipeline.sharded import locality
from reprodata.pipeline.sources.kinds import bulk_node, source_node
from reprodata.pipeline.split import split
from reprodata.scope.held import note_twins
from reprodata.seed import Seed, SeedLike

if TYPE_CHECKING:
    from typing_extensions import Self

Function = Callable[..., Any]


def root_of(source: object, *, getitems: bool = False) -> Node:
    """Return the last node of a pipeline, or a new node for any other source."""
    if getitems:
        source = bulk_node(source)
    elif isinstance(source, Builder):
        return source.root
    node = source if isinstance(source, Node) else source_node(source)
    note_twins(node.user_code())
    return node


@attrs.frozen(init=False, repr=False, eq=False)
class Builder:
    """The methods of `rd.Pipeline` that describe data. Each returns a new pipeline."""

    root: Node

    def __init__(self, source: object, *, getitems: bool = False) -> None:
        object.__setattr__(self, "root", root_of(source, getitems=getitems))

    def __repr__(self) -> str:
        return describe(self.root)

    def shuffle(self, buffer: int | None = None, *, window: int | None = None) -> Self:
        """A new order each epoch: a full permutation, random picks from a `buffer`, or a `window` of shard files.

        Args:
            buffer: How many elements to pick from. A stream needs it; an indexed source does not.
            window: For `rd.blocks`: the shard files come in a random order, and this many are shuffled together.

        Raises:
            UsageError: If there is no `buffer` and the input is a stream or never ends, or if there is a `window`
                and the input does not come from shard files.

        Example:
            >>> sorted(rd.Pipeline(range(4)).shuffle().reader(seed=0))
            [0, 1, 2, 3]
        """
        if window is not None:
            if buffer is not None:
                raise UsageError(
                    "shuffle() takes a buffer or a window, not both. For rd.blocks, pass window."
                )
            width = whole("window", window, 1)
            return type(self)(_shuffled(self.root, lambda inputs: locality.Window(inputs, width)))
        if buffer is not None:
            return type(self)(order.Shuffle((self.root,), whole("buffer", buffer, 1)))
        for node in self.root.walk():
            if not node.inputs and not node.indexed:
                raise UsageError(
                    "A stream cannot be permuted as a whole. Pass a size, as in shuffle(buffer=1000)."
                )
        if order.is_endless(self.root):
            raise UsageError("What never ends cannot be permuted. Put shuffle() before repeat().")
        return type(self)(_shuffled(self.root, order.Shuffle))

    def lanes(self, count: int, *, run: int = 1) -> Self:
        """Cut the order into `count` contiguous lanes that take turns, so that each rank reads its own files.

        The order is the same on any ranks and workers. Each worker has lanes to itself when the batch size is a
        multiple of `run`, and `count * run` is a multiple of the batch size times the ranks and the workers.

        Args:
            count: How many lanes. Choose the most workers that all ranks together will have.
            run: How many elements a lane gives in its turn. Choose the smallest batch size that a rank will have.

        Raises:
            UsageError: If the input is not indexed, or never ends.

        Example:
            >>> list(rd.Pipeline(range(8)).lanes(2, run=2).reader(seed=0))
            [0, 1, 4, 5, 2, 3, 6, 7]
        """
        if not self.root.indexed or order.is_endless(self.root):
            raise UsageError(
                "lanes() needs an indexed input that ends. Put it before filter, flat_map, bucket and "
                "shuffle(buffer=), and after an endless repeat() put take(count) first."
            )
        return type(self)(locality.Lanes((self.root,), whole("count", count, 1), whole("run", run, 1)))

    def map(
        self, function: Function, *, name: str | None = None, on_error: Literal["raise", "skip"] = "raise"
    ) -> Self:
        """Replace each element with `function(element)`.

        Args:
            function: Takes an element. It gets a numpy Generator for a required parameter `rng`, and a
                RandomState for `random_state`.
            name: Keeps this map's draws when other maps come or go, and its states when `function` is renamed.
            on_error: "skip" drops an element for which `function` raises, logs it and counts it.

        Raises:
            UsageError: If `function` cannot be called with one element.

        Example:
            >>> list(rd.Pipeline([1, 2]).map(lambda n: 2 * n).reader(seed=0))
            [2, 4]
        """
        one_of("on_error", on_error, "raise", "skip")
        if name is not None and not isinstance(name, str):
            raise UsageError(f'name must be a string, such as "augment", not {name!r}.')
        call = injecting(function, "map()", 1)
        return type(self)(stages.Map((self.root,), call, name_of(function), name, on_error == "skip"))

    def filter(self, function: Function) -> Self:
        """Keep the elements for which `function(element)` is true. The result has no `len`.

        Args:
            function: Takes an element, and generators as in `map`.

        Raises:
            UsageError: If `function` cannot be called with one element.

        Example:
            >>> list(rd.Pipeline(range(4)).filter(lambda n: n % 2).reader(seed=0))
            [1, 3]
        """
        return type(self)(stages.Filter((self.root,), injecting(function, "filter()", 1), name_of(function)))

    def flat_map(self, function: Function, *, on_error: Literal["raise", "skip"] = "raise") -> Self:
        """Replace each element with all that `function(element)` yields or returns. The result has no `len`.

        Args:
            function: Takes an element, and generators as in `map`.
            on_error: "skip" drops an element for which `function` raises, with all that it had yielded for it.

        Raises:
            UsageError: If `function` cannot be called with one element.

        Example:
            >>> list(rd.Pipeline(["a b", "c"]).flat_map(str.split).reader(seed=0))
            ['a', 'b', 'c']
        """
        one_of("on_error", on_error, "raise", "skip")
        call = injecting(function, "flat_map()", 1)
        return type(self)(stages.FlatMap((self.root,), call, name_of(function), None, on_error == "skip"))

    def batch(self, batch_size: int, drop_last: bool = False, *, collate: Function | None = None) -> Self:
        """Stack samples field by field, or pass each list of them to `collate`.

        Args:
            batch_size: Samples in a batch, on each rank.
            drop_last: Whether to leave out a last batch that is short.
            collate: Makes a batch of a list of samples. It has a stream of its own for each batch.

        Raises:
            UsageError: If `batch_size` is not a positive integer.

        Example:
            >>> list(rd.Pipeline(range(3)).batch(2).reader(seed=0))
            [array([0, 1]), array([2])]
        """
        call = None if collate is None else injecting(collate, "batch()", 1)
        return type(self)(
            batching.Batch((self.root,), whole("batch_size", batch_size, 1), bool(drop_last), call)
        )

    def bucket(
        self,
        boundaries: Sequence[int],
        batch_size: int,
        drop_last: bool = False,
        *,
        length: Function | None = None,
        pad_value: float = 0,
    ) -> Self:
        """Batch samples of similar length, padded to the longest in each batch.

        Args:
            boundaries: Rising lengths. Each is the shortest length of the next bucket.
            batch_size: Samples in a batch.
            drop_last: Whether to leave out the buckets that are not full when the epoch ends.
            length: Gives a sample's length. The default is the length of its first array.
            pad_value: What fills the arrays.

        Raises:
            UsageError: If the boundaries do not rise.

        Example:
            >>> list(rd.Pipeline([[1], [2, 2]]).bucket([5], 2).reader(seed=0))[0].tolist()
            [[1, 0], [2, 2]]
        """
        if not isinstance(boundaries, Iterable):
            raise UsageError(
                f"bucket() needs a list of lengths first, as in bucket([64, 128], 32), not {boundaries!r}."
            )
        edges = tuple(whole("A boundary", edge, 1) for edge in boundaries)
        if any(low >= high for low, high in itertools.pairwise(edges)):
            raise UsageError(f"The boundaries {list(edges)} must rise. Sort them and drop repeats.")
        return type(self)(
            batching.Bucket(
                (self.root,),
                injecting(length or batching.first_length, "bucket()", 1),
                "",
                boundaries=edges,
                width=whole("batch_size", batch_size, 1),
                fill=pad_value,
                drop_last=bool(drop_last),
            )
        )

    def repeat(self, count: int | None = None) -> Self:
        """Several passes in each epoch. Each pass shuffles and draws afresh.

        Args:
            count: How many passes. With None they never end.

        Raises:
            UsageError: If `count` is negative or not an integer.

        Example:
            >>> list(rd.Pipeline([1, 2]).repeat(2).reader(seed=0))
            [1, 2, 1, 2]
        """
        return type(self)(order.Repeat((self.root,), None if count is None else whole("count", count)))

    def take(self, count: int) -> Self:
        """At most the first `count` elements.

        Args:
            count: How many to keep.

        Raises:
            UsageError: If `count` is negative or not an integer.

        Example:
            >>> list(rd.Pipeline([1, 2]).repeat().take(3).reader(seed=0))
            [1, 2, 1]
        """
        return type(self)(order.Take((self.root,), whole("count", count)))

    def split(self, sizes: Sequence[float], *, shuffle: bool = True, seed: SeedLike = 0) -> tuple[Self, ...]:
        """Subsets that never overlap, and have the same members in every epoch.

        Args:
            sizes: The count or the fraction of the samples for each subset.
            shuffle: False cuts the source in its own order.
            seed: Chooses the members. A reader's seed does not, so readers with any seeds and names agree.

        Raises:
            UsageError: If the counts do not add up to the length, or the fractions to 1.

        Example:
            >>> train, valid = rd.Pipeline(range(10)).split([0.8, 0.2])
            >>> len(valid.reader(seed=0))
            2
        """
        if not isinstance(sizes, Iterable):
            raise UsageError(
                f"split() needs a list of counts or fractions, such as [0.9, 0.1], not {sizes!r}."
            )
        return tuple(
            type(self)(subset) for subset in split(self.root, sizes, Seed(seed) if shuffle else None)
        )


def _shuffled(root: Node, shuffle: Callable[[tuple[Node]], Node]) -> Node:
    """Shuffle below maps and filters where that gives a permutation. Otherwise the whole epoch is buffered."""
    if not root.indexed and isinstance(root, stages.Map | stages.Filter):
        return attrs.evolve(root, inputs=(_shuffled(root.inputs[0], shuffle),))
    return shuffle((root,))
