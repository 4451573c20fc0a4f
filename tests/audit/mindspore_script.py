"""A reproducible training script. Each argument adds one fault, on the line that ends with its name."""

import sys

import mindspore as ms
import numpy as np
from mindspore import nn

has = set(sys.argv[1:]).__contains__
if has("graph"):
    ms.set_context(mode=ms.GRAPH_MODE)
if not has("model"):
    ms.set_seed(0)
rows = np.linspace(0, 1, 16 * 64, dtype="float32").reshape(16, 64)
data = ms.dataset.GeneratorDataset([(row, row) for row in rows], ["x", "y"], shuffle=False).batch(4)
net = nn.SequentialCell(
    nn.Dense(64, 64),  # model
    nn.Dropout(p=0.5 * has("dropout")),  # dropout
)
saver = ms.ModelCheckpoint("net", "output", ms.CheckpointConfig(save_checkpoint_steps=6))
ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.1)).train(3, data, saver)
