"""copy_file_range, which lets files share the bytes in the cache."""

import errno
import mmap
import os
import random

import pytest

from durability.nodes import flip
from mounted.rig import HELD, LONG_TTL, fails_with, opened, read_tree, run, write_tree

pytestmark = pytest.mark.one_engine
MIB = 1 << 20
CONTENT = random.Random(1).randbytes(2 * MIB + 123)


def copy(source, target, size=None, start=0, at=0):
    with opened(source, os.O_RDONLY) as reader, opened(target, os.O_WRONLY | os.O_CREAT) as writer:
        done, size = 0, size or os.fstat(reader).st_size
        while done < size and (step := os.copy_file_range(reader, writer, size - done, start + done, at + done)):
            done += step
    return done


def test_copy_takes_no_room_and_has_a_life_of_its_own(rig, mnt, stage):
    (mnt / "source").write_bytes(CONTENT)
    before = rig.fs.status()["cache_bytes"]
    for name in "ab":
        copy(mnt / "source", mnt / name)
    assert rig.fs.status()["cache_bytes"] - before < len(CONTENT) // 10
    stage.reach()
    with opened(mnt / "a") as fd:
        os.pwrite(fd, b"changed", 0)
    (mnt / "source").unlink()
    if stage.name == "queued":
        rig.crash()
    assert read_tree(mnt) == {"a": b"changed" + CONTENT[7:], "b": CONTENT}
    stage.settle()


@pytest.mark.parametrize(
    ("size", "start", "at"), [(10, 5, 0), (MIB, 70_000, 33), (MIB, 2 * MIB, 100), (5000, 1, 3 * MIB), (9, 4 * MIB, 0)]
)
def test_ranges_and_holes(rig, mnt, size, start, at):
    results = []
    for root in mnt, rig.folder:
        with opened(root / "source") as fd:
            os.pwrite(fd, CONTENT[:100_000], 0)
            os.pwrite(fd, CONTENT[:MIB], MIB + 7)
        (root / "target").write_bytes(CONTENT[::-1])
        results.append((copy(root / "source", root / "target", size, start, at), (root / "target").read_bytes()))
    assert results[0] == results[1]
    rig.settle()


def test_copy_within_a_file(rig, mnt):
    (mnt / "f").write_bytes(CONTENT)
    copy(mnt / "f", mnt / "f", 1000, 5, 2000)
    assert (mnt / "f").read_bytes() == CONTENT[:2000] + CONTENT[5:1005] + CONTENT[3000:]
    rig.settle()


def test_files_that_the_cache_does_not_hold(rig):
    write_tree(rig.backing, {"site-packages/old": CONTENT, "old": CONTENT})
    mnt = rig.mount(None, HELD)
    (mnt / "site-packages/queued").write_bytes(CONTENT)
    for source in "old", "site-packages/old", "site-packages/queued":
        for folder in mnt, mnt / "site-packages":
            copy(mnt / source, folder / "copy")
            assert (folder / "copy").read_bytes() == CONTENT
            (folder / "copy").unlink()
    rig.settle()


def test_queued_copy_outlives_the_eviction_of_its_source(rig):
    others = {f"other{index}": random.randbytes(2 * MIB) for index in range(20)}
    write_tree(rig.backing, {"source": CONTENT} | others)
    mnt = rig.mount("package", HELD | LONG_TTL | {"cache.size": "16M"})
    assert (mnt / "source").read_bytes() == CONTENT
    copy(mnt / "source", mnt / "copy")
    assert {name: (mnt / name).read_bytes() for name in others} == others
    rig.crash()
    assert (mnt / "copy").read_bytes() == CONTENT
    rig.settle()


def test_copies_larger_than_the_cache(rig):
    mnt = rig.mount("package", HELD | {"cache.size": "16M"})
    (mnt / "source").write_bytes(CONTENT)
    for index in range(30):
        copy(mnt / "source", mnt / f"copy{index}")
        (mnt / "scratch").write_bytes(CONTENT[index:])
        assert rig.fs.status()["cache_bytes"] <= 18 * MIB
    rig.settle()
    assert all((rig.backing / f"copy{index}").read_bytes() == CONTENT for index in range(30))


def test_damage_is_not_copied(rig, mnt):
    (mnt / "source").write_bytes(CONTENT)
    rig.crash()
    flip(max((rig.cache / "store").iterdir(), key=lambda path: path.stat().st_size), 50_000)
    with fails_with(errno.EIO):
        copy(mnt / "source", mnt / "copy")


def test_copy_of_a_file_that_a_live_mapping_has_filled(mnt):
    """zfs 11697"""
    with opened(mnt / "f") as fd, opened(mnt / "f", os.O_RDONLY) as reader:
        os.ftruncate(fd, 1 << 18)
        with mmap.mmap(fd, 0) as mapping:
            mapping.write(b"x" * len(mapping))
            assert os.lseek(reader, 0, os.SEEK_DATA) == 0
            run("cp", mnt / "f", mnt / "copy")
    assert (mnt / "copy").read_bytes() == b"x" * (1 << 18)
