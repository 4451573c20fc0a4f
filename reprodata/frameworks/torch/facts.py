"""What the lower layers need to know of PyTorch. This file does not import it."""

from reprodata.registry import Facts

FACTS = Facts(
    title="PyTorch",
    launchers=("torch.distributed.run", "torch.distributed.launch", "torchrun"),
    rank_variables=("RANK", "WORLD_SIZE"),
    loader_class=("torch.utils.data", "DataLoader"),
    stream_class=("torch.utils.data", "IterableDataset"),
    generator_class=("torch", "Generator"),
    loader_modules=("torch.utils.data",),
    shared_memory="torch_{pid}_*",
    checkpoint_suffixes=(".pt", ".pth"),
    traced_draws=("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "randn_like"),
)
