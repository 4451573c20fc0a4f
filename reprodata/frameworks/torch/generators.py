"""PyTorch's generator and tensors. Checked against 2.13.

`torch.rand` and its kind cannot be wrapped, since jit and dynamo know them by identity, and a TorchFunctionMode would
add 3 µs to every operator. Instead the few kernels that draw get a second kernel, under a dispatch key that all other
operators skip. The key is on only during a job, and only for the job's thread, so the model never meets it.
"""

import base64
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

from reprodata.errors import warn
from reprodata.keys import Stream
from reprodata.patching.functions import precede_everywhere
from reprodata.registry import Reduced
from reprodata.scope.context import Scope, enclosing
from reprodata.scope.process_wide import seeding
from reprodata.scope.process_wide.generator import ProcessGenerator

Tensor = torch.Tensor

# Every other random operator is made of these.
KERNELS = (
    *(
        "_sample_dirichlet",
        "_standard_gamma",
        "bernoulli",
        "bernoulli_",
        "binomial",
        "cauchy_",
        "exponential_",
    ),
    *(
        "geometric_",
        "log_normal_",
        "multinomial",
        "native_dropout",
        "normal",
        "normal_",
        "poisson",
        "random_",
    ),
    *("randperm", "rrelu_with_noise", "rrelu_with_noise_", "uniform_"),
)
# The one dispatch key that PyTorch keeps free and does not take for a back end.
_KEY = "TESTING_ONLY_GenericMode"
# A dtype of each element size, to view a tensor's bits through.
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
# By a generator's address: the sample that drew from it last, and the state that it left.
_last_draws: dict[int, tuple[Scope, Any]] = {}
# Kernels stay registered only as long as their library object lives.
_libraries: list[object] = []


def _defaults() -> tuple[Any, ...]:
    # CUDA has no default generators until it is used.
    return torch.default_generator, *torch.cuda.default_generators


class _Generator(ProcessGenerator):
    """The CPU's default generator, and each CUDA device's."""

    word, framework, title = Stream.TORCH, "torch", "PyTorch's generator"

    def seed(self, value: int) -> None:
        # This avoids torch.manual_seed, which takes 400 µs.
        for each in _defaults():
            each.manual_seed(value)

    def get_state(self) -> list[Any]:
        return [each.get_state() for each in _defaults()]

    def set_state(self, state: list[Any]) -> None:
        for each, saved in zip(_defaults(), state, strict=False):
            each.set_state(saved)

    def to_json(self, state: list[Any]) -> list[str]:
        return [base64.b64encode(each.numpy()).decode() for each in state]

    def from_json(self, saved: list[str]) -> list[Any]:
        return [torch.frombuffer(bytearray(base64.b64decode(each)), dtype=torch.uint8) for each in saved]

    def noted_as(self, state: list[Any]) -> str:
        return xxh3_128_hexdigest(state[0].numpy().tobytes())

    def last_seed(self) -> int:
        return int(torch.default_generator.initial_seed())


GENERATOR = _Generator()
GENERATORS = (GENERATOR,)


def watch() -> None:
    """Report the kernels that draw, and the functions of `torch.random` under all their names."""
    for name in ("get_rng_state", "initial_seed"):
        precede_everywhere(getattr(torch.random, name), functools.partial(seeding.before_draw, GENERATOR))
    for name in ("manual_seed", "set_rng_state"):
        precede_everywhere(getattr(torch.random, name), functools.partial(seeding.before_seeding, GENERATOR))
    try:
        seeding.add_gate(_register_kernels())
    except (AttributeError, RuntimeError):
        warn(
            f"Draws from PyTorch {torch.__version__} cannot be seen. Pass reseed=[torch.manual_seed] if it draws."
        )


def _register_kernels() -> seeding.Gate:
    key = torch._C._dispatch_key_parse(_KEY)
    gate = seeding.Gate(
        functools.partial(torch._C._dispatch_tls_is_dispatch_key_included, key),
        functools.partial(torch._C._dispatch_tls_set_dispatch_key_included, key),
    )

    def kernel(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        was_open = gate.is_open()
        gate.set_open(False)
        try:
            own = next(
                (each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)), None
            )
            if own is None or own._cdata == torch.default_generator._cdata:
                seeding.before_draw(GENERATOR)
                return operator(*args, **kwargs)
            with _drawing_from(own):
                return operator(*args, **kwargs)
        finally:
            gate.set_open(was_open)

    others, aten = torch._C._dispatch_library("IMPL", "_", _KEY), torch.library.Library("aten", "IMPL")
    _libraries.extend([others, aten])
    others.fallback_fallthrough()
    for packet in (getattr(torch.ops.aten, name) for name in KERNELS):
        for operator in (getattr(packet, overload) for overload in packet.overloads()):
            aten.impl(operator, functools.partial(kernel, operator), _KEY)
    return gate


@contextlib.contextmanager
def _drawing_from(generator: Any) -> Iterator[None]:
    """Warn if a sample takes up a generator of the program's where another sample has left it."""
    scope = enclosing()
    # A stream is always read from its start, so it may keep a generator going.
    if scope is None or (sample := scope.sample).index is None:
        yield
        return
    earlier, left_at = _last_draws.get(generator._cdata, (sample, None))
    if earlier is not sample and torch.equal(left_at, generator.get_state()):
        warn(
            "Samples draw from a torch.Generator that goes on from one to the next, so they depend on the workers "
            "and the order. Leave out generator=, or seed it in each sample from rd.current_rng()."
        )
    yield
    sample.used = True
    _last_draws[generator._cdata] = sample, generator.get_state()


def is_bfloat16(tensor: Any) -> bool:
    """Return True for a bfloat16 tensor."""
    return tensor.dtype is torch.bfloat16


def to_numpy(tensor: Any) -> NDArray[Any]:
    """Return the values of a tensor of any device and layout."""
    tensor = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    array: NDArray[Any] = (tensor.float() if is_bfloat16(tensor) else tensor).numpy()
    return array


def _is_plain(tensor: Any) -> bool:
    special = tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    return bool(tensor.is_cpu and tensor.layout is torch.strided and not special)


def _bits(tensor: Any) -> NDArray[Any]:
    array: NDArray[Any] = tensor.detach().view(_BITS[tensor.element_size()]).numpy()
    return array


def copy_tensor(tensor: Any) -> Any:
    """Return a copy of a tensor. numpy copies the values, since `clone` uses OpenMP, which hangs in a fork."""
    if not _is_plain(tensor):
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
    copy = torch.empty_like(tensor, requires_grad=tensor.requires_grad)
    np.copyto(_bits(copy), _bits(tensor))
    return copy


def reduce_tensor(tensor: Any) -> Reduced | None:
    """Return how to pickle a plain tensor. PyTorch would send a row with the whole tensor that it is a view of."""
    if type(tensor) is not Tensor or not _is_plain(tensor) or vars(tensor):
        return None
    return _rebuild, (_bits(tensor), tensor.dtype, tensor.requires_grad)


def _rebuild(bits: NDArray[Any], dtype: Any, requires_grad: bool) -> Any:
    return torch.from_numpy(np.require(bits, requirements="W")).view(dtype).requires_grad_(requires_grad)
