"""The cache is never needed to reach the share (promise 11)."""

import contextlib
import os
import random
import shutil

import pytest

from durability.nodes import flip, lose
from harness import mounts
from mounted.rig import HELD, names, opened, read_tree, run, sample_tree, write_tree
from mounted.system import wait_until
from mounted.test_commands import assert_refused, mount_args

pytestmark = pytest.mark.one_engine
MIB = 1 << 20
OLD, QUEUED = {"old/f": b"on the share"}, {f"queued/{name}": data for name, data in sample_tree(2, 5).items()}


@pytest.fixture
def disk(rig):
    """An ext4 of 32 MiB for the cache."""
    image, path = rig.folder / "disk.img", rig.folder / "disk"
    path.mkdir()
    run("mkfs.ext4", "-q", "-m", "0", "-b", "4096", "-O", "^has_journal", image, "32M")
    run("mount", "-o", "loop,errors=remount-ro", image, path)
    rig.cache = path / "cache"
    return path


def fill(disk):
    with contextlib.suppress(OSError), open(disk / "filler", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def turn_read_only(disk):
    device = os.path.basename(run("findmnt", "-no", "SOURCE", disk).strip())
    os.sync()
    with open(f"/sys/fs/ext4/{device}/trigger_fs_error", "w") as file:
        file.write("test")


def remove(disk):
    shutil.rmtree(disk / "cache")


def has_failed_over(rig):
    return any("go through" in warning["cause"] for warning in rig.fs.status()["warnings"])


@pytest.mark.parametrize("then", ["nothing", "reload", "kill_daemon"])
@pytest.mark.parametrize("fail", [fill, turn_read_only, remove])
def test_work_goes_on_and_the_queue_is_published(rig, disk, fail, then):
    write_tree(rig.backing, OLD)
    mnt = rig.mount()
    write_tree(mnt, QUEUED)
    later = sample_tree(5, 20)
    with opened(mnt / "log") as log:
        os.write(log, b"before ")
        fail(disk)
        write_tree(mnt, later)
        os.write(log, b"after" * 2000)
        wait_until(lambda: has_failed_over(rig), "the failover")
        wait_until(lambda: not rig.fs.status()["pending_files"], "the queue to be published unasked")
        if then == "reload":
            rig.fs.run("reload", mnt)
        elif then == "kill_daemon":
            rig.fs.kill_daemon()
        os.write(log, b".")
    write_tree(mnt, {"last": b"goes through"})
    (mnt / "link").symlink_to("nowhere")
    wanted = OLD | QUEUED | later | {"log": b"before " + b"after" * 2000 + b".", "last": b"goes through"}
    assert read_tree(mnt) == wanted and "go through" in rig.fs.log()
    rig.settle()


def test_absorbing_starts_again_when_there_is_room(rig, disk):
    mnt = rig.mount()
    fill(disk)
    write_tree(mnt, QUEUED)
    wait_until(lambda: has_failed_over(rig), "the failover")
    (disk / "filler").unlink()
    wait_until(lambda: not has_failed_over(rig), "the way back")
    write_tree(mnt, {"later": b"absorbed"})
    assert not rig.on_share(mnt / "later")
    rig.crash()
    rig.settle()
    assert read_tree(rig.backing) == QUEUED | {"later": b"absorbed"}


def test_a_queue_on_a_read_only_disk_is_exported_and_published(rig, disk):
    write_tree(rig.mount(), QUEUED)
    rig.fs.kill()
    run("mount", "-o", "remount,ro", disk)
    options = "-o", f"cache.dir={rig.cache}", "-o", f"cache.failover_dir={rig.folder}/failover"
    rig.fs.run("check", rig.path, *options, "--export", rig.folder / "saved")
    assert read_tree(rig.folder / "saved").items() >= QUEUED.items()
    rig.fs.start()
    rig.settle()
    assert read_tree(rig.backing) == QUEUED


@pytest.mark.deadline(480)
def test_many_names_fit_a_small_disk(rig, disk):
    files = {f"d{number % 30}/{number}": b"x" for number in range(30_000)}
    mnt = rig.mount(options={"cache.size": "24M"})
    write_tree(mnt, files)
    rig.fs.flush()
    assert sum(len(names(rig.backing / name)) for name in names(rig.backing)) == len(files)


@pytest.mark.parametrize("mode", ["back", "package"])
def test_a_damaged_file_holds_up_nothing_else(rig, mode):
    content = random.Random(1).randbytes(MIB)
    mnt = rig.mount(mode, HELD)
    with opened(mnt / "damaged") as fd:
        os.write(fd, content)
        segment = max(rig.cache.glob("store/*"))
        flip(segment, segment.read_bytes().index(content[:100]))
    write_tree(mnt, QUEUED)
    assert "damaged" in rig.try_flush().stderr
    rig.fs.flush()
    if mode == "back":
        (rest,) = rig.cache.glob("aside/*.damaged")
        assert read_tree(rig.backing) == read_tree(mnt) == QUEUED and rest.read_bytes()[-1000:] == content[-1000:]
    else:
        (rest,) = rig.cache.glob("aside/*")
        assert names(rig.backing) == [] and read_tree(rest).items() >= QUEUED.items()


def test_a_damaged_index_is_set_aside_and_the_share_is_covered_again(rig):
    def is_served():
        with contextlib.suppress(OSError):
            if (mnt / "old/f").read_bytes() == OLD["old/f"]:
                return "set aside" in rig.fs.run("status", mnt, check=False).stdout

    write_tree(rig.backing, OLD)
    mnt = rig.mount()
    write_tree(mnt, QUEUED)
    (mnt / "old/f").stat()
    rig.crash()
    with open(rig.cache / "index", "r+b") as index:
        index.seek(8192)
        index.write(b"\xff" * (os.path.getsize(rig.cache / "index") - 8192))
    wait_until(is_served, "a new cache")
    assert "--export" in rig.fs.status()["errors"][0]["cause"]


def test_a_cache_whose_disk_is_not_mounted_is_missed(rig, disk):
    write_tree(rig.mount(), QUEUED)
    lose(rig)
    mounts.detach(rig.path, "fuse.soakfs")
    run("umount", disk)
    assert_refused(rig, mount_args(rig), 1, "not mounted", rig.cache)
    assert names(disk) == []
    run("mount", "-o", "loop", rig.folder / "disk.img", disk)
    rig.fs.start()
    rig.fs.unmount()
    assert read_tree(rig.backing) == QUEUED
