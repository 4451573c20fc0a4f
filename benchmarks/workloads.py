"""Ordinary datasets that draw from global numpy, each limited by something else."""

import io

import numpy as np
from PIL import Image


class Workload:
    size: int
    batch: int

    def __len__(self):
        return self.size

    def train(self, batch):
        """What the consumer does with each batch."""


class Large(Workload):
    """Limited by transport: a stored 3x224x224 float32 image, times one random number."""

    size, batch = 4096, 32

    def __init__(self):
        self.stored = np.random.RandomState(0).rand(16, 3, 224, 224).astype(np.float32)

    def __getitem__(self, index):
        gain = np.float32(np.random.rand())
        return gain * self.stored[index % len(self.stored)], np.array([index], np.int64)


class Jpeg(Workload):
    """Limited by the CPU: decode 500x375, crop 224x224 at random, maybe flip, scale to float32 CHW."""

    size, batch = 768, 32

    def __init__(self):
        pixels = np.random.RandomState(0).randint(0, 256, (32, 47, 63, 3), np.uint8)
        self.encoded = [self.encode(each) for each in pixels]

    @staticmethod
    def encode(pixels):
        file = io.BytesIO()
        Image.fromarray(pixels).resize((500, 375), Image.BICUBIC).save(file, "JPEG", quality=90)
        return file.getvalue()

    def __getitem__(self, index):
        left, top = np.random.randint(276), np.random.randint(151)
        decoded = Image.open(io.BytesIO(self.encoded[index % len(self.encoded)]))
        crop = np.asarray(decoded.crop((left, top, left + 224, top + 224)))
        crop = crop[:, ::-1] if np.random.rand() < 0.5 else crop
        image = np.ascontiguousarray(crop.transpose(2, 0, 1), np.float32)
        image *= 1 / 255
        return image, np.array([index], np.int64)


class Tiny(Workload):
    """Limited by the cost of each sample: 16 stored floats plus one global draw."""

    size, batch = 40_000, 256

    def __init__(self):
        self.stored = np.random.RandomState(0).rand(self.size, 16).astype(np.float32)
        self.labels = np.arange(self.size, dtype=np.int64).reshape(-1, 1)

    def __getitem__(self, index):
        noise = np.random.random(16).astype(np.float32)
        return self.stored[index] + noise, self.labels[index]


class Busy(Jpeg):
    """The JPEGs, for a consumer whose step takes about as long as loading a batch: dense layers on one core."""

    size = 384

    def __init__(self):
        super().__init__()
        self.weights = np.random.RandomState(0).rand(768, 768).astype(np.float32) / 384

    def train(self, batch):
        hidden = self.weights
        for _ in range(4):
            hidden = np.tanh(hidden @ self.weights)


WORKLOADS = {"large": Large, "jpeg": Jpeg, "tiny": Tiny, "busy": Busy}
