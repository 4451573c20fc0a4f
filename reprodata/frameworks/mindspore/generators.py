"""MindSpore's three generators and its tensors. Checked against 2.7.0 and 2.10.

Graph mode compiles Python from its source and never calls a primitive's `__call__`. So all that is patched here either
keeps its source or is such a `__call__`, and a model compiles as before.
"""

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import mindspore
import numpy as np
from mindspore.dataset.core import config
from mindspore.dataset.transforms import transforms
from mindspore.ops.operations import random_ops
from numpy.typing import NDArray

from reprodata.errors import warn
from reprodata.keys import Stream
from reprodata.patching.functions import precede_everywhere
from reprodata.registry import Reduced
from reprodata.scope.context import Scope, alone, background, enclosing
from reprodata.scope.process_wide import seeding
from reprodata.scope.process_wide.generator import ProcessGenerator, small_seed
from reprodata.seed import tag

Tensor = mindspore.Tensor
Transform = transforms.TensorOperation

# `mindspore.common.seed` is a function.
_seeds: Any = sys.modules["mindspore.common.seed"]
_commands: Any = sys.modules["mindspore.common.generator"]
_RANDOM_TRANSFORM = re.compile(
    "Rand|Augment|Cut(Out|Mix)|MixUp|Masking|MaskAlongAxisIID|Dither|GriffinLim|InverseMelScale"
)
_OTHER_RANDOM_PRIMITIVES = ("Bernoulli", "Dropout", "Dropout2D", "Dropout3D", "SampleDistortedBoundingBoxV2")


class _MindSporeGenerator(ProcessGenerator):
    framework = "mindspore"

    def seed_of(self, path: bytes) -> int:
        return small_seed(path)


class _DatasetSeed(_MindSporeGenerator):
    """The one number from which each call of a C++ transform seeds itself."""

    word, title = Stream.MINDSPORE, "MindSpore's dataset seed"
    # MindSpore's own sharding relies on that.
    is_shared_by_ranks = True

    def seed(self, value: int) -> None:
        config._config.set_seed(value)

    def get_state(self) -> int:
        return int(config._config.get_seed())

    def set_state(self, state: int) -> None:
        self.seed(state)


class _OperatorSeeds(_MindSporeGenerator):
    """What `mindspore.set_seed` sets for `ops.rand` and its kind: a seed, and a counter for each operator."""

    word, title = Stream.MINDSPORE_OPERATORS, "the seeds of MindSpore's operators"

    def seed(self, value: int) -> None:
        self.set_state((value, {}))

    def get_state(self) -> tuple[int | None, dict[tuple[str, int], int]]:
        return _seeds._GLOBAL_SEED, dict(_seeds._KERNEL_SEED)

    def set_state(self, state: tuple[int | None, dict[tuple[str, int], int]]) -> None:
        _seeds._GLOBAL_SEED, _seeds._KERNEL_SEED = state[0], dict(state[1])

    def to_json(self, state: Any) -> Any:
        return [state[0], [[*operator, counter] for operator, counter in state[1].items()]]

    def from_json(self, saved: Any) -> Any:
        return saved[0], {(name, seed): counter for name, seed, counter in saved[1]}


class _DefaultGenerator(ProcessGenerator):
    """The seed and offset behind `mint`."""

    word, framework, title = Stream.MINDSPORE_DEFAULT, "mindspore", "MindSpore's default generator"
    # In 2.7 its methods start the runtime, after which the program's own set_device() raises. Later versions keep
    # the state where only the methods reach it.
    by_parameters = mindspore.__version__.startswith("2.7.")

    def seed(self, value: int) -> None:
        if self.by_parameters:
            self.set_state([value, 0])
        else:
            mindspore.manual_seed(value)

    def get_state(self) -> list[int]:
        generator = mindspore.default_generator
        if self.by_parameters:
            return [int(generator._seed.asnumpy()), int(generator._offset.asnumpy())]
        return [int(each) for each in generator.get_state().asnumpy().view(np.int64)]

    def set_state(self, state: list[int]) -> None:
        generator = mindspore.default_generator
        if self.by_parameters:
            for parameter, number in zip((generator._seed, generator._offset), state, strict=True):
                parameter.set_data(Tensor(number, mindspore.int64))
        else:
            generator.set_state(Tensor(np.array(state, np.int64).view(np.uint8)))


