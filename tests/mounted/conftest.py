"""Fixtures. Every test has a folder of its own, and a deadline that tears down the mounts in it."""

import contextlib
import os

import pytest

from harness.paths import simshare_binary, soakfs_binary
from mounted.rig import ENGINES, Rig, Stage, cannot_run
from mounted.system import Watchdog, io_uring_works, scratch_folder

DEADLINE = 60


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        metafunc.parametrize("engine", ENGINES[:1] if metafunc.definition.get_closest_marker("one_engine") else ENGINES)


@pytest.fixture
def can_mount(engine):
    if os.geteuid() != 0:
        cannot_run("the mounted tests need root")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        cannot_run("/dev/fuse is missing")
    if engine == "io_uring" and not io_uring_works():
        cannot_run("io_uring is refused here")
    for binary in soakfs_binary(), simshare_binary():
        if not os.access(binary, os.X_OK):
            cannot_run(f"{binary} is not built")


@pytest.fixture
def folder(can_mount):
    old_umask = os.umask(0o022)
    with scratch_folder() as path:
        yield path
    os.umask(old_umask)


@pytest.fixture
def rig(request, folder, engine):
    marker = request.node.get_closest_marker("deadline")
    with contextlib.ExitStack() as stack:
        stack.callback(Watchdog(folder, marker.args[0] if marker else DEADLINE).stop)
        yield Rig(folder, engine, stack)


@pytest.fixture
def mnt(rig):
    """A mount in `back` mode that publishes only when asked."""
    return rig.mount()


@pytest.fixture(params=Stage.NAMES)
def stage(request, rig):
    return Stage(rig, request.param)
