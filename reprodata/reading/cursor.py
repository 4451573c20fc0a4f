"""Where a reader stands: between epochs, inside one, or at a restored position that no loop has taken up yet.

    Between --a loop begins--> Inside --the loop ends--> Between
    any --load_state_dict--> Restored --the first batch is received--> Inside
    any --set_epoch--> Between, except that a position restored inside that very epoch is kept

A `Tracker` owns the cursor and is the only code that replaces it. Everyone else reads `tracker.cursor`.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import attrs

from reprodata.execution import epoch_calls
from reprodata.execution.monitor import Monitor
from reprodata.pipeline.node import Node, Omitted
from reprodata.reading.position import Fingerprint, Position
from reprodata.reading.samples import Delivery
from reprodata.scope.loop_keys import LoopKeys


@attrs.frozen
class Between:
    """No epoch is under way.

    Attributes:
        next_epoch: The epoch of the next loop.
        is_chosen: The program chose that epoch on the reader itself, which overrides a sampler's `set_epoch`.
        by_set_epoch: A call of `set_epoch`, on the reader or on a source or sampler, named that epoch.
    """

    next_epoch: int
    is_chosen: bool = False
    by_set_epoch: bool = False

    @property
    def position(self) -> Position:
        """The start of the next epoch."""
        return Position(self.next_epoch)


@attrs.define(eq=False)
class Inside:
    """A loop has begun and has not reached its end. That loop updates `reached` as it hands out batches.

    Attributes:
        fingerprint: The reader as it was when the loop began.
        reached: The position, or a function that returns it where steps are too quick to make one each time.
        is_open: False once the program has left the loop, by `break` or an exception.
    """

    fingerprint: Fingerprint
    reached: Position | Callable[[], Position]
    is_open: bool = True

    is_chosen: ClassVar[bool] = False
    by_set_epoch: ClassVar[bool] = False

    @property
    def position(self) -> Position:
        """The position after the last batch that the consumer received."""
        return self.reached() if callable(self.reached) else self.reached

    @property
    def next_epoch(self) -> int:
        """The epoch of the next loop, which never goes on with this one."""
        return self.position.epoch + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Inside, (self.fingerprint, self.position, False)


@attrs.frozen
class Restored:
    """A state has been loaded, and the next loop goes on from `position`.

    Attributes:
        fingerprint: The reader that saved the state.
        position: Where that reader stood.
        by_set_epoch: A call of `set_epoch` named an epoch since the last loop.
    """

    fingerprint: Fingerprint
    position: Position
    by_set_epoch: bool = False

    is_chosen: ClassVar[bool] = True

    @property
    def next_epoch(self) -> int:
        """The epoch of the next loop."""
        return self.position.epoch


Cursor = Between | Inside | Restored


class Tracker:
    """Owns a reader's cursor, and what else lasts from loop to loop. Views of one reader share one.

    Attributes:
        cursor: Where the reader stands.
        owner: Who moves the cursor now: the `Inside` of the latest loop, or a drop-in's object that reads for it.
        created: When the tracker was made, on the clock of `epoch_calls.tick`.
        sampler_epoch: What the program has passed to its sampler's `set_epoch` for the next loop.
        keys: Under `reprodata run`, the keys of the next loop.
        after_worker_init: Under `reprodata run`, makes other keys from the seeds that a `worker_init_fn` set.
        omitted: Under `reprodata run`, what the sampler leaves out of the next loop.
        followers: Each batch that the consumer receives is added to each of these lists.
        monitor: The statistics and warnings of all loops.
    """

    def __init__(self) -> None:
        self.cursor: Cursor = Between(0)
        self.owner: object = None
        self.created = epoch_calls.tick()
        self._last_followed_call = 0
        self.sampler_epoch: int | None = None
        self.keys: LoopKeys | None = None
        self.after_worker_init: Callable[[Any], LoopKeys | None] | None = None
        self.omitted = Omitted()
        self.followers: dict[object, list[Delivery]] = {}
        self.monitor = Monitor()

    def __getstate__(self) -> dict[str, Any]:
        # Another process has its own loops, and its own clock of set_epoch calls.
        monitor = Monitor()
        monitor.skipped = self.monitor.skipped
        local = dict.fromkeys(("owner", "after_worker_init"))
        return (
            vars(self) | local | {"created": 0, "_last_followed_call": 0, "monitor": monitor, "followers": {}}
        )

    @contextlib.contextmanager
    def following(self) -> Iterator[Callable[[], Delivery | None]]:
        """Give a function that returns the batch received since its last call, or None unless there was just one."""
        received = self.followers[token := object()] = []

        def latest() -> Delivery | None:
            only = received[0] if len(received) == 1 else None
            received.clear()
            return only

        try:
            yield latest
        finally:
            del self.followers[token]

    def choose_epoch(self, epoch: int) -> None:
        """Make `epoch` the next one. A position that was restored inside it is kept."""
        if not (isinstance(self.cursor, Restored) and self.cursor.next_epoch == epoch):
            self.cursor = Between(epoch, is_chosen=True, by_set_epoch=self.cursor.by_set_epoch)
        self.owner = None

    def set_epoch(self, epoch: int, *, on_reader: bool = True) -> None:
        """The program has called `set_epoch`, on the reader or else on a source or sampler."""
        if isinstance(self.cursor, Restored) and self.cursor.next_epoch == epoch:
            self.cursor = attrs.evolve(self.cursor, by_set_epoch=True)
        else:
            self.cursor = Between(epoch, is_chosen=on_reader, by_set_epoch=True)
        self.owner = None

    def restore(self, fingerprint: Fingerprint, position: Position) -> None:
        """Make the next loop go on from `position`. Earlier `set_epoch` calls on samplers no longer count."""
        self.cursor = Restored(fingerprint, position, self.cursor.by_set_epoch)
        self.owner = None
        self._last_followed_call = epoch_calls.tick()
        self.sampler_epoch = None

    def follow_epoch_calls(self, root: Node, *, fixed: bool) -> None:
        """Take the next epoch from new `set_epoch` calls on sources and samplers, unless the reader had one too."""
        targets = epoch_calls.targets(root, self.created)
        calls = {call.serial: (call, each.is_sampler) for each in targets if (call := each.call)}
        epoch = None
        for serial, (call, is_sampler) in sorted(calls.items()):
            if serial > self._last_followed_call and call.epoch is not None:
                epoch = call.epoch
                self._last_followed_call = serial
                call.mark_followed()
                if is_sampler:
                    self.sampler_epoch = epoch
        overridden = isinstance(self.cursor, Between) and self.cursor.is_chosen
        if epoch is not None and not fixed and not overridden:
            self.set_epoch(epoch if self.sampler_epoch is None else self.sampler_epoch, on_reader=False)

    def begin(self, loop: Inside) -> None:
        """A loop begins, and takes the cursor over from any other."""
        self.owner = loop
        self.sampler_epoch = None
        self.omitted = Omitted()
        if isinstance(self.cursor, Restored) and loop.position.batches:
            # The position stays restored until a batch arrives, so that a failed replay does not lose it.
            self.cursor = Restored(loop.fingerprint, loop.position)
        else:
            self.cursor = loop

    def advance(self, loop: Inside, position: Position) -> None:
        """The consumer of `loop` has received the batches up to `position`."""
        if self.owner is loop:
            loop.reached = position
            self.cursor = loop

    def finish(self, loop: Inside) -> None:
        """The consumer of `loop` has reached its end."""
        if self.owner is loop:
            self.pass_to(loop.next_epoch)

    def pass_to(self, epoch: int, owner: object = None, *, is_chosen: bool = False) -> None:
        """Stand at the start of `epoch`, as if those before it had been read."""
        self.cursor = Between(epoch, is_chosen)
        self.owner = owner
