"""How long `reprodata audit` takes for a small loader of each kind. Run: python benchmarks/audit.py"""

import importlib.util
import json
import subprocess
import sys
import time

import numpy as np


class Noisy:
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return np.random.rand(3, 16, 16).astype("float32"), np.array(index)


def numpy_loader(seed=0):
    np.random.seed(seed)
    return Noisy()


def paddle_loader(seed=0, workers=0):
    import paddle

    dataset = type("Dataset", (Noisy, paddle.io.Dataset), {})()
    np.random.seed(seed)
    return paddle.io.DataLoader(dataset, batch_size=4, shuffle=True, num_workers=workers)


def mindspore_loader(seed=0, workers=1):
    import mindspore.dataset as ds

    ds.config.set_seed(seed)
    return ds.GeneratorDataset(Noisy(), ["image", "label"], num_parallel_workers=workers).batch(4)


def torch_loader(seed=0, workers=0):
    import torch

    torch.manual_seed(seed)
    np.random.seed(seed)
    return torch.utils.data.DataLoader(Noisy(), batch_size=4, shuffle=True, num_workers=workers)


if __name__ == "__main__":
    for name in sys.argv[1:] or filter(importlib.util.find_spec, ("numpy", "paddle", "mindspore", "torch")):
        command = [
            sys.executable,
            "-m",
            "reprodata",
            "audit",
            f"{__file__}:{name}_loader",
            "--format",
            "json",
        ]
        start = time.perf_counter()
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=600).stdout)
        causes = ", ".join(finding["cause"] for finding in report["findings"])
        print(f"{name:10} {time.perf_counter() - start:5.1f} s  {causes}", flush=True)
