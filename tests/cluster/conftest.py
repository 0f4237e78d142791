"""Fixtures, and which files run where."""

import contextlib
import os

import pytest

from cluster.nodes import NFS_VERSION, Cluster
from mounted.conftest import DEADLINE, can_mount, folder, pytest_generate_tests  # noqa: F401
from mounted.system import Watchdog

collect_ignore = []
if os.environ.get("SOAKFS_LONG") != "1":
    collect_ignore.append("test_long.py")
if not NFS_VERSION:
    collect_ignore.append("test_real_server.py")


@pytest.fixture
def cluster(request, folder, engine):  # noqa: F811
    marker = request.node.get_closest_marker("deadline")
    with contextlib.ExitStack() as stack:
        stack.callback(Watchdog(folder, marker.args[0] if marker else DEADLINE).stop)
        yield Cluster(folder, engine, stack)
