"""Key the loops over MindSpore's datasets by the script's seeds.

Each source is a loader, and its Python code follows numpy's and Python's generators as any loader's does. MindSpore's
own shuffles and operators are different. Once a seed is set, each starts from that one seed with every new iterator,
and scripts pair images with masks, and predictions with labels, that way. So they all take the name of the first loop
under that seed, and count epochs from the start of their iterator.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from typing import Any, NamedTuple

import mindspore
from mindspore.dataset.core import config

from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.datasets import iterators
from reprodata.frameworks.mindspore.datasets.base import Covered
from reprodata.frameworks.mindspore.generators import Transform, label_of_operator
from reprodata.frameworks.mindspore.run.links import beneath
from reprodata.frameworks.mindspore.stages import joins, rows, samplers
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.keys import Stream
from reprodata.launch import frames, swap
from reprodata.launch.keys import Derived
from reprodata.launch.loader import Loader
from reprodata.launch.seeding.history import SHUFFLE, Epoch, StreamKey
from reprodata.launch.seeding.keying import Found
from reprodata.launch.seeding.ledger import is_script
from reprodata.launch.session import Session
from reprodata.patching.callers import internally
from reprodata.patching.functions import surround_everywhere
from reprodata.pipeline.node import ENDLESS, Node
from reprodata.pipeline.order import Repeat, Stride
from reprodata.pipeline.sources.nodes import Stream as StreamSource
from reprodata.pipeline.sources.samplers import Sampler
from reprodata.pipeline.stages import Map
from reprodata.reading.reader import head_of
from reprodata.scope.loop_keys import Key, LoopKeys
from reprodata.scope.process_wide.generator import NO_SEED
from reprodata.seed import encode, tag

Function = Callable[..., Any]
_ATTRIBUTE = "_reprodata_epochs"
_setting_main_seed: ContextVar[bool] = ContextVar("reprodata.set_seed", default=False)
_session: Session


class _Placed(NamedTuple):
    """A node, and what the nodes above it do to its path."""

    node: Node
    head: bytes
    passes: int  # how many of its epochs make one of the whole pipeline
    is_split: bool  # whether its output is split among ranks


def _placed(node: Node, head: bytes, passes: int = 1, is_split: bool = False) -> Iterator[_Placed]:
    """Each node, after those that feed it."""
    head = head_of(node.own.seed, node.own.name) if isinstance(node, joins.Branch) else head
    repeats = (node.count or 1) if isinstance(node, Repeat) and node.as_epochs else 1
    for child in node.inputs:
        yield from _placed(
            child, head, passes * repeats, is_split or (isinstance(node, Stride) and node.width > 1)
        )
    yield _Placed(node, head, passes, is_split)


def _loaders_by_head(dataset: stock.Dataset) -> dict[bytes, Loader]:
    followed = [(source, link.loader) for source, link in beneath(dataset) if link.loader.follows_script]
    return {
        source.reading_plan().reader.head: loader
        for source, loader in reversed(followed)
        if loader.covered and isinstance(source, Covered)
    }


@dataclasses.dataclass
class Epochs:
    """The epochs of one iterator over `dataset`. Make it when the iterator is made."""

    dataset: Callable[[], Any]
    count: int = ENDLESS  # how many it will give
    first: int = 0  # the number of the first, in the count of MindSpore's own shuffles
    begun: int = 0

    def __post_init__(self) -> None:
        self._found: dict[bytes, Found] | None = self._find()

    def _find(self) -> dict[bytes, Found]:
        plan: Plan = self.dataset().reading_plan()
        nodes = list(_placed(plan.root, plan.reader.head))
        return {
            head: _session.keying.find(loader, [each.node for each in nodes if each.head == head])
            for head, loader in reversed(_loaders_by_head(self.dataset()).items())
        }

    def begin(self) -> None:
        """Key the next epoch, which is about to be read."""
        reader = self.dataset().reading_plan().begin().reader
        found, self._found = self._find() if self._found is None else self._found, None
        loaders, start = _loaders_by_head(self.dataset()), reader.next_start()
        nodes, by_head = list(_placed(reader.spec.root, reader.head)), {}
        for head in (head for head in found if head in loaders):
            own, loader = [each for each in nodes if each.head == head], loaders[head]
            branch = next((each for each in own if isinstance(each.node, joins.Branch)), None)
            passes, lead = (1, 0) if branch is None else (branch.passes, branch.node.lead or 0)  # type: ignore[attr-defined]
            is_set = reader.tracker.cursor.by_set_epoch or loader.reader().own.tracker.cursor.by_set_epoch  # type: ignore[union-attr]
            epoch = Epoch(start.position.epoch * passes + lead, is_set, passes)
            inside, streams = start.position.batches > 0, loader.streams
            if not self.begun and loader.resumed and loader.resumed.streams:
                goes_on = (inside or loader.repeats_until is not None) and streams.epoch == epoch.number
                self.first = (
                    streams.iterator_epoch + (not goes_on) if goes_on or streams.iterator_goes_on else 0
                )
            if now := _session.keying.start(loader, found[head], epoch, inside=inside):
                streams.iterator_epoch = self.first + self.begun
                by_head[head] = _table(loader, now, own, passes)
            is_held = self.count < ENDLESS or self.begun > 0 or not loader.repeated_at
            streams.iterator_goes_on = is_held and self.first + self.begun + 1 < self.count
        reader.tracker.keys, self.begun = LoopKeys(by_head), self.begun + 1


def _own_key(loader: Loader, kind: str, key: StreamKey, passes: int) -> StreamKey:
    """The key of what MindSpore starts again with each iterator. The first `key` of each kind fixes it."""
    done = loader.streams.iterator_epoch * passes
    name, first = _session.keying.memory.firsts.setdefault(kind, [key.name, key.epoch - done])
    return StreamKey(key.seed, name, max(first + done, 0))


def _table(loader: Loader, found: Found, nodes: list[_Placed], passes: int) -> dict[bytes, Key]:
    keying, keys, epoch = _session.keying, loader.streams.keys, loader.streams.epoch or 0
    if is_seeded := Stream.MINDSPORE in keys:
        key = keys[Stream.MINDSPORE]
        keys[SHUFFLE] = keys[Stream.MINDSPORE] = _own_key(
            loader, f"{Derived.SCRIPT} {key.seed[-1]}", key, passes
        )
    shuffles = [each for each in nodes if not each.node.keeps_order and not isinstance(each.node, Sampler)]
    own_samplers = [each for each in nodes if samplers.is_built_in(each.node)]
    split = [
        each for each in nodes if each.is_split and (each in shuffles or isinstance(each.node, StreamSource))
    ]
    if shuffles or own_samplers:
        loader.note_order(frames.line())

    def scaled(key: Key, placed: _Placed) -> Key:
        return key._replace(shift=int(key.shift * Fraction(placed.passes, passes)))

    table = keying.table(loader, found, shuffled=bool(shuffles))
    if is_seeded:
        # The operators' draws start again with the iterator, as the order does.
        table |= _operators(nodes, table[tag(Stream.MINDSPORE)])
    table = {label: scaled(key, nodes[0]) for label, key in table.items()}
    order = keying.key(keys[SHUFFLE], epoch)
    table |= {each.node.label: scaled(order, each) for each in shuffles + own_samplers}
    if split:
        # The ranks' seeds may differ, and the order that they share must not.
        unshared = StreamKey((), loader.name_since({}), epoch)
        shared = _own_key(loader, Derived.RANK, unshared, passes)
        for each in split:
            key = shared if each in shuffles + own_samplers else unshared
            table[each.node.label] = scaled(keying.key(key, epoch), each)
    return table


def _operators(nodes: list[_Placed], key: Key) -> dict[bytes, Key]:
    """Operators of one class draw alike in all maps, as the first of that class does."""
    firsts, maps = _session.keying.memory.firsts, {}  # type: ignore[var-annotated]
    for node in (each.node for each in nodes):
        if isinstance(node, Map) and isinstance(node.function, rows.Operations):
            steps = (
                step.transform if isinstance(step, private.OnArrays) else step for step in node.function.steps
            )
            for number, transform in enumerate(step for step in steps if isinstance(step, Transform)):
                label = label_of_operator(transform)
                firsts.setdefault(label.hex(), [node.label.hex(), number])
                maps.setdefault(label, set()).add(node.label)
    table = {}
    for label, holders in maps.items():
        first_map, number = bytes.fromhex(firsts[label.hex()][0]), firsts[label.hex()][1]
        if holders != {first_map}:
            renamed = dict.fromkeys(holders, first_map) | {label: tag(Stream.MINDSPORE) + encode(number)}
            table[label] = key._replace(renamed=renamed)
    return table


def epochs_of(owner: object) -> Epochs | None:
    """Return the epochs of one of our iterators, or of a dataset that feeds one of MindSpore's."""
    return vars(owner).get(_ATTRIBUTE)


