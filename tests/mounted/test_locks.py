"""flock and fcntl locks, on this node and against another."""

import errno
import fcntl
import os

import pytest

from mounted.rig import names, opened
from mounted.system import wait_until

kinds = pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf], ids=["flock", "fcntl"])


def is_free(rig, lock, path, how=fcntl.LOCK_EX, *byte_range):
    def attempt():
        with opened(path, os.O_RDWR) as fd:
            try:
                lock(fd, how | fcntl.LOCK_NB, *byte_range)
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.EACCES):
                    raise
                return False
            lock(fd, fcntl.LOCK_UN)
            return True

    return rig.child(attempt).result()


@kinds
def test_lock_in_a_new_folder_excludes_until_closed(rig, mnt, stage, lock):
    (mnt / "d").mkdir()
    with opened(mnt / "d/f") as fd:
        lock(fd, fcntl.LOCK_SH)
        stage.reach()
        assert is_free(rig, lock, mnt / "d/f", fcntl.LOCK_SH)
        assert not is_free(rig, lock, mnt / "d/f")
    wait_until(lambda: is_free(rig, lock, mnt / "d/f"), "the lock to go with its descriptor")
    stage.settle()


def test_byte_ranges(rig, mnt, stage):
    with opened(mnt / "f") as fd:
        stage.reach()
        fcntl.lockf(fd, fcntl.LOCK_EX, 10, 100)
        assert is_free(rig, fcntl.lockf, mnt / "f", fcntl.LOCK_EX, 100, 0)
        assert not is_free(rig, fcntl.lockf, mnt / "f", fcntl.LOCK_EX, 1, 109)
    stage.settle()


@kinds
@pytest.mark.parametrize("holder_has_soakfs", [True, False])
def test_second_node_waits(rig, mnt, lock, holder_has_soakfs):
    holder, waiter = (mnt, rig.other_node())[:: 1 if holder_has_soakfs else -1]

    def wait():
        with opened(waiter / "f") as fd:
            lock(fd, fcntl.LOCK_EX)

    with opened(holder / "f") as fd:
        lock(fd, fcntl.LOCK_EX)
        second = rig.child(wait)
        assert not second.done(within=0.15)
    second.result()


@kinds
def test_lock_in_a_queued_folder_is_on_the_share_once_the_folder_is(rig, mnt, lock):
    other = rig.other_node()
    (mnt / "d").mkdir()
    with opened(mnt / "d/f") as fd:
        lock(fd, fcntl.LOCK_EX)
        rig.fs.flush()
        assert not is_free(rig, lock, other / "d/f")


@pytest.mark.one_engine
def test_killed_waiter_leaves_no_lock(rig, mnt):
    def wait():
        with opened(mnt / "f") as fd:
            fcntl.flock(fd, fcntl.LOCK_EX)

    with opened(mnt / "f") as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        waiter = rig.child(wait)
        assert not waiter.done(within=0.1)
        waiter.kill()
    wait_until(lambda: is_free(rig, fcntl.flock, mnt / "f"), "the lock to be free")


@kinds
def test_lock_file_that_was_renamed_into_place_excludes_other_nodes(rig, mnt, lock):
    other = rig.other_node()
    with opened(mnt / "temporary") as fd:
        rig.fs.flush()
        os.rename(mnt / "temporary", mnt / "lock")
        lock(fd, fcntl.LOCK_EX)
        assert not is_free(rig, lock, other / "lock")
        assert names(rig.backing) == ["lock"]


@kinds
def test_locked_file_is_never_free_when_its_folder_appears(rig, mnt, lock):
    (mnt / "d").mkdir()
    (mnt / "between").touch()
    with opened(mnt / "d/f") as fd:
        lock(fd, fcntl.LOCK_EX)
        rig.start_publishing(latency_ms=50)
        wait_until((rig.backing / "d").exists, "the folder")
        rig.share.hang()
        assert not is_free(rig, lock, rig.other_node() / "d/f")
        rig.share.resume()
