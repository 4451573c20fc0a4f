import pickle

import numpy as np
import pytest

from reprodata.execution.remote.pickling import dumps
from reprodata.tensors import copy_tensor, is_tensor, to_numpy
from tests.support import framework, installed, run_python

VALUES = np.arange(6, dtype="f4").reshape(2, 3)


def tensors(name):
    module = framework(name)
    if name == "mindspore":
        return [
            module.Tensor(VALUES.copy(), kind) for kind in (module.float32, module.bfloat16, module.bool_)
        ]
    if name == "paddle":
        plain, learning = module.to_tensor(VALUES), module.to_tensor(VALUES, stop_gradient=False)
        return [plain, learning, plain.astype("bfloat16"), plain.astype("bool"), plain.T, plain.sum()]
    plain, learning = module.tensor(VALUES), module.tensor(VALUES, requires_grad=True)
    return [
        plain,
        learning,
        learning * 2,
        plain.bfloat16(),
        plain.bool(),
        plain.T,
        plain[:, ::2],
        plain.sum(),
    ]


def traits(tensor):
    flags = [
        str(getattr(tensor, name, None)) for name in ("dtype", "place", "stop_gradient", "requires_grad")
    ]
    return type(tensor), to_numpy(tensor).tolist(), flags


@pytest.mark.parametrize("name", ["paddle", "mindspore", "torch"])
def test_a_copy_and_a_pickle_keep_all_but_the_memory(name):
    for tensor in tensors(name):
        assert is_tensor(tensor)
        twin = copy_tensor(tensor)
        assert traits(twin) == traits(pickle.loads(dumps(tensor))) == traits(tensor)
        if name == "paddle":
            assert twin.data_ptr() != tensor.data_ptr()
        else:
            assert not np.shares_memory(to_numpy(twin), to_numpy(tensor))
    assert not any(map(is_tensor, [VALUES, None, type(tensor), tensor.dtype]))


def test_a_forked_child_can_copy_after_the_parent_has_used_its_threads():
    installed("torch")
    run_python("""
        import os, signal, torch
        from reprodata.tensors import copy_tensor
        torch.set_num_threads(2)
        large = torch.ones(2000, 2000).clone()
        if not os.fork():
            signal.alarm(20); copy_tensor(large); os._exit(0)
        assert os.wait()[1] == 0
    """)