def _make_iterator(
    make: Function, iterator: Any, dataset: stock.Dataset, columns: object, num_epochs: int, *args: Any
) -> None:
    make(iterator, dataset, columns, num_epochs, *args)
    if not frames.in_reader() and _loaders_by_head(dataset):
        done = dataset.get_init_step() // dataset.get_dataset_size() if dataset.get_init_step() else 0
        count = ENDLESS if num_epochs == -1 else num_epochs
        vars(iterator)[_ATTRIBUTE] = Epochs(weakref.ref(dataset), count, done or private.initial_epoch())


def _feed(parse: Function, dataset: Covered, /, *args: Any) -> Any:
    """MindSpore's own pipeline reads ahead into later epochs, so the first one's keys have to serve them all."""
    iterator, _ = private.consumer_of(dataset)
    if iterator is not None and not frames.in_reader() and _loaders_by_head(dataset):
        iterators.follow_model(dataset.reading_plan())
        epochs = Epochs(lambda: dataset, first=private.initial_epoch())
        epochs.begin()
        vars(iterator).setdefault(_ATTRIBUTE, []).append(epochs)
    return parse(dataset, *args)


def count_stock_epoch(iterator: stock.Iterator) -> None:
    """One of MindSpore's iterators begins an epoch. Count it for our datasets beneath, unless it is the first."""
    attributes = vars(iterator)
    if attributes.get(f"{_ATTRIBUTE}_begun"):
        for epochs in attributes.get(_ATTRIBUTE, ()):
            epochs.begin()
    attributes[f"{_ATTRIBUTE}_begun"] = True


