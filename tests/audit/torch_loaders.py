import torch
from torch.utils.data import DataLoader, DistributedSampler

from tests.audit.loaders import expect


@expect()
def seeded_shuffle(seed=0):
    return DataLoader(range(12), batch_size=4, shuffle=True, generator=torch.Generator().manual_seed(seed))


@expect("same-every-epoch")
def missing_set_epoch():
    return DataLoader(range(12), batch_size=4, sampler=DistributedSampler(range(12), 1, 0))  # <-
