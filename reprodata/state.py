"""Where a reader stands, and the stored form of that: see docs/guarantee.md."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from reprodata.errors import StateError, warn
from reprodata.pipeline.batching import Batch, Group
from reprodata.pipeline.node import Node, describe
from reprodata.pipeline.order import Repeat
from reprodata.pipeline.run import measure
from reprodata.pipeline.stages import Map

FORMAT = 1


class Place(NamedTuple):
    """`position` counts the batches that all ranks together have received in `epoch`."""

    epoch: int
    position: int = 0
    last: tuple[int, Callable[[], str | None]] | None = None  # a stream's last batch: its index and digest


@attrs.frozen
class Layout:
    """What a position means. It is only good for a reader with the same seed, name, pipeline and lengths."""

    seed: str
    name: str
    pipeline: str
    lengths: list[int]
    groups: list[list[int]]  # the width and shift of each stage that may change its width on resume

    @classmethod
    def of(
        cls, root: Node, seed: str, name: str, sizes: Mapping[Node, Any], shifts: Mapping[Node, int]
    ) -> "Layout":
        sources = [node for node in root.walk() if not node.inputs]
        groups = [node for node in _spine(root) if isinstance(node, Group)]
        text = describe(root, vague=sources + groups)
        text += "".join(
            " dropping the last batch" for node in groups if isinstance(node, Batch) and node.drop_last
        )
        lengths = [sizes[node] for node in sources if node.indexed]
        return cls(seed, name, text, lengths, [[node.width, shifts.get(node, 0)] for node in groups])


def _spine(root: Node) -> list[Node]:
    """The last stages of an indexed pipeline, as far back as a position can be followed. The first comes first."""
    spine: list[Node] = []
    while root.indexed and isinstance(root, Map | Repeat | Group):
        spine.insert(0, root)
        root = root.inputs[0]
    return spine


def dump(layout: Layout, place: Place) -> dict[str, Any]:
    digest = place.last and place.last[1]()
    return {
        "format": FORMAT,
        **attrs.asdict(layout),
        "epoch": place.epoch,
        "position": place.position,
        "last": [place.last[0], digest] if place.last and digest else None,
        "numpy": np.__version__,
    }


def _count(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and 0 <= int(value) < 1 << 63


def _pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and _count(value[0])


_TEXT = "a string", lambda value: isinstance(value, str)
_FIELDS: dict[str, tuple[str, Any]] = {
    "format": ("a positive integer", lambda value: _count(value) and value > 0),
    **dict.fromkeys(("seed", "name", "pipeline", "numpy"), _TEXT),
    **dict.fromkeys(("epoch", "position"), ("an integer of at least 0", _count)),
    "lengths": ("a list of integers", lambda value: isinstance(value, list) and all(map(_count, value))),
    "groups": (
        "a list of [width, shift] pairs",
        lambda value: (
            isinstance(value, list) and all(_pair(it) and it[0] > 0 and _count(it[1]) for it in value)
        ),
    ),
    "last": (
        "None or [index, digest]",
        lambda value: value is None or (_pair(value) and isinstance(value[1], str)),
    ),
}


def parse(state: object) -> tuple[Layout, Place]:
    if not isinstance(state, Mapping):
        hint = " Pass it through json.loads first." if isinstance(state, str | bytes) else ""
        raise StateError(
            f"A state is the dict that state_dict() returned, not a {type(state).__name__}.{hint}"
        )
    for field, (wanted, valid) in _FIELDS.items():
        if field not in state:
            raise StateError(f"The state has no {field!r}. Pass the whole dict that state_dict() returned.")
        if not valid(state[field]):
            raise StateError(
                f"The state's {field!r} is {state[field]!r}, not {wanted}. Pass it as it was saved."
            )
        if field == "format" and state[field] > FORMAT:
            raise StateError(
                f"The state has format {state[field]}, and this release reads {FORMAT}. Upgrade reprodata."
            )
    groups = [[int(width), int(shift)] for width, shift in state["groups"]]
    layout = Layout(state["seed"], state["name"], state["pipeline"], list(map(int, state["lengths"])), groups)
    last = state["last"] and (int(state["last"][0]), functools.partial(str, state["last"][1]))
    return layout, Place(int(state["epoch"]), int(state["position"]), last)


def warn_of_numpy(state: Mapping[str, Any]) -> None:
    if state["numpy"] != np.__version__:
        warn(
            f"The state was saved with numpy {state['numpy']}, and this is {np.__version__}. The order and "
            "np.random.* draws are unchanged, but numpy may have changed the streams of Generator methods."
        )


def translate(saved: Layout, place: Place, ours: Layout, root: Node) -> tuple[Place, dict[Node, int]]:
    """The saved place in terms of this pipeline's batch size, and the shifts that make its steps start there."""
    for field, what in (
        ("seed", "seed"),
        ("name", "name"),
        ("pipeline", "pipeline"),
        ("lengths", "dataset length"),
    ):
        if getattr(saved, field) != getattr(ours, field):
            raise StateError(
                f"The state is from another {what}: it has {getattr(saved, field)!r}, and this reader has "
                f"{getattr(ours, field)!r}. Build the reader as it was, or start an epoch with set_epoch()."
            )
    if len(saved.groups) != len(ours.groups):
        raise StateError(
            f"The state's 'groups' is {saved.groups}, which does not fit. Pass it as it was saved."
        )
    spine = _spine(root)
    shifts: dict[Node, int] = {}
    if not place.position or not spine:
        return place, shifts
    old_groups = dict(zip((node for node in spine if isinstance(node, Group)), saved.groups, strict=True))
    sizes: dict[Node, Any] = measure(root)
    old_sizes = [sizes[spine[0].inputs[0]]]  # of the input of each stage, at the saved widths
    for node in spine:
        size = old_sizes[-1]
        if isinstance(node, Group):
            width, shift = old_groups[node]
            node, size = attrs.evolve(node, width=width), node.after_shift(size, shift)
        old_sizes.append(node.measure([size]))

    def convert(depth: int, position: int) -> int:
        if depth < 0:
            return position
        node, size = spine[depth], old_sizes[depth]
        if isinstance(node, Group):
            width, shift = old_groups[node]
            used = convert(depth - 1, position * width + shift)
            if position * width + shift >= size:  # the last batch has been had, whatever its size
                return measure(node, shifts)[node] or 0
            position, shifts[node] = divmod(used, node.width)
            return position
        if isinstance(node, Repeat) and size:
            laps, position = divmod(position, size)
            position = convert(depth - 1, position)
            if any(shifts.values()):
                raise StateError(
                    "With repeat() after batch(), another batch size can only take over where one of its own "
                    "batches begins. Keep the batch size, or put repeat() before batch()."
                )
            return laps * sizes[node.inputs[0]] + position  # type: ignore[no-any-return]
        return convert(depth - 1, position)

    return place._replace(position=convert(len(spine) - 1, place.position)), shifts


class Cursor:
    """A reader's position. Readers that are views of one another share one."""

    def __init__(self) -> None:
        self.upcoming = 0  # the epoch that the next loop takes
        self.place = Place(0)  # what a state would say
        self.layout: Layout | None = None  # what that place means; None between epochs
        self.loaded = False  # whether the next loop is to go on from that place
        self.chosen = False  # whether the program, and not counting, chose the next epoch
        self.owner: object = None  # the loop that moves the place
        self.skipped = 0

    def set_epoch(self, epoch: int) -> None:
        if not (self.loaded and self.place.epoch == epoch):
            self.place, self.layout, self.loaded = Place(epoch), None, False
        self.upcoming, self.chosen, self.owner = epoch, True, None

    def load(self, layout: Layout, place: Place) -> None:
        self.place, self.layout, self.loaded = place, layout, True
        self.upcoming, self.chosen, self.owner = place.epoch, True, None

    def pass_to(self, epoch: int, owner: object = None) -> None:
        """Stand at the start of `epoch`, having read those before it."""
        self.upcoming, self.place, self.layout = epoch, Place(epoch), None
        self.loaded, self.chosen, self.owner = False, False, owner
