"""PaddleClas's habits, since its package holds no data code.

It has a sampler of its own with tuple keys and mixes samples in `collate_fn`. It calls `next()` itself, and starts a
new iterator on any exception.
"""

import glob
import random

import common
import numpy as np
import paddle
from PIL import Image


class Images(paddle.io.Dataset):
    def __init__(self, folder):
        self.paths = glob.glob(f"{folder}/images/*")
        np.random.shuffle(self.paths)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, key):
        size, index = key
        T = paddle.vision.transforms
        augment = T.Compose([T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.ToTensor()])
        return augment(Image.open(self.paths[index])).numpy(), np.eye(2, dtype="float32")[index % 2]


class MultiScale(paddle.io.Sampler):
    def __len__(self):
        return len(self.data_source) // 2

    def __iter__(self):
        for indices in np.random.permutation(len(self.data_source)).reshape(-1, 2).tolist():
            size = random.choice([12, 16])
            yield [(size, index) for index in indices]


def mixup(samples):
    share = np.float32(np.random.beta(2, 2))
    return [share * field + (1 - share) * field[::-1] for field in map(np.stack, zip(*samples, strict=True))]


def main():
    args = common.options()
    data = Images(args.data)
    loader = paddle.io.DataLoader(
        data, batch_sampler=MultiScale(data), collate_fn=mixup, num_workers=args.workers
    )
    net, done = common.small_net(2), 0
    optimizer = paddle.optimizer.Momentum(0.01, parameters=net.parameters())
    batches = iter(loader)
    if args.checkpoint:
        net.set_state_dict(paddle.load(f"{args.checkpoint}.pdparams"))
        optimizer.set_state_dict(paddle.load(f"{args.checkpoint}.pdopt"))
        done = paddle.load(f"{args.checkpoint}.pdstates")["epoch"]
    for epoch in range(done + 1, 4):
        for _ in range(len(loader)):
            try:
                images, labels = next(batches)
            except Exception:
                batches = iter(loader)
                images, labels = next(batches)
            common.show("batch", images, labels)
            paddle.nn.functional.cross_entropy(net(images).mean([2, 3]), labels, soft_label=True).backward()
            optimizer.step()
            optimizer.clear_grad()
        for suffix, value in [("pdparams", net.state_dict()), ("pdopt", optimizer.state_dict())]:
            paddle.save(value, f"output/epoch_{epoch}.{suffix}")
        paddle.save({"epoch": epoch}, f"output/epoch_{epoch}.pdstates")
    common.show("weights", *net.parameters())


main()
