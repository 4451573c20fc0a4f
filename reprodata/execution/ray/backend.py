"""Workers that are Ray actors, as the consumer sees them. The other side is in actor.py.

Ray places the actors and carries the messages. It is told to restart and retry nothing: a new actor must be sent
the epoch before any task, so the pool replaces one that is lost, as it does a process. An actor answers in the order
in which it was called, and only its oldest answer is waited for. Ray brings the answers to this node in the
background, while the program trains.

Ray waits for ever for room that never comes, and from outside that looks like a slow start. So each actor first
reserves its room as a placement group, which either appears within seconds or is an error.

Most of Ray's functions start a new cluster if there is none. None is called here unless Ray is connected.
"""

import contextlib
import os
import random
import signal
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any

from reprodata.errors import UsageError
from reprodata.execution.backend import Died, Event, Heartbeat, News
from reprodata.execution.executor import Executor
from reprodata.execution.processes.channel import pickled, raise_if_out_of_descriptors
from reprodata.execution.processes.child import GRACE
from reprodata.execution.ray.actor import Actor, ActorOrigin, define, ray, script_classes
from reprodata.execution.ray.packets import Inbox, Packet
from reprodata.execution.remote.pickling import cannot_travel
from reprodata.execution.remote.shipping import portable, ship
from reprodata.execution.spec import EpochSpec, WorkerOptions, WorkerSpec
from reprodata.execution.tasks import Read, Task

PATIENCE = 10.0  # seconds that the cluster gets to find room for a worker, unless `timeout` is longer
_ASIDE = "aside"  # the actor's second thread
_RemoteActor = ray.remote(concurrency_groups={_ASIDE: 1}, allow_out_of_order_execution=False)(Actor)


def _connect() -> None:
    if ray.is_initialized():
        return
    if not os.environ.get("RAY_ADDRESS"):
        raise UsageError('backend="ray" needs a cluster to join. Call ray.init() first, or set RAY_ADDRESS.')
    state = random.getstate()  # Ray picks its ports with the program's generator
    # Ray replaces the handler with which a trainer saves a checkpoint on pre-emption.
    termination = getattr(signal, "SIGBREAK", signal.SIGTERM)  # SIGBREAK on Windows
    handler = signal.getsignal(termination)
    try:
        ray.init()
    finally:
        random.setstate(state)
        if handler is not None and signal.getsignal(termination) is not handler:
            signal.signal(termination, handler)


def _require_connection() -> None:
    if not ray.is_initialized():
        raise UsageError("Ray was shut down while a reader had workers on it. Close the reader first.")


