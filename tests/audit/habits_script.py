"""A Paddle script that trains and validates. Each argument adds one habit, on the line that ends with its name."""

import random
import sys

import numpy as np
import paddle

has = set(sys.argv[1:]).__contains__
rank = paddle.distributed.get_rank()


class Rows(paddle.io.Dataset):
    def __init__(self, names, noisy):
        self.names, self.noisy = names, noisy

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        return np.array([self.names[index], np.random.rand() if self.noisy else 0], "float32")


def pin(worker):
    np.random.seed(5)  # pin


random.seed(rank if has("leak") else 0)
np.random.seed(rank)
paddle.seed(0)
random.random()
names = list(range(32))
random.shuffle(names)  # leak
np.random.rand()
train = Rows(names[:24][rank::2] if has("shares") else names[:24], noisy=has("pin-training"))
valid = Rows(names[24:], noisy=True)
sampler = paddle.io.DistributedBatchSampler(train, 6)
workers = {"num_workers": 2, "worker_init_fn": pin}
training = paddle.io.DataLoader(train, batch_sampler=sampler, **(workers if has("pin-training") else {}))
validation = paddle.io.DataLoader(valid, batch_size=2, **workers)
net = paddle.nn.Linear(2, 1)
list(validation)
for _ in range(3):
    for batch in training:
        if not has("no-steps"):
            net(batch).mean().backward()
    list(validation)
