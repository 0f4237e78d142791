"""The mounted tests' fixtures, and a second node."""

import pytest

from durability.nodes import add_node
from mounted.conftest import can_mount, folder, mnt, pytest_generate_tests, rig  # noqa: F401


@pytest.fixture
def other(rig):  # noqa: F811
    """Another client of the share, with no soakfs until its `mount` is called."""
    return add_node(rig, "other")
