"""What the conformance suite cannot compare: costs, bounds, and shares or containers that lack something."""

import errno
import os
import time
from pathlib import Path

import pytest

from mounted.rig import HELD, names, read_tree, write_tree
from mounted.system import ANA, BEN, run_as, wait_until

pytestmark = pytest.mark.one_engine


def times(path):
    return path.stat().st_mtime_ns, path.stat().st_ctime_ns


def test_an_owner_pays_nothing_for_rights(rig):
    files = {f"__pycache__/m{number}.cpython-311.pyc": b"code" for number in range(20)}
    home = rig.home("ana", ANA, 0o700)
    rig.mount(None, {"cache.ttl": "600s", "share.pack_size": "0"})
    run_as(ANA, write_tree, home, files)
    rig.fs.flush()
    run_as(ANA, read_tree, home)
    rig.share.await_quiet(0.3, 10)
    rig.share.reset_counts()
    assert run_as(ANA, read_tree, home) == files
    assert rig.share.round_trips() == 0


def test_a_teammates_rights_are_asked_for_ahead(rig):
    files = {f"__pycache__/m{number}.cpython-311.pyc": b"code" for number in range(20)}
    home = rig.home("ana", ANA)
    rig.mount(None, {"cache.ttl": "600s", "share.pack_size": "0"})
    run_as(ANA, write_tree, home, files)
    rig.fs.flush()
    rig.share.reset_counts()
    run_as(BEN, (home / next(iter(files))).read_bytes)
    wait_until(lambda: rig.share.counts()["open"] >= len(files), "the other files to be asked for")
    rig.share.await_quiet(0.3, 10)
    rig.share.reset_counts()
    assert [run_as(BEN, (home / name).read_bytes) for name in files] == list(files.values())
    assert rig.share.round_trips() == 0


def test_an_edit_that_puts_the_mtime_back_is_a_conflict(rig):
    write_tree(rig.backing, {"f": b"first"})
    before = (rig.backing / "f").stat()
    mnt = rig.mount()
    write_tree(mnt, {"new": b"ours!"})
    (mnt / "new").replace(mnt / "f")
    time.sleep(0.02)
    with open(rig.backing / "f", "r+b") as file:
        file.write(b"other")
    os.utime(rig.backing / "f", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rig.try_flush().returncode == 1
    assert sorted((rig.backing / name).read_bytes() for name in names(rig.backing)) == [b"other", b"ours!"]


def test_publishing_leaves_a_folders_times_alone_in_back(rig):
    (rig.backing / "d").mkdir()
    mnt = rig.mount(options=HELD | {"cache.ttl": "20ms"})
    write_tree(mnt, {"d/f": b"text"})
    before = times(mnt / "d")
    time.sleep(0.05)
    rig.fs.flush()
    time.sleep(0.05)
    assert times(mnt / "d") == before
    write_tree(rig.other_node(), {"d/theirs": b""})
    wait_until(lambda: names(mnt / "d") == ["f", "theirs"] and times(mnt / "d") != before, "another node's change")


def test_an_entry_that_cannot_be_examined_is_still_listed(rig):
    write_tree(rig.backing, {f"d/{name}": b"" for name in "abc"})
    mnt = rig.mount(None)
    (mnt / "d").stat()
    rig.share.fail("lookup", errno.EIO)
    rig.share.fail("getattr", errno.EIO, after=1)
    assert names(mnt / "d") == ["a", "b", "c"]


def test_nothing_is_absorbed_on_a_share_that_keeps_no_modes(rig):
    (rig.backing / "site-packages").mkdir()
    mnt = rig.mount(None)
    rig.share.fail("setattr", errno.EOPNOTSUPP, times=1)
    write_tree(mnt, {"site-packages/module.py": b"text"})
    assert rig.fs.status()["absorbed"] == 0 and names(rig.backing / "site-packages") == ["module.py"]
    assert "does not set modes" in rig.fs.log()


def test_a_fuse_share_gets_the_engine_that_shows_groups(rig):
    rig.mount(options={"flush.engine": "auto"})
    assert rig.fs.status()["engine"] == "threads"


def test_handles_on_folders_are_bounded_and_spare_a_working_folder(rig):
    def work():
        os.chdir(mnt / "project")
        for name in folders:
            (mnt / name).stat()
        descriptors = len(os.listdir(f"/proc/{pid}/fd"))
        (rig.backing / "project").rename(rig.backing / "renamed")
        wait_until(lambda: "project" not in names(mnt), "the rename to show")
        Path("result").write_bytes(b"done")
        return descriptors

    folders = [f"d{number}" for number in range(5000)]
    for name in ["project", *folders]:
        (rig.backing / name).mkdir()
    mnt = rig.mount(None)
    pid = rig.fs.status()["pid"]
    assert rig.child(work).result() < 4200
    assert names(rig.backing / "renamed") == ["result"]
