import pytest

from tests.golden import mindspore_loaders, pins


@pytest.mark.parametrize("name", mindspore_loaders.LOADERS)
def test_a_seed_keeps_its_data_and_a_stored_state_resumes(name):
    pins.check_loader(mindspore_loaders, name)


@pytest.mark.parametrize("name", mindspore_loaders.VALUES)
def test_a_seed_keeps_its_values(name):
    pins.check_value(mindspore_loaders, name)
