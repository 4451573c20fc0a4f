"""Give each object under a root its path, such as `("transforms", "[2]", "rng")`.

An object's path is its shortest one, and the alphabetically first of equals. A container of over `LONG` items is
passed over unless one of its first 8 leads to what is wanted. A search comes back to those containers when all else is
done, so the rule chooses between paths and hides nothing. A held generator's path keys its stream, so all this is a
stored format.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from reprodata.keys import Member
from reprodata.scope.reach.bulk import FIRST, Kinds, Sieve, is_method_of
from reprodata.scope.reach.members import ATOMS, Members, members_of, stored_items, unwrapped

Path = tuple[str, ...]
Wanted = Callable[[object], bool]

LONG = 256
_SLICE = 4096  # a container's items are ruled out so many at a time


class Reached(NamedTuple):
    """An object, and its path from the root."""

    path: Path
    thing: Any


class _Place(NamedTuple):
    """An object, and its path as a link to its holder's place. Whole paths would make a chain quadratic."""

    order: tuple[int, str]  # the rank of the holder's path within its level, and the step from there
    holder: "_Place | None"
    thing: Any

    def reached(self) -> Reached:
        steps, place = [], self
        while place.holder is not None:
            steps.append(place.order[1])
            place = place.holder
        return Reached(tuple(reversed(steps)), self.thing)


class _Walk:
    """One breadth-first walk. With `kinds`, it skips the items of containers that cannot lead to an instance."""

    def __init__(
        self, wanted: Wanted, kinds: Kinds | None, seen: dict[int, object], *, thorough: bool = False
    ) -> None:
        self.wanted, self.kinds, self.thorough = wanted, kinds, thorough
        self.seen = seen  # by id, in the order of the walk
        self.sieve = None if kinds is None else Sieve(kinds, seen, thorough=thorough)
        self.passed_over: list[_Place] = []

    def places(self, root: object) -> Iterator[_Place]:
        """All but what lies in the long containers that are passed over."""
        return self._descend([_Place((0, ""), None, root)], self._items_unless_long)

    def remaining_places(self) -> Iterator[_Place]:
        """What `places` has passed over."""
        for place in self.passed_over:
            items = self._below(place, 0, self._stored_items(place, place.thing))
            yield from self._descend(list(items), self._stored_items)

    def _descend(self, level: list[_Place], items_of: Callable[[_Place, Any], Members]) -> Iterator[_Place]:
        while level:
            below: list[Iterable[_Place]] = []
            by_order = operator.attrgetter("order")
            for rank, (_, equals) in enumerate(itertools.groupby(sorted(level, key=by_order), by_order)):
                for order, holder, wrapped in equals:
                    thing = unwrapped(wrapped)
                    if id(thing) in self.seen or issubclass(type(thing), ATOMS):
                        continue
                    self.seen[id(thing)] = thing
                    yield (place := _Place(order, holder, thing))
                    if not self.wanted(thing):
                        members = self._below(
                            place, rank, members_of(thing, functools.partial(items_of, place))
                        )
                        # A caller may stop within this level. But what has been seen by now decides a long container.
                        is_short = type(thing) in (list, tuple, dict) and len(thing) <= LONG  # type: ignore[arg-type]
                        below.append(members if is_short else list(members))
            level = list(itertools.chain.from_iterable(below))

    def _below(self, place: _Place, rank: int, members: Members) -> Iterator[_Place]:
        return (
            _Place((rank, str(step)), place, each)
            for step, each in members
            if id(each) not in self.seen and not issubclass(type(each), ATOMS)
        )

    def _items_unless_long(self, place: _Place, container: Any) -> Members:
        items = dict.values(container) if isinstance(container, dict) else container
        if len(container) > LONG and not self._leads_to_wanted(list(itertools.islice(items, FIRST))):
            self.passed_over.append(place)
        else:
            yield from self._numbered(container, list(items))

    def _stored_items(self, _: _Place, container: Any) -> Members:
        return self._numbered(container, stored_items(container))

    def _numbered(self, container: Any, items: list[object]) -> Members:
        keys: list[object] = []
        for start in range(0, len(items), _SLICE):
            some = items[start : start + _SLICE]
            if self.sieve is None or self.sieve.may_hold(some):
                if not keys and issubclass(type(container), dict):
                    keys = list(dict.keys(container))
                for number, item in enumerate(some, start):
                    key = keys[number] if keys else number
                    yield Member.ITEM.format(key if isinstance(key, str | int) else number), item

    def _leads_to_wanted(self, items: list[object]) -> bool:
        if self.sieve is not None and not self.sieve.may_hold(items):
            return False
        known = len(self.seen)
        try:
            return any(
                self.wanted(each.thing)
                for each in _Walk(self.wanted, self.kinds, self.seen, thorough=self.thorough).places(items)
            )
        finally:
            while len(self.seen) > known:
                self.seen.popitem()


def reachable(
    root: object, wanted: Wanted = lambda _: False, *, towards: Kinds | None = None
) -> Iterator[Reached]:
    """Each object under `root`, once and breadth first. Numbers, strings and long containers' items are left out.

    What is `wanted` is not looked into, and makes a long container worth walking. With `towards`, which
    must include all that is wanted, data that leads to no instance of those classes is left out too.
    """
    return map(_Place.reached, _Walk(wanted, towards, {}).places(root))


def search(root: object, kinds: Kinds, expected: Collection[Path] | None = None) -> list[Reached]:
    """Every instance of `kinds` under `root`, and every built-in method that is bound to one.

    A worker passes the paths that the consumer's search of the same root gave. If all of these `expected` paths
    lie outside the long containers, it does not read those again, which would copy each page of a fork's data.
    """
    if expected is not None:
        found = _search(root, kinds, thorough=False)
        if {path for path, _ in found}.issuperset(expected):
            return found
    return _search(root, kinds, thorough=True)


def _search(root: object, kinds: Kinds, *, thorough: bool) -> list[Reached]:
    walk = _Walk(lambda thing: issubclass(type(thing), kinds), kinds, {}, thorough=thorough)
    places = itertools.chain(walk.places(root), walk.remaining_places() if thorough else ())
    return [each.reached() for each in places if walk.wanted(each.thing) or is_method_of(each.thing, kinds)]
