import pytest

from tests.golden import core, pins

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # by pytest-timeout


@pytest.mark.parametrize("name", core.LOADERS)
def test_a_seed_keeps_its_data_and_a_stored_state_resumes(name):
    pins.check_loader(core, name)


@pytest.mark.parametrize("name", core.VALUES)
def test_a_seed_keeps_its_values(name):
    pins.check_value(core, name)
