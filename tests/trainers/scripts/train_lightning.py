"""usage: train_lightning.py KIND ACCUMULATION WORKERS [CHECKPOINT]"""

import json
import sys

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

kind, accumulation, workers, *checkpoint = sys.argv[1:]


def sample(index):
    return np.array([index, np.random.rand(), torch.rand(1).item()], "float32")


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return sample(index)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(sample, range(999))


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))

    def training_step(self, x):
        loss = self.layers(x).square().mean()
        print("\n=", json.dumps([x.tolist(), loss.item()]), flush=True)
        return loss

    def validation_step(self, x):
        return self.layers(x)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


lightning.seed_everything(1, workers=True)
folder = "again" if checkpoint else "out"
saving = ModelCheckpoint(
    folder, "checkpoint-{step}", every_n_train_steps=1, save_top_k=-1, auto_insert_metric_name=False
)
trainer = lightning.Trainer(
    max_steps=18 // int(accumulation),
    accumulate_grad_batches=int(accumulation),
    callbacks=[saving],
    logger=False,
    enable_progress_bar=False,
    accelerator="cpu",
)
options = {"batch_size": 2, "num_workers": int(workers)}
loader = torch.utils.data.DataLoader(
    Rows() if kind == "rows" else Stream(), shuffle=kind == "rows", **options
)
validation = torch.utils.data.DataLoader(Rows(), **options)
trainer.fit(Net(), loader, validation, ckpt_path=f"{checkpoint[0]}.ckpt" if checkpoint else None)
