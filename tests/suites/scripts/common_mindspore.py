"""What the MindSpore training scripts share: their options, a small network, and a way to show what they were fed."""

import argparse
import hashlib
import json

import mindspore as ms
from mindspore import nn


def options(*flags):
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--checkpoint")
    for flag in flags:
        parser.add_argument(flag, action="store_true")
    ms.set_device("CPU")
    return parser.parse_args()


def show(kind, *tensors):
    digest = hashlib.sha256(b"".join(tensor.asnumpy().tobytes() for tensor in tensors)).hexdigest()
    print("=", json.dumps([kind, digest]), flush=True)


class ShowBatches(ms.Callback):
    def on_train_step_begin(self, run_context):
        show("batch", *run_context.original_args().train_dataset_element)


def small_net(outputs, *more):
    """It has no Dropout, which MindSpore cannot repeat on a CPU."""
    return nn.SequentialCell(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, outputs, 1), *more)