def _seeding(word: str, stock_function: Function, seed: int) -> Any:
    result = stock_function(seed)
    if is_script():
        _session.ledger.seeded(word, seed)
    return result


def _set_main_seed(set_seed: Function, seed: int) -> None:
    """Run `mindspore.set_seed`, and mark the `config.set_seed` that it calls as coming from there."""
    token = _setting_main_seed.set(True)
    try:
        _seeding(Stream.MINDSPORE_OPERATORS, set_seed, seed)
    finally:
        _setting_main_seed.reset(token)


def _set_dataset_seed(set_seed: Function, seed: int) -> None:
    """It seeds numpy's and Python's generators too."""
    if not is_script():
        return set_seed(seed)  # type: ignore[no-any-return]
    has_main_seed = not _session.ledger.is_unseeded(Stream.MINDSPORE_OPERATORS)
    if has_main_seed and _session.topology().process_count > 1 and not _setting_main_seed.get():
        # Suites work the rank and the number of workers into this seed.
        return internally(set_seed, seed)  # type: ignore[no-any-return]
    set_seed(seed)
    # A script that puts back what get_seed() told it means "no seed".
    _session.ledger.seeded(Stream.MINDSPORE, None if seed in (NO_SEED, _session.seeds.default()) else seed)


def install(session: Session) -> None:
    """Report the script's seeds, and key each iterator."""
    global _session
    _session = session
    surround_everywhere(config.set_seed, _set_dataset_seed)
    surround_everywhere(mindspore.set_seed, _set_main_seed)
    surround_everywhere(mindspore.manual_seed, functools.partial(_seeding, Stream.MINDSPORE_DEFAULT))
    for ours in (iterators.TupleIterator, iterators.DictIterator):
        swap.wrap(ours, "__init__", _make_iterator)
    swap.wrap(Covered, "parse", _feed)
