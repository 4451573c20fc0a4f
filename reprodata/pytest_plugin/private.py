"""Everything that touches pytest's private APIs, all of it to run one test more than once."""

from typing import Any

import pytest
from _pytest.runner import runtestprotocol


def run_unreported(item: pytest.Item) -> list[pytest.TestReport]:
    """Run a test. With no next item every fixture is torn down, so each run starts as its replay will."""
    return runtestprotocol(item, log=False, nextitem=None)


def forget_output(item: pytest.Item) -> None:
    """Drop what an earlier run printed."""
    item._report_sections.clear()


def renew_instance(item: Any, kept: object = None) -> None:
    """Bind a test method to a new instance of its class, unless one is to be kept."""
    if kept is not None:
        item._instance = kept
    elif getattr(item, "cls", None):
        vars(item).pop("_instance", None)
        item.obj = item._getobj()
