"""`restart`, and the supervisor: jobs go on when the daemon is replaced."""

import errno
import fcntl
import os
import shutil
import subprocess
import time

import pytest

from harness.paths import soakfs_binary
from mounted.rig import EAGER, names, opened, read_tree, sample_tree, write_tree
from mounted.system import ANA, wait_until
from mounted.test_locks import is_free, kinds

pytestmark = pytest.mark.one_engine


@pytest.fixture(params=["restart", "kill"])
def replace_daemon(rig, request):
    return lambda: rig.fs.kill_daemon() if request.param == "kill" else rig.fs.run("restart", rig.path)


@kinds
@pytest.mark.parametrize("is_published", [False, True])
def test_job_keeps_its_log_its_lock_and_its_folder(rig, mnt, is_published, lock, replace_daemon):
    other = rig.other_node()
    (mnt / "job").mkdir()
    with (
        opened(mnt / "job", os.O_RDONLY) as folder,
        opened(mnt / "job/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as log,
        opened(mnt / "lock") as held,
        opened(mnt / "scratch") as scratch,
    ):
        os.write(log, b"before ")
        os.write(scratch, b"nameless")
        os.unlink(mnt / "scratch")
        lock(held, fcntl.LOCK_EX)
        if is_published:
            rig.fs.flush()
        replace_daemon()
        os.write(log, b"after")
        assert os.listdir(folder) == ["log"]
        os.posix_fadvise(scratch, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(scratch, 20, 0) == b"nameless"
        assert not is_free(rig, lock, mnt / "lock") and not is_free(rig, lock, other / "lock")
    rig.settle()
    assert (rig.backing / "job/log").read_bytes() == b"before after"
    wait_until(lambda: is_free(rig, lock, other / "lock"), "the lock to be free")


def test_listing_goes_on_where_it_was(rig, mnt, replace_daemon):
    write_tree(mnt, {f"{index:0100}": b"" for index in range(1500)})
    with os.scandir(mnt) as entries:
        for count, entry in enumerate(entries):
            os.unlink(entry)
            if count == 500:
                replace_daemon()
    assert names(mnt) == []


def test_restart_loses_no_call(rig):
    mnt = rig.mount(options=EAGER)
    files = sample_tree(10, 40)

    def work():
        while not (rig.folder / "enough").exists():
            shutil.rmtree(mnt / "tree", ignore_errors=not (mnt / "tree").exists())
            write_tree(mnt / "tree", files)
            assert read_tree(mnt / "tree") == files

    worker = rig.child(work)
    for _ in range(10):
        rig.fs.run("restart", mnt)
    (rig.folder / "enough").touch()
    worker.result()
    rig.settle()


def test_restart_keeps_a_wait_for_a_lock(rig, mnt):
    def wait():
        # Python would hide an EINTR by calling again.
        return subprocess.run(["flock", mnt / "f", "true"], check=False).returncode

    with opened(mnt / "f") as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        waiter = rig.child(wait)
        assert not waiter.done(within=0.3)
        rig.fs.run("restart", mnt)
        assert not waiter.done(within=0.1)
    assert waiter.result() == 0


def test_restart_swaps_in_the_program_that_asks(rig, mnt):
    new = shutil.copy(soakfs_binary(), rig.folder / "new-soakfs")
    subprocess.run([new, "restart", mnt], check=True)
    rig.fs.kill_daemon()
    assert os.path.samefile(f"/proc/{rig.fs.status()['pid']}/exe", new)


def test_refused_restart_leaves_the_daemon_serving(rig, mnt):
    pid = rig.fs.status()["pid"]
    assert "only root" in rig.fs.run("restart", mnt, check=False, user=ANA.uid).stderr
    inside = subprocess.run(["unshare", "-m", soakfs_binary(), "restart", mnt], capture_output=True, text=True)
    assert inside.returncode == 1 and "container" in inside.stderr
    rig.fs.config_file.write_text("[cache]\nszie = 1G\n")
    result = rig.fs.run("restart", mnt, check=False)
    assert result.returncode == 1 and "szie" in result.stderr
    assert rig.fs.status()["pid"] == pid
    rig.fs.kill_daemon()


def test_file_published_across_a_kill_stays_one_file_when_written(rig):
    mnt = rig.mount()
    (mnt / "d").mkdir()
    with open(mnt / "d/log", "ab", buffering=0) as log:
        log.write(b"one")
        os.link(mnt / "d/log", mnt / "d/link")
        number = os.fstat(log.fileno()).st_ino
        rig.share.fail("rename", errno.EIO)
        assert rig.try_flush().returncode == 1
        rig.fs.kill_daemon()
        rig.share.clear_faults()
        rig.fs.flush()
        log.write(b"two")
        time.sleep(1.1)
        found = [os.stat(mnt / "d" / name) for name in ("log", "link")]
        assert [(status.st_ino, status.st_size) for status in found] == [(number, 6)] * 2
    rig.settle()


def test_own_write_before_a_kill_is_no_conflict(rig):
    write_tree(rig.backing, {"log": b"one"})
    mnt = rig.mount()
    with open(mnt / "log", "ab", buffering=0) as log:
        (mnt / "log").rename(mnt / "old")
        log.write(b"two")
    rig.crash()
    rig.settle()
    write_tree(mnt, {"new": b"new"})
    with open(mnt / "old", "ab", buffering=0) as log:
        os.link(mnt / "old", mnt / "kept")
        (mnt / "new").rename(mnt / "old")
        log.write(b"three")
    rig.crash()
    rig.settle()
    assert read_tree(mnt) == {"old": b"new", "kept": b"onetwothree"}
