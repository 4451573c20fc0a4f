"""Lead from a dataset to its loaders, and from a loader to its position.

A loader is named when its source is made, but the program loops over the end of a chain, which may join several
sources. So each source carries a `Link`, and so does each part of a split, since that counts its own epochs. A loop
belongs to the first link beneath the dataset. A link holds no dataset strongly, so dropping one still ends its workers.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from reprodata.errors import UsageError, warn
from reprodata.frameworks.mindspore import stock
from reprodata.frameworks.mindspore.datasets.base import Covered
from reprodata.frameworks.mindspore.datasets.feed import Feed
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.keys import State
from reprodata.launch.loader import Loader
from reprodata.reading.cursor import Restored
from reprodata.reading.position import Position, Start
from reprodata.reading.reader import Reader

_ATTRIBUTE = "_reprodata_link"


class Link:
    """What a source and all its copies share."""

    def __init__(self, loader: Loader, make_stock: Callable[[], stock.Dataset] | None = None) -> None:
        self.loader = loader
        self.make_stock = (
            make_stock  # MindSpore's own source with the same arguments, if that could take over
        )
        self.is_part = False  # of a split
        self.source: Callable[[], Any] = lambda: None
        self.looped: Callable[[], Any] = lambda: None  # the dataset of the latest loop
        self.before_loop = 0  # how many batches the loader had given when that began

    def attach(self, source: object) -> None:
        """Make this the link of `source`."""
        vars(source)[_ATTRIBUTE] = self
        if isinstance(source, Covered):
            self.source = weakref.ref(source)
            self.loader.hold(self._reader)

    def _reader(self) -> Reader | None:
        return None if self.source() is None else _SourcePosition(self)

    def __deepcopy__(self, memo: object) -> "Link":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # another process has a session of its own


def link_of(source: object) -> Link | None:
    """Its own link. Datasets that reprodata makes for itself have none."""
    return vars(source).get(_ATTRIBUTE)


def beneath(dataset: stock.Dataset) -> Iterator[tuple[stock.Dataset, Link]]:
    """The sources that `dataset` reads, from left to right, each with its link."""
    if (link := link_of(dataset)) is not None:
        yield dataset, link
    else:
        for child in dataset.children:
            yield from beneath(child)


class _SourcePosition(Reader):
    """A source's position, as the Reader that a checkpoint asks for. It is made for one use.

    Between epochs a state is the source's own, so a resumed program can be given it as soon as that is made. Inside
    one it is that of the dataset that is being read, which for a concat or a zip has the epochs of all its sources.
    """

    def __init__(self, link: Link) -> None:
        self.link, self.source, looped = link, link.source(), link.looped()
        self.dataset = looped if isinstance(looped, Covered) else self.source
        self.own: Reader = self.source.reading_plan().reader
        reader = self.dataset.reading_plan().reader
        super().__init__(reader.spec, reader.options, reader.tracker)

    def __len__(self) -> int:
        # MindSpore's training code has the rows of a stream counted.
        return self.dataset.dataset_size or super().__len__()

    def next_start(self) -> Start:
        start: Start = self.dataset.reading_plan().begin().reader.next_start()
        return start

    def state_dict(self) -> dict[str, Any]:
        if self.dataset.reading_plan().parts and (state := self.dataset.state_dict())[State.POSITION]:
            return dict(state)
        if isinstance(feed := self.own.tracker.owner, Feed) and feed.hides_position:
            if (counted := feed.counted_state()) is not None:
                return counted
            self._check_hidden(feed)
        return self.own.state_dict()

    def _check_hidden(self, feed: Feed) -> None:
        """Beneath MindSpore's own pipeline, the source stands at the next epoch from the first row on."""
        if feed.sinks:
            raise UsageError("In sink mode the rows cannot be counted. Pass dataset_sink_mode=False.")
        loader, looped = self.link.loader, self.link.looped()
        if loader.progress.is_open and loader.batches - self.link.before_loop != getattr(
            looped, "dataset_size", None
        ):
            warn(
                f"{loader.name} is read through a stock operator, so a resume goes on with its next epoch and not "
                "its next batch. Save between epochs."
            )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if State.EPOCHS in state or self._loaded_joint() is None:  # which has set this source's epoch
            self.source.load_state_dict(state)

    def set_epoch(self, epoch: int) -> None:
        self.dataset.set_epoch(epoch)

    def close(self) -> None:
        self.dataset.close()

    def seek(self, position: Position) -> None:
        """Go to a batch of the dataset that is being read, or to the start of the epoch after the loaded one."""
        if position.batches:
            return super().seek(position)
        if (joint := self._loaded_joint()) is None:
            return self.own.seek(position)
        joint.reader.seek(position)
        for tracker, passes in joint.parts:
            tracker.pass_to(tracker.cursor.next_epoch + passes, joint, is_chosen=True)

    def _loaded_joint(self) -> Plan | None:
        owner = self.own.tracker.owner
        return (
            owner if isinstance(owner, Plan) and isinstance(owner.reader.tracker.cursor, Restored) else None
        )
