import doctest
import importlib

import numpy as np
import pytest

import reprodata as rd

MODULES = ["api", "errors", "pipeline.builder", "reading.reader", "reading.shard", "seed"]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_hold(name):
    outcome = doctest.testmod(importlib.import_module(f"reprodata.{name}"), extraglobs={"np": np, "rd": rd})
    assert outcome.attempted and not outcome.failed