def _bundle(options: Mapping[str, Any]) -> dict[str, float]:
    """The room that an actor with these options takes."""
    amounts = {"CPU": options["num_cpus"], "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    if accelerator := options.get("accelerator_type"):
        amounts[f"accelerator_type:{accelerator}"] = 0.001  # as Ray writes this option
    bundle = {name: amount for name, amount in (amounts | (options.get("resources") or {})).items() if amount}
    # Ray refuses an empty bundle, and an actor with no placement group would wait for a missing label for ever.
    return bundle or {"memory": 1}


class _ActorWorker:
    def __init__(self, options: Mapping[str, Any], *arguments: object) -> None:
        self.parent, self.started, self.deadline = os.getpid(), time.monotonic(), 0.0
        self.answers: deque[futures.Future[Packet]] = deque()  # oldest first
        self.inbox = Inbox()
        self.classes: set[type] = set()  # those that it has been sent
        self.reads = False  # whether it has a stream, and so may have to replay
        self.beats = 0  # its last count of heartbeats
        self.asked: futures.Future[int] | None = None  # the next
        self.ending = "was given up"
        options = dict(options)
        labels = options.pop("label_selector", None)
        self.room = ray.util.placement_group(
            [_bundle(options)], bundle_label_selector=[labels] if labels else None
        )
        options["scheduling_strategy"] = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(
            self.room
        )
        self.placed = False
        self.actor = _RemoteActor.options(**options).remote(*arguments)

    def begin(self, executor: Executor) -> None:
        self.send(portable(executor.epoch))

    def send(self, task: Task | EpochSpec) -> None:
        _require_connection()
        try:
            packet = Packet(*pickled(task))
            classes = [cls for cls in script_classes(task, packet) if cls not in self.classes]
            definitions = list(map(define, classes))
        except Exception as error:
            raise cannot_travel(error) from error
        self.classes.update(classes)
        self.reads |= isinstance(task, Read)
        returned = self.inbox.borrower.collect_returned()
        self.answers.append(self.actor.answer.remote(packet, definitions, returned).future())

    def receive(self) -> Event:
        """The oldest answer, which is ready."""
        self.placed = True
        try:
            return self.inbox.open(self.answers.popleft().result())  # type: ignore[no-any-return]
        except (
            ray.exceptions.RayError,
            OSError,
        ) as error:  # the actor is gone, or the node that held its answer
            raise_if_out_of_descriptors(error)
            last_line = str(error).strip().rpartition("\n")[2]
            self.ending = f"was lost ({type(error).__name__}: {last_line[:300].rstrip('.')})"
            return Died()

    def has_progressed(self) -> bool:
        """Whether a replay has gone on since the last look. This never waits."""
        before = self.beats
        if self.asked is None:
            self.asked = self.actor.heartbeats.options(concurrency_group=_ASIDE).remote().future()
        elif self.asked.done():
            with contextlib.suppress(ray.exceptions.RayError):  # its answer will tell
                self.beats = self.asked.result()
            self.asked = None
        return self.beats > before

    def lacks_room(self, patience: float) -> bool:
        """Whether it has waited that long, and the cluster still has no place for it."""
        if not self.placed and time.monotonic() - self.started > patience:
            self.placed = ray.util.placement_group_table(self.room)["state"] != "PENDING"
            return not self.placed
        return False

    def _is_ours(self) -> bool:
        return os.getpid() == self.parent and ray.is_initialized()  # a fork holds a copy of this object

    def stop(self) -> None:
        if self._is_ours():
            self.actor.cancel.options(concurrency_group=_ASIDE).remote()
            self.answers = deque([self.actor.close.remote().future()])
            self.deadline = time.monotonic() + GRACE

    def join(self) -> None:
        if self._is_ours():
            futures.wait(self.answers, max(self.deadline - time.monotonic(), 0))
            self.abandon()

    def abandon(self) -> str:
        ray.kill(self.actor)
        ray.util.remove_placement_group(self.room)
        self.answers.clear()
        return self.ending


class Cluster:
    """The `Backend` for backend="ray"."""

    costly_messages = True

    def __init__(self, spec: WorkerSpec, options: WorkerOptions) -> None:
        _connect()
        self.options, self.actor_options = options, {"num_cpus": 1, **(options.ray_options or {})}
        try:
            _RemoteActor.options(**self.actor_options)
        except (TypeError, ValueError) as error:
            raise UsageError(f"Ray refuses ray_options={options.ray_options!r}: {error}") from error
        environments = ray.get_runtime_context().runtime_env, self.actor_options.get("runtime_env") or {}
        folder = None if any("working_dir" in each for each in environments) else os.getcwd()
        self.origin = ActorOrigin.here(folder)
        self.spec = ray.put(ship(spec))

    def start(self, number: int) -> _ActorWorker:
        return _ActorWorker(self.actor_options, self.spec, number, self.origin)

    def receive(self, workers: Sequence[_ActorWorker], seconds: float) -> Iterator[News]:
        _require_connection()
        busy = {worker.answers[0]: worker for worker in workers if worker.answers}
        ready = futures.wait(busy, seconds, futures.FIRST_COMPLETED).done
        for answer, worker in busy.items():
            if answer in ready:
                yield News(worker, worker.receive())
            elif worker.lacks_room(max(PATIENCE, self.options.timeout or 0)):
                raise self._no_room()
            elif self.options.timeout and worker.reads and worker.has_progressed():
                yield News(worker, Heartbeat())

    def _no_room(self) -> UsageError:
        if labels := self.actor_options.get("label_selector"):
            return UsageError(
                f"No node of the Ray cluster with the labels {labels} has room for another worker that takes "
                f"{_bundle(self.actor_options)}. Correct label_selector in ray_options, or pass fewer workers. To "
                "wait for a cluster that grows, pass timeout=600."
            )
        each, resources = _bundle(self.actor_options), ray.cluster_resources()
        total = {name: resources.get(name, 0) for name in each}
        return UsageError(
            f"The Ray cluster has no room for {self.options.workers} workers that each take {each}: for all its "
            f"users it has {total}. Pass fewer workers, or less for each as in "
            'ray_options={"num_cpus": 0.5}. To wait for a cluster that grows, pass timeout=600.'
        )