GENERATORS = DATASET_SEED, OPERATOR_SEEDS, DEFAULT_GENERATOR = (
    _DatasetSeed(),
    _OperatorSeeds(),
    _DefaultGenerator(),
)
WORDS = frozenset(each.word for each in GENERATORS)


def watch() -> None:
    """Report the uses of all three generators, and warn of the primitives that none of them seeds."""
    precede_everywhere(config.set_seed, functools.partial(seeding.before_seeding, DATASET_SEED))
    precede_everywhere(_seeds.set_seed, functools.partial(seeding.before_seeding, OPERATOR_SEEDS))
    precede_everywhere(_seeds.get_seed, _before_get_seed)
    _wrap_call(Transform, _call_transform)
    _wrap_call(type(mindspore.default_generator._generator), _call_generator)
    for kind in vars(random_ops).values():
        if isinstance(kind, type) and kind.__module__ == random_ops.__name__:
            _wrap_call(kind, _call_primitive)
    for name in _OTHER_RANDOM_PRIMITIVES:
        _wrap_call(getattr(mindspore.ops, name), _call_primitive)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_transforming._at_fork_reinit)  # type: ignore[attr-defined]


def _wrap_call(kind: Any, wrapper: Callable[..., Any]) -> None:
    stock = kind.__call__
    kind.__call__ = functools.wraps(stock)(lambda *args, **kwargs: wrapper(stock, *args, **kwargs))


def _before_get_seed() -> None:
    # An operator asks for the seed in order to draw. The program's own code is told the program's seed.
    if str(sys._getframe(3).f_globals.get("__name__")).startswith("mindspore."):
        seeding.before_draw(OPERATOR_SEEDS)


def _call_generator(stock: Callable[..., Any], primitive: Any, command: int, inputs: tuple[Any, ...]) -> Any:
    if primitive is mindspore.default_generator._generator:
        seeds = command in (_commands.MANUAL_SEED, _commands.SET_STATE)
        (seeding.before_seeding if seeds else seeding.before_draw)(DEFAULT_GENERATOR)
    return stock(primitive, command, inputs)


def _call_primitive(stock: Callable[..., Any], primitive: Any, /, *args: Any, **kwargs: Any) -> Any:
    if enclosing() is not None:
        # This is the seed that a primitive would have if this sample had made it.
        seed, _ = _seeds._get_graph_seed(0, __name__)
        if primitive.attrs.get("seed", primitive.attrs.get("Seed0")) != seed:
            warn(
                f"A reader calls MindSpore's {primitive.name}, whose kernel keeps a random state that cannot be "
                "seeded for each sample. Draw with numpy, or with a function such as ops.rand or ops.dropout."
            )
    return stock(primitive, *args, **kwargs)


# Transforms. With one seed for a whole sample, a horizontal and a vertical flip would always agree. So each call
# gets a seed of its own, and the program's is back in place before the lock is released.

_transforming = threading.RLock()


