"""What the lower layers need to know of Paddle. This file does not import it."""

from reprodata.registry import Facts

FACTS = Facts(
    title="Paddle",
    launchers=("paddle.distributed.launch", "paddle.distributed.fleet.launch", "fleetrun"),
    rank_variables=("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    loader_class=("paddle.io", "DataLoader"),
    stream_class=("paddle.io", "IterableDataset"),
    loader_modules=("paddle.reader", "paddle.batch", "paddle.base.reader", "paddle.io"),
    pool_functions=(
        ("paddle.reader.decorator", "handle_worker"),
        ("paddle.reader.decorator", "order_handle_worker"),
    ),
    checkpoint_suffixes=(".pdparams", ".pdopt", ".pdstates"),
    shared_memory="paddle_{pid}_*",
    traced_draws=(
        "rand",
        "randn",
        "randint",
        "randperm",
        "uniform",
        "normal",
        "bernoulli",
        "multinomial",
        "randn_like",
    ),
    seeded_in_tests=True,
    has_demo=True,
)
