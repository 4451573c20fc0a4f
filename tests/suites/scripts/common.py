"""What the Paddle training scripts share: their options, and a way to show what they were fed."""

import argparse
import hashlib
import json
import random

import numpy as np
import paddle


def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--checkpoint")
    parsed = parser.parse_args()
    for seed in (paddle.seed, np.random.seed, random.seed):  # all that the suites' own seed options do
        seed(42)
    return parsed


def show(kind, *tensors):
    digest = hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()
    print("=", json.dumps([kind, digest]), flush=True)


def small_net(outputs):
    nn = paddle.nn
    return nn.Sequential(
        nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.Dropout(), nn.Conv2D(4, outputs, 1)
    )
