"""Carry a saved position over to this reader. It is refused if samples would be lost or read twice."""

from typing import NoReturn

import attrs

from reprodata.errors import StateError
from reprodata.pipeline.node import ENDLESS, Group, Node, after_shift, measure, size_of
from reprodata.pipeline.order import Repeat
from reprodata.reading.lengthening import Counts, as_saved, common_start, saved_counts
from reprodata.reading.position import Fingerprint, Position, Start, final_groups, final_stages

_FIX = "Build the reader as it was, or start an epoch with set_epoch()."


def translate(saved: Fingerprint, position: Position, ours: Fingerprint, root: Node) -> Start:
    """The saved position in terms of this pipeline's batch size, and the shifts that make its steps start there."""
    _require_same("seed", saved.seed, ours.seed)
    _require_same("name", saved.name, ours.name)
    _require_same_logical_workers(saved.logical_workers, ours.logical_workers, position)
    if (counts := saved_counts(saved.pipeline, root)) is None:
        _refuse("pipeline", saved.pipeline, ours.pipeline)
    if len(saved.groups) != len(ours.groups):
        groups = [list(steps) for steps in saved.groups]
        raise StateError(f"The state's 'groups' is {groups}, which does not fit. Pass it as it was saved.")
    if not position.batches:  # between epochs there is nothing to lose
        return Start(position)
    _require_same("dataset length", saved.lengths, ours.lengths)
    _require_same_files(saved, root)
    _require_same_samplers(saved, ours)
    # Where passes are counted as epochs, another count gives every later epoch other data.
    renumbered = position.epoch and any(isinstance(node, Repeat) and node.as_epochs for node in counts)
    start = None if renumbered else _followed(saved, position, root, counts)
    if start is None:
        raise StateError(
            f"The state is from the pipeline {saved.pipeline!r}. With {ours.pipeline!r}, the batches before its "
            f"position would not be the ones that were read. {_FIX}"
        )
    return start


def _refuse(what: str, then: object, now: object) -> NoReturn:
    raise StateError(
        f"The state is from another {what}: it has {then!r}, and this reader has {now!r}. {_FIX}"
    )


def _require_same(what: str, then: object, now: object) -> None:
    if then != now:
        _refuse(what, then, now)


def _require_same_logical_workers(then: int | None, now: int | None, position: Position) -> None:
    # A state with none fits one logical worker, which reads what the caller would, and any number between epochs.
    if then == now or (then is None and (now == 1 or not position.batches)):
        return
    raise StateError(
        f"The state was taken with {then or 'no'} logical workers, and this reader has {now or 'none'}. Pass "
        f"logical_workers={then or 1}, or --logical-workers {then or 1} to `reprodata run`."
    )


def _require_same_files(saved: Fingerprint, root: Node) -> None:
    sources = (node for node in root.walk() if not node.inputs)
    if any(then and not node.has_contents(then) for then, node in zip(saved.contents, sources, strict=False)):
        raise StateError(
            "The state is from another list of files or parts: one has been added, removed, renamed or moved in "
            "the list, so some would be read twice and some never. Restore it, or start an epoch with set_epoch()."
        )


def _require_same_samplers(saved: Fingerprint, ours: Fingerprint) -> None:
    for then, now in zip(saved.samplers, ours.samplers, strict=False):
        if then.ranks != now.ranks:
            raise StateError(
                f"The state was taken on a world size of {then.ranks}, and this is {now.ranks}. Your sampler splits "
                f"the data, so it cannot be split anew inside an epoch. Resume on {then.ranks}, or start an epoch "
                "with set_epoch()."
            )
        _require_same("batch size of the sampler", then.batch_size, now.batch_size)


class _Moved(Exception):
    """What has been read is not the start of this pipeline."""


def _followed(saved: Fingerprint, position: Position, root: Node, counts: Counts) -> Start | None:
    """Follow the position down the final stages as they were saved, and up again as they are."""
    stages, sizes = final_stages(root), measure(root)
    base = stages[0].inputs[0] if stages else root
    old_steps = dict(zip(final_groups(root), saved.groups, strict=True))
    old_base = size_of(as_saved(base, counts))
    old_sizes = [
        ENDLESS if old_base is None or not base.indexed else old_base
    ]  # of each stage's input, and the end
    for node in stages:
        size = old_sizes[-1]
        if isinstance(node, Group):
            width, shift = old_steps[node]
            node, size = attrs.evolve(node, width=width), after_shift(size, shift)
        elif isinstance(node, Repeat) and node in counts:
            node = attrs.evolve(node, count=counts[node])
        old_sizes.append(node.measure([size]) or 0)
    shifts: dict[Node, int] = {}

    def convert(depth: int, done: int) -> int:
        done = min(done, old_sizes[depth + 1])  # the ranks' last step may have been padded
        if depth < 0:
            if done > common_start(base, counts, replay_is_checked=position.last is not None):
                raise _Moved
            return done
        node, size = stages[depth], old_sizes[depth]
        lengthened = any(each in counts for each in node.inputs[0].walk())
        if isinstance(node, Group):
            width, shift = old_steps[node]
            used = convert(depth - 1, done * width + shift)
            if (
                done * width + shift >= size and not lengthened
            ):  # the last batch has been had, whatever its size
                return measure(node, shifts)[node] or 0
            done, shifts[node] = divmod(used, node.width)
            return done
        if isinstance(node, Repeat) and size:
            if lengthened and done > size:
                raise _Moved
            passes, done = (0, done) if lengthened else divmod(done, size)
            done = convert(depth - 1, done)
            if any(shifts.values()):
                raise StateError(
                    "With repeat() after batch(), another batch size can only take over where one of its own "
                    "batches begins. Keep the batch size, or put repeat() before batch()."
                )
            return passes * (sizes[node.inputs[0]] or 0) + done
        return convert(depth - 1, done)

    try:
        return Start(position._replace(batches=convert(len(stages) - 1, position.batches)), shifts)
    except _Moved:
        return None
