"""Copy a stored row for a stage to write to, without copying what it has in common with other rows.

An object is *common* if two different rows lead to it. That follows from the rows alone, so nothing else that the
program holds can change a sample. What a sample gets in place of a common object depends on the object:

- A small list, dict, array or tensor is copied like the rest of the row. So is a small record of such things, if its
  class defines `==`, as a dataclass does.
- A large array is a read-only view. The user's own array keeps its flags.
- Anything else is the object itself, so it can be a key of the program's dicts. Only a container or record that holds
  arrays is rebuilt, once, round read-only views.

Most rows hold nothing but small containers, and then no other row is looked at. Otherwise the rows are surveyed in
order, and only as far as it takes to answer.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from reprodata.pipeline.copying import IMMUTABLE, Memo, is_record, is_subclass, keep, members, snapshot
from reprodata.tensors import is_tensor

# A value is large from this many bytes on, with all that it holds. Containers count by what a copy costs, so that
# 1,000 entries of a dict or 20,000 items of a list are large.
LARGE = 1_000_000
_ENTRY_BYTES, _ITEM_BYTES = 1000, 50
_ndarray = np.ndarray


def _mutable_members(value: Any) -> list[Any]:
    kind = type(value)
    if kind is _ndarray and not value.dtype.hasobject:
        return []
    inside = value if kind is tuple or kind is list else value.values() if kind is dict else members(value)
    if len(inside) > 16 and IMMUTABLE.issuperset(map(type, inside)):
        return []
    return [member for member in inside if type(member) not in IMMUTABLE]


def _are_small_builtins(values: list[Any]) -> bool:
    """A quick test for most rows: together, these are a small nest of tuples, lists, dicts and plain arrays."""
    size, unvisited = 0, values[:]
    for each in unvisited:
        kind = type(each)
        if kind is _ndarray and not each.dtype.hasobject:
            size += each.nbytes
        elif kind is list or kind is tuple or kind is dict:
            size += len(each) * (_ENTRY_BYTES if kind is dict else _ITEM_BYTES)
            if size < LARGE:
                unvisited += _mutable_members(each)
        else:
            return False
    return size < LARGE


def _has_identity(value: object) -> bool:
    """Whether `value` is a record that equals only itself, so that a copy cannot stand for it."""
    return type(value).__eq__ is object.__eq__ and is_record(value)


def _own_size(value: Any) -> int:
    """The bytes that `value` counts for, without its members."""
    if isinstance(value, dict | set):
        return len(value) * _ENTRY_BYTES
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, bytearray):
        return len(value)
    if is_tensor(value) or is_subclass(type(value), "pandas", "DataFrame", "Series"):
        return math.prod(value.shape) * 4
    return len(members(value)) * _ITEM_BYTES


def _is_small(value: object, known: set[int]) -> bool:
    """Whether `value` is under the limit. `known` has the ids of values that are, and gains those found here."""
    if id(value) in known:
        return True
    size, seen, unvisited = 0, {id(value)}, [value]
    for each in unvisited:
        size += _own_size(each)
        if size >= LARGE:
            return False
        for member in _mutable_members(each):
            if id(member) not in seen and not _has_identity(member):
                seen.add(id(member))
                unvisited.append(member)
    known |= seen
    return True


def _is_always_copied(value: object, small: set[int]) -> bool:
    """Whether each sample gets a copy of `value` even if other rows have it too."""
    if is_record(value) and (_has_identity(value) or not _mutable_members(value)):
        return False
    return _is_small(value, small)


def _with_read_only_arrays(value: object) -> object:
    """`value` itself, or if it holds arrays, an equal that has read-only views of them."""
    memo: Memo = {}
    seen, unvisited, has_arrays = {id(value)}, [value], False
    for each in unvisited:
        if isinstance(each, np.ndarray):
            view = memo[id(each)] = each.view()
            view.flags.writeable, has_arrays = False, True
        elif _has_identity(each) or not members(each):
            memo[id(each)] = each
        else:
            for member in _mutable_members(each):
                if id(member) not in seen:
                    seen.add(id(member))
                    unvisited.append(member)
    return snapshot(value, memo) if has_arrays else value


class StoredRows:
    """Copies the rows of one source, for one worker and epoch. `list_rows` gives all of them, if that is needed."""

    def __init__(self, list_rows: Callable[[], Iterable[object]]) -> None:
        self._common: set[int] = set()
        self._survey, self._surveyed = self._visit_rows(list_rows), False
        # By the id of a common object that is not copied: that object, and what samples get for it.
        self._stand_ins: dict[int, tuple[object, object]] = {}

    @property
    def shares_objects(self) -> bool:
        """Whether a sample has been given a common object that a stage could write to."""
        return any(not isinstance(each, _ndarray) for each, _ in self._stand_ins.values())

    def copy(self, row: Any) -> Any:
        """The sample for `row`. The row itself is always copied, however often the source has it."""
        if type(row) in IMMUTABLE:
            return row
        if not (unvisited := _mutable_members(row)) or _are_small_builtins(unvisited):
            return snapshot(row, {})
        memo: Memo = {}
        small: set[int] = set()
        seen = {id(row)}
        for each in unvisited:
            if id(each) in seen:
                continue
            seen.add(id(each))
            if id(each) not in self._stand_ins:
                is_own = self._surveyed and id(each) not in self._common
                if is_own or _is_always_copied(each, small) or not self._is_common(each):
                    unvisited += _mutable_members(each)
                    continue
                self._stand_ins[id(each)] = each, _with_read_only_arrays(each)
            memo[id(each)] = self._stand_ins[id(each)][1]
            # What leaves the reader has arrays and tensors of its own.
            if memo[id(each)] is each and not is_tensor(each):
                keep(each)
        return snapshot(row, memo)

    def _is_common(self, value: object) -> bool:
        return id(value) in self._common or any(id(value) in self._common for _ in self._survey)

    def _visit_rows(self, list_rows: Callable[[], Iterable[object]]) -> Iterator[None]:
        """Add to `_common`, and yield after each row. No object is visited more than twice."""
        listed = list(list_rows())
        rows = dict(zip(map(id, listed), listed, strict=True))
        first_row: dict[int, int] = {}
        for number, row in rows.items():
            unvisited = _mutable_members(row)
            for each in unvisited:
                if (key := id(each)) == number or key in self._common or first_row.get(key) == number:
                    continue
                if key in first_row or key in rows:
                    self._common.add(key)
                first_row[key] = number
                if key not in rows:
                    unvisited += _mutable_members(each)
            yield
        self._surveyed = True
