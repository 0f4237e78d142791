"""Promises 9 and 12: a share that refuses, and a cache that is full."""

import errno
import itertools
import os
import random

import pytest

from mounted.rig import EAGER, HELD, fails_with, names, read_tree, run, write_tree
from mounted.system import ANA, BEN, run_as, wait_until

MIB = 1 << 20
SMALL_CACHE = {**HELD, "cache.size": "32M"}


@pytest.mark.parametrize(
    ("kind", "code"),
    [("create", errno.EDQUOT), ("mkdir", errno.ENOSPC), ("write", errno.EDQUOT), ("rename", errno.EIO)],
    ids=["create", "mkdir", "write", "rename"],
)
def test_refused_change_stays_queued_and_readable(rig, mnt, kind, code):
    files = {"project/data": b"precious"}
    write_tree(mnt, files)
    rig.share.fail(kind, code)
    flush = rig.try_flush()
    assert flush.returncode == 1
    assert "project" in flush.stderr and os.strerror(code).lower() in flush.stderr.lower()
    status = rig.fs.status()
    assert status["pending_files"] > 0
    assert [error for error in status["errors"] if "project" in error["path"]]
    assert read_tree(mnt) == files
    assert not rig.on_share(mnt / "project")
    rig.share.clear_faults()
    rig.settle()
    assert read_tree(rig.backing) == files


def test_refusal_is_retried_unasked(rig):
    mnt = rig.mount(options=EAGER)
    rig.share.fail("create", errno.EDQUOT)
    write_tree(mnt, {"f": b"precious"})
    wait_until(lambda: rig.fs.status()["errors"], "the refusal")
    rig.share.clear_faults()
    wait_until(lambda: not rig.fs.status()["errors"] and rig.on_share(mnt / "f"), "a retry")
    rig.settle()


def test_refusal_survives_a_crash(rig, mnt):
    write_tree(mnt, {"d/f": b"precious"})
    rig.share.fail("create", errno.EDQUOT)
    assert rig.try_flush().returncode == 1
    rig.crash()
    assert read_tree(mnt) == {"d/f": b"precious"}
    rig.share.clear_faults()
    rig.settle()


def test_refusal_fails_that_users_new_writes_only(rig):
    ana, ben = rig.home("ana", ANA), rig.home("ben", BEN)
    rig.mount()
    run_as(ANA, write_tree, ana, {"first": b"1"})
    rig.share.fail("create", errno.EDQUOT, uid=ANA.uid)
    assert rig.try_flush().returncode == 1
    with fails_with(errno.EDQUOT):
        run_as(ANA, write_tree, ana, {"second": b"2"})
    run_as(BEN, write_tree, ben, {"f": b"3"})
    assert rig.try_flush(path=ben).returncode == 0
    assert read_tree(rig.backing) == {"ben/f": b"3"}
    rig.share.clear_faults()
    rig.fs.flush()
    run_as(ANA, write_tree, ana, {"second": b"2"})
    rig.settle()


def test_removals_go_first_after_a_refusal(rig):
    write_tree(rig.backing, {"junk": b"x" * 1000})
    mnt = rig.mount()
    write_tree(mnt, {"f": b"precious"})
    rig.share.fail("create", errno.EDQUOT)
    assert rig.try_flush().returncode == 1
    (mnt / "junk").unlink()
    assert rig.try_flush().returncode == 1
    assert not rig.on_share(mnt / "junk")


def test_through_returns_the_shares_error(rig):
    mnt = rig.mount(None)
    rig.share.fail("mkdir", errno.EDQUOT)
    with fails_with(errno.EDQUOT):
        (mnt / "d").mkdir()
    assert names(mnt) == []
    rig.settle()


@pytest.mark.deadline(180)
def test_one_error_at_any_round_trip_loses_nothing(rig, mnt):
    for fault_at in itertools.count():
        folder = mnt / f"try{fault_at}"
        write_tree(folder, {"replaced": b"old", "doomed": b"old", "moving": b"old"})
        rig.fs.flush()
        write_tree(folder, {"new/f": b"1", "temp": b"2", "plain": b"3"})
        (folder / "temp").rename(folder / "replaced")
        (folder / "doomed").unlink()
        (folder / "moving").rename(folder / "moved")
        expected = read_tree(folder)
        rig.share.reset_counts()
        rig.share.fail("any", errno.EIO, times=1, after=fault_at)
        rig.try_flush()
        fired = rig.share.round_trips() > fault_at
        rig.share.clear_faults()
        rig.fs.flush()
        assert read_tree(rig.backing / folder.name) == expected, f"after an error at round trip {fault_at}"
        if not fired:
            break
    assert fault_at > 5
    rig.settle()


def cache_usage(rig):
    return int(run("du", "--summarize", "--block-size=1", rig.cache).split()[0])


@pytest.mark.parametrize("size", [50_000, 4 * MIB], ids=["small", "large"])
@pytest.mark.heavy
def test_full_cache_slows_writers_and_loses_nothing(rig, size):
    mnt = rig.mount(options=SMALL_CACHE)
    content = random.randbytes(size)
    files = {f"d{index % 8}/f{index}": b"%8d" % index + content for index in range(96 * MIB // size)}
    write_tree(mnt, files)
    published = sum(len(content) for name, content in files.items() if (rig.backing / name).exists())
    assert published >= 48 * MIB, "more than the cache holds is unpublished"
    rig.settle()
    assert read_tree(rig.backing) == files
    assert cache_usage(rig) < 64 * MIB


def test_reading_never_evicts_queued_data(rig):
    """juicefs 6161"""
    content = random.randbytes(2 * MIB)
    write_tree(rig.backing, {f"old/f{index}": content for index in range(32)})
    mnt = rig.mount("package", SMALL_CACHE)
    queued = {"small": b"precious", "large": random.randbytes(2 * MIB)}
    write_tree(mnt / "new", queued)
    rig.share.fail("create", errno.EDQUOT)
    assert set(read_tree(mnt / "old").values()) == {content}
    assert cache_usage(rig) < 48 * MIB
    rig.crash()
    assert read_tree(mnt / "new") == queued


@pytest.mark.one_engine
def test_full_cache_gives_local_writers_enospc(rig):
    mnt = rig.mount(options=SMALL_CACHE, rules="[path /scratch]\nmode = local\n")
    with fails_with(errno.ENOSPC):
        write_tree(mnt, dict.fromkeys((f"scratch/f{index}" for index in range(64)), b"x" * MIB))
    assert (mnt / "scratch/f0").read_bytes() == b"x" * MIB
    for name in names(mnt / "scratch"):
        (mnt / "scratch" / name).unlink()
    write_tree(mnt, {"scratch/again": b"x" * MIB})
