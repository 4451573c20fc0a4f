"""usage: train_transformers.py KIND ACCUMULATION WORKERS [CHECKPOINT]"""

import json
import sys

import numpy as np
import torch
from transformers import Trainer, TrainingArguments, set_seed

kind, accumulation, workers, *checkpoint = sys.argv[1:]


def sample(index):
    return {"x": np.array([index, np.random.rand(), torch.rand(1).item()], "float32")}


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return sample(index)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(sample, range(999))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))

    def forward(self, x):
        loss = self.layers(x).square().mean()
        print("\n=", json.dumps([x.tolist(), loss.item()]), flush=True)
        return {"loss": loss}


set_seed(1)
arguments = TrainingArguments(
    "again" if checkpoint else "out",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=int(accumulation),
    dataloader_num_workers=int(workers),
    max_steps=18 // int(accumulation),
    save_steps=1,
    use_cpu=True,
    report_to=[],
    disable_tqdm=True,
)
Trainer(Net(), arguments, train_dataset=Rows() if kind == "rows" else Stream()).train(*checkpoint)
