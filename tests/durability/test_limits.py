"""Promise 12: work that is larger than the cache."""

import contextlib
import ctypes
import os
import random

import pytest

from mounted.rig import HELD, opened, read_tree, write_tree
from mounted.system import AT_FDCWD, checked, libc, wait_until

pytestmark = pytest.mark.one_engine
MIB = 1 << 20
SMALLEST_CACHE = HELD | {"cache.size": "16M", "flush.large_file": "1G"}


def stored_bytes(rig):
    total = 0
    for path in (rig.cache / "store").iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


@pytest.mark.parametrize("mode", ["back", "package"])
def test_file_larger_than_the_cache(rig, mode):
    mnt = rig.mount(mode, SMALLEST_CACHE)
    content = random.randbytes(40 * MIB)
    (mnt / "new").mkdir()
    with opened(mnt / "new/large") as fd:
        for at in range(0, len(content), 4 * MIB):
            assert os.write(fd, content[at : at + 4 * MIB]) == 4 * MIB
            assert stored_bytes(rig) <= 18 * MIB
    rig.settle()
    rig.remount()
    assert (mnt / "new/large").read_bytes() == (rig.backing / "new/large").read_bytes() == content
    assert rig.fs.status()["cache_bytes"] <= 16 * MIB


def node_id(path):
    """A FUSE file handle holds the number of the daemon's row."""
    handle = ctypes.create_string_buffer(b"\x80", 136)
    checked(libc.name_to_handle_at(AT_FDCWD, os.fsencode(path), handle, ctypes.byref(ctypes.c_int()), 0))
    return handle.raw


def test_rows_are_evicted_but_not_those_of_queued_or_own_files(rig):
    # Long names, so that few of them outgrow the index's quarter of the cache.
    old = [f"old{index % 10}/{index:0240}" for index in range(6000)]
    write_tree(rig.backing, dict.fromkeys(old, b""))
    mnt = rig.mount("package", SMALLEST_CACHE)
    write_tree(mnt, {"old0/published": b"published"})
    rig.fs.flush()
    write_tree(mnt, {"old0/queued": b"queued"})
    own = [(mnt / "old0" / name).stat().st_ino for name in ("published", "queued")]
    numbers = [node_id(mnt / name) for name in old]
    # An inode that the kernel still knows keeps its row.
    rig.crash()
    sample = iter(range(len(old)))

    def has_new_number():
        index = next(sample)
        return node_id(mnt / old[index]) != numbers[index]

    wait_until(has_new_number, "a row to be evicted")
    assert [(mnt / "old0" / name).stat().st_ino for name in ("published", "queued")] == own
    assert len(os.listdir(mnt / "old0")) == 602
    rig.fs.flush()
    assert read_tree(rig.backing / "old0")["queued"] == b"queued"
