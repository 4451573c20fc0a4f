"""Carry a saved position over to this reader, or refuse it."""

import attrs

from reprodata.errors import StateError
from reprodata.pipeline.node import Group, Node, after_shift, measure
from reprodata.pipeline.order import Repeat
from reprodata.reading.position import Fingerprint, Position, Start, final_groups, final_stages


def translate(saved: Fingerprint, position: Position, ours: Fingerprint, root: Node) -> Start:
    """The saved position in terms of this pipeline's batch size, and the shifts that make its steps start there."""
    for what, then, now in (
        ("seed", saved.seed, ours.seed),
        ("name", saved.name, ours.name),
        ("pipeline", saved.pipeline, ours.pipeline),
        ("dataset length", saved.lengths, ours.lengths),
    ):
        if then != now:
            raise StateError(
                f"The state is from another {what}: it has {then!r}, and this reader has {now!r}. "
                "Build the reader as it was, or start an epoch with set_epoch()."
            )
    if len(saved.groups) != len(ours.groups):
        groups = [list(steps) for steps in saved.groups]
        raise StateError(f"The state's 'groups' is {groups}, which does not fit. Pass it as it was saved.")
    if not position.batches or not final_stages(root):
        return Start(position)
    return _regrouped(saved, position, root)


def _regrouped(saved: Fingerprint, position: Position, root: Node) -> Start:
    """Follow the position down the final stages at their saved widths, and up again at the present ones."""
    stages, sizes = final_stages(root), measure(root)
    old_steps = dict(zip(final_groups(root), saved.groups, strict=True))
    old_sizes = [sizes[stages[0].inputs[0]] or 0]  # of the input of each stage
    for node in stages:
        size = old_sizes[-1]
        if isinstance(node, Group):
            width, shift = old_steps[node]
            node, size = attrs.evolve(node, width=width), after_shift(size, shift)
        old_sizes.append(node.measure([size]) or 0)
    shifts: dict[Node, int] = {}

    def convert(depth: int, done: int) -> int:
        if depth < 0:
            return done
        node, size = stages[depth], old_sizes[depth]
        if isinstance(node, Group):
            width, shift = old_steps[node]
            used = convert(depth - 1, done * width + shift)
            if done * width + shift >= size:  # the last batch has been had, whatever its size
                return measure(node, shifts)[node] or 0
            done, shifts[node] = divmod(used, node.width)
            return done
        if isinstance(node, Repeat) and size:
            passes, done = divmod(done, size)
            done = convert(depth - 1, done)
            if any(shifts.values()):
                raise StateError(
                    "With repeat() after batch(), another batch size can only take over where one of its own "
                    "batches begins. Keep the batch size, or put repeat() before batch()."
                )
            return passes * (sizes[node.inputs[0]] or 0) + done
        return convert(depth - 1, done)

    return Start(position._replace(batches=convert(len(stages) - 1, position.batches)), shifts)
