"""usage: train.py TRAINER CHECKPOINT WORKERS KILL_AT. Trains, or resumes if the checkpoint exists."""

import json
import os
import signal
import sys

import numpy as np

from reprodata.digest import digest

EPOCHS, STEPS = 3, 5


class Data:
    def __len__(self):
        return 4 * STEPS

    def __getitem__(self, index):
        return np.random.randn(3).astype("f4") + int(index) / 20, np.array([index % 2], "f4")


def after_step(step, kill_at):
    if step == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)


def train_paddle(path, workers, kill_at):
    import paddle

    from reprodata.paddle import DataLoader

    with paddle.utils.unique_name.guard():
        paddle.seed(0)
        net = paddle.nn.Sequential(paddle.nn.Linear(3, 8), paddle.nn.Dropout(), paddle.nn.Linear(8, 1))
        optimizer = paddle.optimizer.Momentum(0.01, parameters=net.parameters())
        loader, step = DataLoader(Data(), batch_size=4, shuffle=True, num_workers=workers, seed=1), 0
        if os.path.exists(path):
            saved = paddle.load(path)
            net.set_state_dict(saved["net"]), optimizer.set_state_dict(saved["optimizer"])
            loader.load_state_dict(saved["data"])
            step = saved["step"]
        for epoch in range(loader.state_dict()["epoch"], EPOCHS):
            loader.set_epoch(epoch)
            for x, y in loader:
                paddle.seed(step := step + 1)  # Dropout's generator is the model's to restore
                paddle.nn.functional.mse_loss(net(x), y).backward()
                optimizer.step(), optimizer.clear_grad()
                state = {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
                paddle.save({**state, "data": loader.state_dict()}, path)
                after_step(step, kill_at)
    return digest(net.parameters())


def train_mindspore(path, workers, kill_at, model=False):
    import mindspore as ms

    from reprodata.mindspore import GeneratorDataset

    net = ms.nn.Dense(3, 1, weight_init="ones", bias_init="zeros")
    optimizer, loss = ms.nn.Momentum(net.trainable_params(), 0.01, 0.9), ms.nn.MSELoss()
    trainer = ms.nn.TrainOneStepCell(ms.nn.WithLossCell(net, loss), optimizer)
    data = GeneratorDataset(Data(), ["x", "y"], num_parallel_workers=workers + 1, seed=1).batch(4)
    if os.path.exists(path):
        saved = ms.load_checkpoint(path)
        data.load_state_dict(json.loads(saved.pop("data")))
        ms.load_param_into_net(trainer, saved)

    class Save(ms.Callback):
        def on_train_step_end(self, _=None):
            state = data.state_dict()
            ms.save_checkpoint(trainer, path, append_dict={"data": json.dumps(state)})
            after_step(state["epoch"] * STEPS + state["position"], kill_at)

    first = data.state_dict()["epoch"]
    if model:
        ms.Model(net, loss, optimizer).train(EPOCHS, data, [Save()], initial_epoch=first)
    else:
        for _ in range(first, EPOCHS):
            for x, y in data:
                trainer(x, y)
                Save().on_train_step_end()
    return digest([parameter.asnumpy() for parameter in net.trainable_params()])


TRAINERS = {
    "paddle": train_paddle,
    "mindspore": train_mindspore,
    "model": lambda *args: train_mindspore(*args, model=True),
}

if __name__ == "__main__":
    TRAINERS[sys.argv[1]](sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
