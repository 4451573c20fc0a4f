"""The dataset that all three scripts read. It draws from numpy and `random`, and imports no framework."""

import random

import numpy as np


class Stripes:
    """Images of upright or level stripes, with noise and a random flip."""

    def __len__(self):
        return 48

    def __getitem__(self, index):
        label = index % 2
        image = np.tile(np.arange(8) % 2, (8, 1)) + np.random.normal(0, 0.3, (8, 8))
        image = image.T if label else image
        if random.random() < 0.5:
            image = image[::-1, ::-1]
        return image[None].astype("float32"), np.array(label, "int64")
