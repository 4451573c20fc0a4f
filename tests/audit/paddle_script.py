"""A reproducible training script. Each argument adds one fault, on the line that ends with its name."""

import glob
import os
import sys
import time

import numpy as np
import paddle

has = set(sys.argv[1:]).__contains__


class Data(paddle.io.Dataset):
    def __init__(self):
        self.rows, self.epoch, self.calls = np.linspace(0, 1, 64, dtype="float32").reshape(16, 4), 0, 0
        if has("listing"):
            self.rows[:3, 0] = [len(name) for name in glob.glob("files/*")]  # listing
        if has("set"):
            self.rows[:8, 1] = [ord(letter) for letter in set("abcdefgh")]  # set

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        generator = np.random if has("global") else np.random.RandomState([7, self.epoch, index])
        noise = generator.random(4)  # global
        if has("counter"):
            self.calls += 1  # counter
        return (self.rows[index] + noise + self.calls).astype("float32")


def main():
    print("process", os.getpid(), "at", time.time())
    np.random.seed(0)  # seeding
    if has("pid"):
        np.random.seed(os.getpid())  # pid
    if not has("model"):
        paddle.seed(0)
    if has("ranks"):
        paddle.distributed.init_parallel_env()
    os.makedirs(f"runs/{int(time.time())}")
    with open("log.txt", "w") as log:
        log.write("started")
    data = Data()
    sampler = paddle.io.DistributedBatchSampler(data, batch_size=4, shuffle=True)
    loader = paddle.io.DataLoader(data, batch_sampler=sampler)
    if has("shuffle"):
        loader = paddle.io.DataLoader(data, batch_size=4, shuffle=True)  # shuffle
    net = paddle.nn.Sequential(
        paddle.nn.Linear(4, 4),  # model
        paddle.nn.BatchNorm1D(4),
        paddle.nn.Dropout(),
    )
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
    for data.epoch in range(3):
        for batch in loader:
            if has("noise"):
                batch += float(np.random.default_rng().random())  # noise
            (net(batch) * batch).mean().backward()
            optimizer.step()
            optimizer.clear_grad()
        if data.epoch or not has("long"):
            paddle.save(net.state_dict(), "output/model")


if __name__ == "__main__":
    main()