def in_turn(operations: Iterable[Callable[..., Any]], values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Apply each operation to the results of the one before."""
    for operation in operations:
        result = operation(*values)
        values = result if isinstance(result, tuple) else (result,)
    return values


def _call_transform(stock: Callable[..., Any], transform: Any, *values: Any) -> Any:
    scope = enclosing()
    if scope is None or transform.implementation == transforms.Implementation.PY:
        return stock(transform, *values)
    on_image = len(values) == 1 and transforms.is_pil(values[0]) and hasattr(transform, "_execute_py")
    if on_image and DATASET_SEED.word not in seeding.managed_in(scope):
        return stock(transform, *values)
    if (
        not on_image
        and seeding.obeys_seeding(DATASET_SEED, scope)
        and seeding.has_seeded(DATASET_SEED, scope)
    ):
        seeding.before_draw(DATASET_SEED)
        return stock(transform, *values)
    if isinstance(transform, transforms.Compose):
        values = in_turn(transform.transforms, values)
        return values[0] if len(values) == 1 else values
    # RandomApply and its kind choose in Python, so that their transforms come back here one by one.
    chooses = isinstance(transform, transforms.CompoundOperation) and hasattr(transform, "_execute_py")
    if on_image or (chooses and len(values) == 1 and not _draws_as_its_class(transform, scope)):
        return transform._execute_py(*values)
    return _seeded_call(stock, transform, values, scope)


def label_of_operator(transform: Any) -> bytes:
    """Return the label under which all transforms of one class ask `LoopKeys` for their key."""
    return tag(Stream.MINDSPORE, type(transform).__qualname__)


def _draws_as_its_class(transform: Any, scope: Scope) -> bool:
    return scope.stage.keys is not None and scope.stage.keys.has(label_of_operator(transform))


def _seeded_call(stock: Callable[..., Any], transform: Any, values: tuple[Any, ...], scope: Scope) -> Any:
    is_random = any(_RANDOM_TRANSFORM.search(kind.__name__) for kind in type(transform).__mro__)
    with contextlib.nullcontext() if is_random else scope.stage.not_counting():
        path = scope.next_path(DATASET_SEED.word)
        scope.stage.frameworks.add(DATASET_SEED.framework)
        if _draws_as_its_class(transform, scope):
            label = label_of_operator(transform)
            path = scope.keyed(scope.path() + label, label)
    seed = DATASET_SEED.seed_of(path)
    # For other transforms the seed is only a precaution, and the program may be setting its own right now.
    if not is_random and background.get():
        return stock(transform, *values)
    if not alone():
        warn(
            "A random MindSpore transform is called on a background thread. Its results are repeatable, but "
            "other threads may see its seed in place of ds.config's. Use worker processes."
        )
    with _transforming:
        before = DATASET_SEED.get_state()
        DATASET_SEED.seed(seed)
        try:
            return stock(transform, *values)
        finally:
            DATASET_SEED.seed(before)


# Tensors. No operator is run on them, as that hangs in a forked child.


def is_bfloat16(tensor: Any) -> bool:
    """Return True for a bfloat16 tensor."""
    return bool(tensor.dtype == mindspore.bfloat16)


def to_numpy(tensor: Any) -> NDArray[Any]:
    """Return a tensor's values. bfloat16, which `asnumpy` lacks under numpy 2, is widened to float32."""
    if not is_bfloat16(tensor):
        return np.asarray(tensor.asnumpy())
    bits = np.frombuffer(tensor.get_bytes(), np.uint16).astype(np.uint32) << np.uint32(16)
    return bits.view(np.float32).reshape(tensor.shape)


def copy_tensor(tensor: Any) -> Any:
    """Return a copy of a tensor or parameter. `copy.deepcopy` would share the memory."""
    copy = _rebuild(to_numpy(tensor), is_bfloat16(tensor))
    if isinstance(tensor, mindspore.Parameter):
        return mindspore.Parameter(copy, tensor.name, tensor.requires_grad)
    return copy


def reduce_tensor(tensor: Any) -> Reduced | None:
    """Return how to pickle a bfloat16 tensor, for which MindSpore's own way fails, and else None."""
    return (_rebuild, (to_numpy(tensor), True)) if type(tensor) is Tensor and is_bfloat16(tensor) else None


def _rebuild(array: NDArray[Any], bfloat16: bool) -> Any:
    return Tensor(array, mindspore.bfloat16) if bfloat16 else Tensor(array.copy())
