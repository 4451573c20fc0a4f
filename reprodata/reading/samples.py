"""Say which samples a batch is made of, and which files those are, without reading any."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from reprodata.execution.executor import Executor
from reprodata.pipeline.node import Job, Node
from reprodata.pipeline.sources.nodes import Indexed, length_of
from reprodata.pipeline.sources.samplers import Sampled
from reprodata.pipeline.stages import Deciding
from reprodata.scope import reach

# Where a dataset lists its files. The `DatasetFolder` of torchvision and of Paddle has the first.
_FILE_LISTS = ("samples", "files", "paths")


class Delivery(NamedTuple):
    """A batch that the consumer has received, before a drop-in has made tensors of it."""

    batch: Any
    executor: Executor
    job: Job

    def keys(self) -> list[Any] | None:
        """Return the index or key of each sample, or its place in a stream. None where a stage has lost track."""
        nodes = self.executor.nodes
        is_sampled = any(isinstance(node, Sampled) for node in nodes)
        if any(isinstance(node, Deciding) and (node.batches or is_sampled) for node in nodes):
            return None
        return self.executor.samples([self.job])

    def frameworks(self) -> list[str]:
        """Return the frameworks whose own generators the loader has drawn from so far, in any process."""
        return sorted(self.executor.frameworks() | self.executor.monitor.frameworks)


def files_of(root: Node, keys: Sequence[Any]) -> list[str] | None:
    """Return the file of each key, if the pipeline has one indexed source and that lists its files."""
    sources = [node for node in root.walk() if isinstance(node, Indexed)]
    if len(sources) != 1:
        return None
    files = [_file_of(sources[0].source, key, sources[0].files()) for key in keys]
    return None if None in files else list(map(str, files))


def _file_of(source: Any, key: Any, listed: Sequence[str] = ()) -> str | None:
    stored = dict(reach.attributes_of(source))
    try:
        if {"dataset", "indices"} <= stored.keys():
            return _file_of(source.dataset, int(source.indices[key]))
        lists = (source, listed, *(stored.get(name, vars(type(source)).get(name)) for name in _FILE_LISTS))
        rows = next(
            each for each in lists if isinstance(each, list | tuple) and len(each) == length_of(source)
        )
        path = rows[key][0] if isinstance(rows[key], list | tuple) else rows[key]
    except (LookupError, TypeError, StopIteration):
        return None
    # Any other string may be the sample's own text, and a URL may hold a secret.
    return os.fsdecode(path) if isinstance(path, str | os.PathLike) and os.path.isfile(path) else None
