"""Each launcher's variables give a rank, and none that is in doubt is taken for rank 0 of 1."""

import pytest

import reprodata as rd
from reprodata.reading.ranks import topology_of
from reprodata.topology import Topology

PADDLE = {"PADDLE_TRAINER_ID": "3", "PADDLE_TRAINERS_NUM": "8"}
SRUN = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"}
MPIRUN = {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"}
MSRUN = {"MS_ROLE": "MS_WORKER", "MS_WORKER_NUM": "4", "RANK_SIZE": "4"}


def under(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("variables", "shard"),
    [
        (SRUN, (1, 2)),
        (MPIRUN, (2, 4)),
        ({"PMI_RANK": "1", "PMI_SIZE": "3"}, (1, 3)),
        (SRUN | MPIRUN, (2, 4)),
        (SRUN | PADDLE, (3, 8)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, (0, 1)),
        (MSRUN | {"RANK_ID": "2", "MS_NODE_ID": "2"}, (2, 4)),
    ],
)
def test_the_innermost_launcher_gives_the_shard(variables, shard, monkeypatch):
    under(monkeypatch, variables)
    assert rd.Shard.from_env() == rd.Shard(*shard)


@pytest.mark.parametrize(
    ("variables", "words", "count"),
    [
        (PADDLE | {"RANK": "0", "WORLD_SIZE": "1"}, "disagree", 8),
        (MSRUN | {"RANK_ID": "0"}, "--node_rank", 4),
    ],
)
def test_a_rank_in_doubt_is_refused_and_never_alone(variables, words, count, monkeypatch):
    under(monkeypatch, variables)
    with pytest.raises(rd.UsageError, match=words):
        rd.Shard.from_env()
    assert Topology.from_env().process_count == count


def test_a_sampler_declares_the_data_rank(monkeypatch):
    class Sampler:
        def __init__(self, **attributes):
            vars(self).update(attributes)

    under(monkeypatch, PADDLE)
    assert topology_of(Sampler(rank=9, local_rank=1, world_size=16))[:4] == (3, 8, 9, 16)
    assert topology_of(Sampler(local_rank=1, nranks=2))[:4] == (3, 8, 1, 2)
    assert topology_of(Sampler()).data_rank == 3
    assert topology_of(Sampler(), follows_script=True).data_rank == 0
    assert topology_of(Sampler(sampler=Sampler(rank=1)), follows_script=True).data_rank == 1
