"""Promise 11: a killed daemon loses no call that returned."""

import contextlib
import itertools
import os
import shutil

import pytest

from mounted import trees
from mounted.rig import EAGER, names, read_tree, sample_tree, write_tree
from mounted.system import wait_until

EARLIER = {"replaced": b"old", "doomed/f": b"old", "moving/f": b"old", "linked": b"old"}


def change_everything(folder):
    write_tree(folder, {"new/sub/f": b"small", "new/large": b"x" * 1_500_000, "temp": b"2", "plain": b"3"})
    (folder / "temp").rename(folder / "replaced")
    shutil.rmtree(folder / "doomed")
    (folder / "moving").rename(folder / "new/moved")
    os.link(folder / "linked", folder / "new/link")
    (folder / "symlink").symlink_to("plain")
    os.setxattr(folder / "plain", "user.tag", b"x")
    (folder / "new/sub").chmod(0o500)


def assert_same(before, after, fields):
    found = trees.differences(before, after, fields, ("the mount before the kill", "the mount after it"))
    assert not found, trees.describe(found)


@pytest.mark.parametrize("mode", ["back", "package", "cache"])
def test_queue_is_replayed(rig, mode):
    write_tree(rig.backing, EARLIER)
    mnt = rig.mount(mode)
    change_everything(mnt)
    before = trees.snapshot(mnt)
    for _ in range(2):
        rig.crash()
        assert_same(before, trees.snapshot(mnt), (*trees.SHAPE, *trees.IDENTITY, "nlink"))
    rig.settle()


def test_replayed_queue_is_published_unasked(rig, mnt):
    write_tree(mnt, {"d/f": b"content"})
    rig.fs.kill()
    rig.fs.close()
    rig.mount(options=EAGER)
    wait_until(lambda: rig.on_share(mnt / "d"), "publishing to resume")
    assert read_tree(rig.backing) == {"d/f": b"content"}


@pytest.mark.parametrize("size", [100, 2_000_000])
def test_writes_to_a_file_that_was_never_closed_survive(rig, mnt, size):
    fd = os.open(mnt / "log", os.O_CREAT | os.O_WRONLY)
    os.write(fd, b"x" * size)
    rig.fs.kill()
    with contextlib.suppress(OSError):
        os.close(fd)
    rig.fs.start()
    rig.settle()
    assert read_tree(rig.backing) == {"log": b"x" * size}


def test_file_that_was_open_and_unlinked_stays_gone(rig, mnt):
    fd = os.open(mnt / "temp", os.O_CREAT | os.O_WRONLY)
    os.unlink(mnt / "temp")
    os.write(fd, b"x" * 200_000)
    rig.fs.kill()
    with contextlib.suppress(OSError):
        os.close(fd)
    rig.fs.start()
    rig.settle()
    assert names(mnt) == []


def test_kill_in_the_middle_of_calls(rig):
    mnt = rig.mount(options=EAGER)

    def content(index):
        return b"%d " % index * 500

    def write_until_killed(folder):
        # Relative paths, so that no call can reach the share once the dead mount is cleared.
        os.chdir(folder)
        for index in itertools.count():
            try:
                with open(f"f{index}", "wb") as file:
                    file.write(content(index))
            except OSError:
                return index

    folders = [mnt / f"w{index}" for index in range(3)]
    for folder in folders:
        folder.mkdir()
    writers = [rig.child(write_until_killed, folder) for folder in folders]
    wait_until(lambda: all(rig.on_share(folder / "f10") for folder in folders), "publishing to be under way")
    rig.fs.kill()
    counts = [writer.result() for writer in writers]
    rig.fs.start()
    for folder, count in zip(folders, counts, strict=True):
        found = read_tree(folder)
        assert content(count).startswith(found.pop(f"f{count}", b""))
        assert found == {f"f{index}": content(index) for index in range(count)}
    rig.settle()


@pytest.mark.heavy
@pytest.mark.deadline(300)
def test_kill_at_each_round_trip_of_publishing(rig, mnt):
    for kill_at in itertools.count(1):
        folder = mnt / "work"
        write_tree(folder, EARLIER)
        rig.fs.flush()
        change_everything(folder)
        before = trees.snapshot(mnt)
        rig.share.reset_counts()
        rig.share.set_latency(3)
        flush = rig.start_flush()
        while rig.share.round_trips() < kill_at and flush.poll() is None:
            pass
        finished = flush.poll() == 0
        rig.fs.kill()
        flush.wait()
        rig.share.set_latency(0)
        rig.fs.start()
        print(f"killed at round trip {kill_at}")
        rig.settle()
        assert_same(before, trees.snapshot(mnt), (*trees.SHAPE, "ino", "mtime"))
        shutil.rmtree(folder)
        rig.fs.flush()
        if finished:
            break
    assert kill_at > 5


@pytest.mark.parametrize("latency_ms", [1, 5])
def test_kill_while_a_tree_is_prepared_leaves_no_hidden_names(rig, mnt, latency_ms):
    files = sample_tree(4, 10)
    write_tree(mnt, files)
    flush = rig.start_publishing(latency_ms)
    rig.fs.kill()
    flush.wait()
    rig.fs.start()
    shutil.rmtree(mnt / "d0")
    rig.settle()
    assert read_tree(rig.backing) == {name: data for name, data in files.items() if not name.startswith("d0/")}
