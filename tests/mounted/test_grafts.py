"""Mounts inside the cover: those that were beneath the share, and bypassed folders."""

import contextlib
import errno
import os

import pytest

from harness import mounts
from mounted.rig import fails_with, opened, run, write_tree
from mounted.system import wait_until

pytestmark = pytest.mark.one_engine


@pytest.fixture
def grafted(rig):
    write_tree(rig.backing, {"sets/data/f": b"data", "deep/local/hidden": b""})
    rig.start_share()
    run("mount", "-t", "tmpfs", "tmpfs", rig.path / "deep/local")
    (rig.path / "deep/local/f").write_bytes(b"beneath")
    mnt = rig.mount(rules="[path /sets/data]\nmode = bypass\n")
    wait_until(lambda: (mnt / "deep/local/f").exists(), "the mounts to be attached")
    return mnt


def test_bypassed_folder_is_the_share_itself(rig, grafted):
    before = rig.fs.status()
    write_tree(grafted, {"sets/data/new": b"new"})
    assert (rig.backing / "sets/data/new").read_bytes() == b"new"
    assert [rig.fs.status()[key] for key in ("absorbed", "through")] == [before["absorbed"], before["through"]]
    with fails_with(errno.EXDEV):
        os.rename(grafted / "sets/data/f", grafted / "f")


def test_mounts_outlast_a_failing_share_and_a_dead_daemon(rig, grafted):
    rig.fs.kill_daemon()
    rig.share.fail("any", errno.EIO)
    with contextlib.suppress(OSError):
        os.listdir(grafted / "deep")
    rig.share.clear_faults()
    assert (grafted / "deep/local/f").read_bytes() == b"beneath"
    assert mounts.types_at(grafted / "sets/data") == ["fuse.simshare"]


def test_unmount_leaves_the_mounts_as_they_were(rig, grafted):
    with opened(grafted / "busy"):
        assert rig.fs.run("unmount", grafted, check=False).returncode == 1
    assert (grafted / "deep/local/f").read_bytes() == b"beneath"
    rig.fs.unmount()
    assert (grafted / "deep/local/f").read_bytes() == b"beneath"
    assert mounts.types_at(grafted / "sets/data") == []


def test_missing_bypassed_folder_goes_through(rig):
    mnt = rig.mount(rules="[path /data]\nmode = bypass\n")
    write_tree(mnt, {"data/f": b"f"})
    assert rig.on_share(mnt / "data/f") and "/data" in rig.fs.log()
