"""Batches on their way to the state folder, and what happens where they cannot get there."""

import errno
import os
import random
import shutil

import pytest

from durability.nodes import assert_recovered, depot, destroy, recover, ship_only
from mounted import trees
from mounted.rig import read_tree, run, sample_tree, write_tree
from mounted.system import ANA, BEN, run_as, wait_until

MIB = 1 << 20
one_engine = pytest.mark.one_engine


def queue_tree(folder, files=None):
    write_tree(folder, files or sample_tree(4, 20))
    (folder / "link").symlink_to("d0")


def test_batch_is_one_private_file_until_it_is_published(rig, mnt):
    queue_tree(mnt)
    ship_only(rig)
    rig.share.clear_faults()
    (batch,) = depot(rig)
    assert [path.stat().st_mode & 0o7777 for path in (batch, *batch.parents[:2])] == [0o600, 0o700, 0o1777]
    rig.settle()
    assert depot(rig) == [] and rig.fs.status()["shipped_batches"] == 0


@pytest.mark.parametrize("is_recovered", [False, True], ids=["owner", "recovered"])
def test_large_files_cross_the_wire_once(rig, mnt, other, is_recovered):
    queue_tree(mnt, {name: random.randbytes(3 * MIB) for name in ("top", "d0/a", "d0/b/c")})
    tree = trees.snapshot(mnt)
    if is_recovered:
        ship_only(rig)
        destroy(rig)
        recover(other)
    else:
        rig.fs.run("flush", mnt, "--durable")
        rig.settle()
    assert_recovered(rig, tree)
    assert 9 * MIB <= rig.share.bytes_written() + other.share.bytes_written() < 10 * MIB


@one_engine
def test_small_batch_is_not_shipped_unasked(rig, mnt):
    write_tree(mnt, {"f": b"1"})
    rig.settle()
    assert os.listdir(rig.backing) == ["f"]
    queue_tree(mnt)
    rig.settle()
    assert os.listdir(rig.backing / ".soakfs") == ["0"]


@one_engine
def test_status_gives_the_command_that_makes_the_state_folder(rig):
    home = rig.home("ana", ANA)
    rig.start_share().set_root_squash(True)
    mnt = rig.mount()
    run_as(ANA, queue_tree, home)
    rig.fs.run("flush", mnt, "--durable")
    assert rig.on_share(home / "link"), "unshipped work is durable only once it is published"
    (warning,) = rig.fs.status()["warnings"]
    _, command = warning["cause"].split("run: ")
    assert command in rig.fs.run("status", mnt).stdout
    run("sh", "-c", command.replace(str(mnt), str(rig.backing)))

    rig.fs.unmount()
    rig.share.stop()
    rig.share.start()
    rig.share.set_root_squash(True)
    rig.fs.start()
    run_as(ANA, queue_tree, home / "again")
    ship_only(rig)
    assert rig.fs.status()["warnings"] == []


@one_engine
def test_nothing_is_shipped_into_a_folder_of_another_user(rig):
    home = rig.home("ana", ANA)
    rig.home(".soakfs", BEN, 0o1777)
    rig.home(f".soakfs/{ANA.uid}", BEN, 0o777)
    mnt = rig.mount()
    run_as(ANA, queue_tree, home)
    rig.share.fail("symlink", errno.EIO)
    assert rig.try_flush("--durable").returncode == 1
    assert depot(rig) == []
    assert f"rm -r {mnt}/.soakfs/{ANA.uid}" in rig.fs.status()["warnings"][0]["cause"]
    rig.share.clear_faults()
    rig.settle()


@one_engine
def test_mount_and_status_report_batches_that_wait(rig, mnt, other):
    queue_tree(mnt)
    ship_only(rig)
    status = rig.fs.status()
    assert (status["shipped_batches"], status["foreign_batches"]) == (1, 0)
    destroy(rig)
    os.utime(*depot(rig), (0, 0))

    mounted = rig.fs.run("mount", other.path, "-o", f"cache.dir={other.cache}")
    rig.stack.callback(rig.fs.run, "unmount", other.path)
    assert f"soakfs recover {other.path}" in mounted.stderr
    assert "1 wait for `soakfs recover`" in rig.fs.run("status", other.path).stdout
    recover(other, older_than="2m")
    wait_until(lambda: "recover" not in rig.fs.run("status", other.path).stdout, "status to notice")


@pytest.mark.parametrize("kind", ["create", "write", "rename"])
def test_failed_shipping_leaves_nothing_and_publishing_goes_on(rig, mnt, kind):
    queue_tree(mnt, {"d0/large": b"x" * 2 * MIB})
    rig.share.fail(kind, errno.EDQUOT, times=1)
    rig.fs.run("flush", mnt, "--durable")
    assert rig.on_share(mnt / "link")
    assert "quota" in rig.fs.status()["warnings"][0]["cause"]
    rig.settle()
    assert depot(rig) == []


@one_engine
def test_shipped_batch_outlasts_a_quota_error(rig, mnt):
    queue_tree(mnt)
    files = read_tree(mnt)
    ship_only(rig, code=errno.EDQUOT)
    assert "quota" in rig.try_flush().stderr
    assert read_tree(mnt) == files
    rig.share.clear_faults()
    wait_until(lambda: not rig.fs.status()["pending_files"], "a retry")
    rig.settle()
    assert depot(rig) == []


@one_engine
def test_deleting_old_files_makes_room_behind_a_shipped_batch(rig):
    write_tree(rig.backing, {"junk/f": b"x"})
    mnt = rig.mount()
    queue_tree(mnt)
    ship_only(rig, code=errno.EDQUOT)
    shutil.rmtree(mnt / "junk")
    wait_until(lambda: not rig.on_share(mnt / "junk"), "the removal to go first")
    rig.share.clear_faults()
    rig.settle()
    assert depot(rig) == []


@one_engine
def test_deleting_what_is_refused_lets_the_rest_of_a_shipped_batch_through(rig, mnt):
    queue_tree(mnt)
    ship_only(rig, code=errno.EDQUOT)
    (mnt / "link").unlink()
    wait_until(lambda: rig.try_flush().returncode == 0, "the batch to be cut again")
    rig.settle()
    assert depot(rig) == []


@one_engine
def test_discarded_batch_cannot_be_recovered(rig, mnt, other):
    queue_tree(mnt)
    ship_only(rig)
    rig.fs.run("discard", mnt, "--export", rig.folder / "saved")
    assert "nothing to recover" in recover(other)
    assert_recovered(rig, {})
