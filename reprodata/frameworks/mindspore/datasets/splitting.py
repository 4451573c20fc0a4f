"""Split a dataset into subsets of the sizes that MindSpore would give them."""

import contextlib
import functools
import numbers
from collections.abc import Sequence

from reprodata.errors import UsageError
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.keys import Step
from reprodata.pipeline import split as core
from reprodata.pipeline.order import Stride


def split(dataset: stock.Dataset, sizes: Sequence[float], randomize: bool) -> list[Plan]:
    """Return the plan of each subset."""
    plan: Plan = dataset.reading_plan()
    if any(isinstance(node, Stride) and node.width > 1 for node in plan.root.walk()):
        raise UsageError("Parts of one shard could overlap another's. Split first, then call use_sampler().")
    seed = plan.reader.options.seed.child(Step.SPLIT_SEED) if randomize else None
    count = functools.cache(plan.count)
    roots = core.split(plan.root, sizes, seed, count)
    if not all(isinstance(size, numbers.Integral) for size in sizes):
        # The core rounds the edges between subsets, and MindSpore their sizes. The fractions stay if MindSpore would
        # refuse them, or if its counts cannot be met: the cut goes beneath any shuffle or filter.
        with contextlib.suppress(RuntimeError, UsageError):
            if (counts := private.absolute_sizes(dataset, sizes)) != list(map(count, roots)):
                roots = core.split(plan.root, counts, seed, count)
    return list(map(plan.apart, roots))
