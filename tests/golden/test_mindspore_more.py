import pytest

from tests.golden import mindspore_joins, mindspore_sources, pins


@pytest.mark.parametrize("name", mindspore_joins.VALUES)
def test_joined_datasets_keep_the_data_that_they_gave(name):
    pins.check_value(mindspore_joins, name)


@pytest.mark.parametrize("name", mindspore_joins.LOADERS)
def test_a_joint_dataset_keeps_its_data_and_its_state_resumes(name):
    pins.check_loader(mindspore_joins, name)


@pytest.mark.parametrize("name", mindspore_sources.LOADERS)
def test_a_built_in_source_keeps_its_data_and_its_state_resumes(name):
    pins.check_loader(mindspore_sources, name)
