"""The id from which a test's seed is derived. It is a stored format, which the fixtures and the hooks share."""

import pytest


def id_of(node: pytest.Item | pytest.Collector) -> str:
    """Return the node's id, without the group that xdist may append to a test's."""
    if isinstance(node, pytest.Item) and node.parent:
        return f"{node.parent.nodeid}::{node.name}"
    return node.nodeid
