"""Fixtures. Nothing is installed on the machine itself: see node.py."""

import contextlib
import os

import pytest

from deploy.node import Node
from mounted.conftest import can_mount, folder, mnt, rig  # noqa: F401
from mounted.rig import ENGINES

collect_ignore = [] if os.environ.get("SOAKFS_LONG") == "1" else ["test_clone.py", "test_systemd.py"]


@pytest.fixture
def engine():
    return ENGINES[0]


@pytest.fixture
def bare_node(rig):  # noqa: F811
    """A node with the share at /mnt/vast, and no soakfs."""
    rig.start_share()
    with contextlib.closing(Node(rig)) as node:
        yield node


@pytest.fixture
def node(bare_node):
    """The same with soakfs installed under /usr/local, but not mounted."""
    bare_node.install()
    return bare_node
