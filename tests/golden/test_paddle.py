import pytest

from tests.golden import paddle_loaders, pins


@pytest.mark.parametrize("name", paddle_loaders.LOADERS)
def test_a_seed_keeps_its_data_and_a_stored_state_resumes(name):
    pins.check_loader(paddle_loaders, name)


@pytest.mark.parametrize("name", paddle_loaders.VALUES)
def test_a_seed_keeps_its_values(name):
    pins.check_value(paddle_loaders, name)
