"""usage: train_paddle.py PACKAGE KIND ACCUMULATION WORKERS [CHECKPOINT]"""

import ctypes
import importlib
import json
import os
import sys

import numpy as np
import paddle

package, kind, accumulation, workers, *checkpoint = sys.argv[1:]
trainers = importlib.import_module(f"{package}.trainer")
# paddleformers calls this when it accumulates gradients, and on a CPU it raises.
paddle.device.synchronize = lambda: None


def sample(index):
    return {"x": np.array([index, np.random.rand(), 1], "float32")}


class Rows(paddle.io.Dataset):
    def __len__(self):
        return 12 * paddle.distributed.get_world_size()

    def __getitem__(self, index):
        return sample(index)


class Stream(paddle.io.IterableDataset):
    def __iter__(self):
        return map(sample, range(999 if kind == "stream" else 12))


class Net(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = paddle.nn.Sequential(
            paddle.nn.Linear(3, 8), paddle.nn.Dropout(), paddle.nn.Linear(8, 1)
        )

    def forward(self, x):
        loss = self.layers(x).square().mean()
        with open(f"shown{paddle.distributed.get_rank()}", "a") as file:
            print(json.dumps([x.tolist(), loss.item()]), file=file)
        return loss, loss


formats = (
    {"save_checkpoint_format": None, "load_checkpoint_format": None, "amp_master_grad": False}
    if package == "paddleformers"
    else {}
)
arguments = trainers.TrainingArguments(
    "again" if checkpoint else "out",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=int(accumulation),
    dataloader_num_workers=int(workers),
    max_steps=18 // int(accumulation),
    save_steps=1,
    device="cpu",
    report_to=[],
    disable_tqdm=True,
    ignore_data_skip=bool(os.environ.get("IGNORE_DATA_SKIP")),
    **formats,
)
trainers.set_seed(1)
dataset = Rows() if kind == "rows" else Stream()
collate = lambda rows: {"x": paddle.to_tensor(np.stack([row["x"] for row in rows]))}  # noqa: E731
trainers.Trainer(model=Net(), args=arguments, train_dataset=dataset, data_collator=collate).train(*checkpoint)
# Leave before the C++ destructors. Paddle's store on rank 0 aborts if another rank disconnects while they run.
(libc := ctypes.CDLL(None)).on_exit(libc._exit, None)
