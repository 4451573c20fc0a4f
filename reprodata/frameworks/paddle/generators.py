"""Paddle's generator and tensors. Checked against 2.6.2 and 3.3."""

import ctypes
import functools
import re
import struct
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle.base import core
from paddle.distributed.fleet.meta_parallel import get_rng_state_tracker

from reprodata.errors import warn
from reprodata.keys import Stream
from reprodata.patching.functions import precede
from reprodata.registry import Reduced
from reprodata.scope.process_wide import seeding
from reprodata.scope.process_wide.generator import ProcessGenerator

Tensor = core.eager.Tensor

_RANDOM_OPERATORS = re.compile(
    "(bernoulli|binomial|dirichlet|(fused_)?dropout(_add|_nd)?|exponential|(truncated_)?gaussian|gumbel_softmax"
    "|multinomial|poisson|rand(int|om|perm)|rrelu|shuffle_batch|standard_gamma|uniform|class_center_sample"
    "|(graph|weighted)_sample_neighbors|(graph_khop|tdm)_sampler|top_p_sampling|sampling_id|nce)"
    "(_random)?(_inplace|_batch_size_like)?_?"
)
# These run a static graph, whose operators are called from C++.
_PROGRAMS = re.compile("(pir_)?run_program")
# The size of a std::mt19937_64 and its position, in 64-bit words.
_ENGINE_WORDS = 313
_STATE_IN_2_6 = struct.Struct(f"qQQ{_ENGINE_WORDS}Q")


class _Generator(ProcessGenerator):
    """The CPU's generator, and those of the current kind of device."""

    word, framework, title = Stream.PADDLE, "paddle", "Paddle's generator"

    def seed(self, value: int) -> None:
        paddle.seed(value)

    def get_state(self) -> list[Any]:
        cpu = core.default_cpu_generator().get_state()
        on_cpu = isinstance(paddle.framework._current_expected_place(), core.CPUPlace)
        return [cpu] if on_cpu else [cpu, *paddle.get_rng_state()]

    def set_state(self, state: list[Any]) -> None:
        cpu, *devices = state
        # A position may come from a machine with more devices, or with fewer.
        if devices and (present := self.get_state()[1:]):
            paddle.set_rng_state([*devices, *present[len(devices) :]][: len(present)])
        core.default_cpu_generator().set_state(cpu)

    def to_json(self, state: list[Any]) -> list[list[int]]:
        return [_numbers(each) for each in state]

    def from_json(self, saved: list[list[int]]) -> list[Any]:
        return [_state(each) for each in saved]

    def noted_as(self, state: list[Any]) -> list[str]:
        return str(state[0]).split()


class _Tracker:
    """The states that tensor-parallel models draw their Dropout from. Only a position needs them."""

    word, framework = Stream.PADDLE_TRACKER, "paddle"

    def get_state(self) -> dict[str, list[Any]] | None:
        tracker = get_rng_state_tracker()
        return tracker.get_states_tracker() if tracker.states_ else None

    def set_state(self, state: dict[str, list[Any]]) -> None:
        # The model may not have added its states yet.
        if present := self.get_state():
            kept = {
                name: [*state.get(name, ()), *own[len(state.get(name, ())) :]][: len(own)]
                for name, own in present.items()
            }
            get_rng_state_tracker().set_states_tracker(kept)

    def to_json(self, state: dict[str, list[Any]]) -> dict[str, list[list[int]]]:
        return {name: [_numbers(each) for each in devices] for name, devices in state.items()}

    def from_json(self, saved: dict[str, list[list[int]]]) -> dict[str, list[Any]]:
        return {name: [_state(each) for each in devices] for name, devices in saved.items()}

    def noted_as(self, state: object) -> None:
        return None


def _numbers(state: Any) -> list[int]:
    """Return a state's device, seed, offset and CPU engine. Only its text has all of them in every version."""
    fields = str(state).split()
    return [int(field) for field in fields[:3] + fields[-_ENGINE_WORDS:]]


def _state(numbers: list[int]) -> Any:
    state, header, engine = core.GeneratorState.__new__(core.GeneratorState), numbers[:3], numbers[3:]
    if len(core.default_cpu_generator().get_state().__getstate__()) > len(header):
        state.__setstate__((*header, list(" ".join(map(str, engine)).encode())))
        return state
    # 2.6 pickles no engine, and rewinds to the seed. Its state is a plain struct, which is written if it reads right.
    state.__setstate__(tuple(header))
    if len(str(state).split()) == len(numbers):
        address = ctypes.c_void_p.from_address(id(state) + object.__basicsize__).value
        memory = (ctypes.c_char * _STATE_IN_2_6.size).from_address(address or 0)
        if list(_STATE_IN_2_6.unpack(memory)) == _numbers(state):
            _STATE_IN_2_6.pack_into(memory, 0, *numbers)
    if _numbers(state) != numbers:
        warn(
            f"Paddle {paddle.__version__} can only restart its generator from the saved seed. Use 2.6 or 3.3."
        )
    return state


GENERATOR = _Generator()
GENERATORS = (GENERATOR,)
SAVED_TOO = (_Tracker(),)
WORDS = frozenset(each.word for each in GENERATORS)


def watch() -> None:
    """Intercept the random operators. Paddle's functions look them up at each call, so every alias is covered."""
    draw = functools.partial(seeding.before_draw, GENERATOR)
    maybe = functools.partial(seeding.before_possible_draw, GENERATOR)
    for module in (paddle._C_ops, paddle._legacy_C_ops):
        for name in filter(_RANDOM_OPERATORS.fullmatch, dir(module)):
            precede(module, name, draw)
        for name in filter(_PROGRAMS.fullmatch, dir(module)):
            precede(module, name, maybe)
    precede(paddle.static.Executor, "run", maybe)
    for name in ("get_state", "initial_seed", "random"):
        precede(core.Generator, name, draw)
    for name in ("manual_seed", "set_state"):
        precede(core.Generator, name, functools.partial(seeding.before_seeding, GENERATOR))


def is_bfloat16(tensor: Any) -> bool:
    """Return True for a bfloat16 tensor. The name of that dtype differs between versions."""
    return str(tensor.dtype).lower().endswith(("bfloat16", "bf16"))


def to_numpy(tensor: Any) -> NDArray[Any]:
    """Return a tensor's values. Paddle gives bfloat16 as its bits, which are widened to float32."""
    array: NDArray[Any] = tensor.numpy()
    return (array.astype(np.uint32) << np.uint32(16)).view(np.float32) if is_bfloat16(tensor) else array


def copy_tensor(tensor: Any) -> Any:
    """Return a copy of a tensor. `clone` is ten times as quick as `paddle.to_tensor`."""
    copy = tensor.detach().clone()
    copy.stop_gradient = tensor.stop_gradient
    return copy


def reduce_tensor(tensor: Any) -> Reduced:
    """Return how to pickle a tensor. Paddle 2.6 cannot do that itself, and 3.3 forgets `stop_gradient`."""
    return _rebuild, (tensor.numpy(), tensor.place.is_cpu_place(), tensor.stop_gradient)


def _rebuild(array: NDArray[Any], on_cpu: bool, stop_gradient: bool) -> Any:
    place = core.CPUPlace() if on_cpu else paddle.framework._current_expected_place()
    # Paddle reads uint16 as bfloat16.
    return Tensor(value=array, place=place, stop_gradient=stop_gradient)
