"""Clean content on the cache disk."""

import errno
import itertools
import os
import random

import pytest

from mounted.rig import LONG_TTL, opened, read_tree, sample_tree, write_tree
from mounted.system import wait_until

pytestmark = pytest.mark.one_engine
MIB = 1 << 20
CONTENT = random.Random(1).randbytes(24 * MIB)
BLOB = "hub/models--a--b/blobs/0123"


def forget_everything(rig):
    """Leaves only the cache disk: no page of the mount's, or of the share's client's."""
    rig.fs.unmount()
    rig.share.stop()
    rig.share.start()
    rig.fs.start()
    rig.share.reset_counts()


@pytest.mark.parametrize("name", [BLOB, "image.sqsh", "image.sif", "site-packages/lib.so", "ruled/f"])
def test_content_is_kept_across_a_remount(rig, name):
    write_tree(rig.backing, {name: CONTENT})
    mnt = rig.mount(mode=None, rules="[path /ruled]\ncache_data = yes\n")
    assert (mnt / name).read_bytes() == CONTENT
    # No chunk is fetched twice. The count is of the share's client, whose paging is not exact.
    assert len(CONTENT) <= rig.share.bytes_read() < len(CONTENT) + MIB
    forget_everything(rig)
    assert (mnt / name).read_bytes() == CONTENT
    assert rig.share.bytes_read() == 0


def test_large_file_is_fetched_only_as_read_and_once_for_all_readers(rig):
    write_tree(rig.backing, {"image.sqsh": CONTENT})
    mnt = rig.mount(mode=None)
    rig.share.set_latency(5)

    def read():
        with opened(mnt / "image.sqsh", os.O_RDONLY) as fd:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
            for at in (20, 3, 11):
                assert os.pread(fd, 8192, at * MIB) == CONTENT[at * MIB :][:8192]

    for reader in [rig.child(read) for _ in range(8)]:
        reader.result()
    assert rig.fs.status()["fetched_bytes"] == 3 * 8192


def test_chunks_of_two_versions_never_mix(rig):
    write_tree(rig.backing, {BLOB: CONTENT})
    mnt = rig.mount(mode=None)
    with opened(mnt / BLOB, os.O_RDONLY) as fd:
        os.pread(fd, MIB, 0)
    (rig.other_node() / BLOB).write_bytes(CONTENT[::-1])
    assert (mnt / BLOB).read_bytes() == CONTENT[::-1]
    with opened(mnt / BLOB) as fd:
        os.pwrite(fd, b"ours", 0)
    forget_everything(rig)
    assert (mnt / BLOB).read_bytes() == b"ours" + CONTENT[::-1][4:]


@pytest.mark.parametrize("sizes", [[8 * MIB], [100_000] * 8], ids=["read-first", "read-between"])
def test_data_is_evicted_before_package_trees(rig, sizes):
    package = {f"{index}.so": CONTENT[:size] for index, size in enumerate(sizes)}
    images = {f"{index}.sqsh": CONTENT[: 8 * MIB] for index in range(8)}
    write_tree(rig.backing, images)
    write_tree(rig.backing / "site-packages", package)
    mnt = rig.mount(mode=None, options={"cache.size": "32M"})
    for library, image in itertools.zip_longest(package, images):
        if library:
            assert (mnt / "site-packages" / library).read_bytes() == package[library]
        assert (mnt / image).read_bytes() == images[image]
        assert rig.fs.status()["cache_bytes"] <= 32 * MIB
        # A read that finds the cache full does not wait for room, and keeps nothing.
        wait_until(lambda: rig.fs.status()["cache_bytes"] <= 28 * MIB, "room")
    assert rig.fs.status()["fetched_bytes"] > 32 * MIB
    forget_everything(rig)
    assert read_tree(mnt / "site-packages") == package
    assert rig.share.bytes_read() == 0


def test_warm_keeps_any_tree(rig):
    files = sample_tree(4, 10) | {"large": CONTENT}
    write_tree(rig.backing / "data", files)
    mnt = rig.mount(mode=None, options={"flush.large_file": "1M"})
    rig.fs.run("warm", mnt / "data")
    forget_everything(rig)
    assert read_tree(mnt / "data") == files
    assert rig.share.bytes_read() == 0


def test_aged_files_are_confirmed_a_folder_at_a_time(rig):
    files = sample_tree(2, 100)
    write_tree(rig.backing / "site-packages", files)
    mnt = rig.mount(mode=None, options=LONG_TTL)
    assert read_tree(mnt / "site-packages") == files
    forget_everything(rig)
    assert all((mnt / "site-packages" / name).stat().st_size == len(files[name]) for name in files)
    assert rig.share.round_trips() < len(files) // 5
    assert read_tree(mnt / "site-packages") == files and rig.share.bytes_read() == 0


def test_walk_over_many_folders_is_led_in_its_own_order(rig):
    write_tree(rig.backing, {f"site-packages/models/m{index}/f": b"" for index in range(100)})
    models = rig.mount(mode=None, options=LONG_TTL) / "site-packages/models"
    folders = [models / name for name in os.listdir(models)]
    rig.share.reset_counts()
    for folder in folders[:4]:
        os.listdir(folder)
    wait_until(lambda: rig.share.counts()["readdir"] >= 7, "the next ones to be listed")
    rig.share.await_quiet(0.3, 20)
    assert rig.share.counts()["readdir"] < 20
    rig.share.fail("open", errno.EIO)
    for folder in folders[4:7]:
        assert os.listdir(folder) == ["f"]


def test_start_with_no_pack_asks_once_for_each_folder_and_fetches_siblings(rig):
    files = {f"site-packages/{package}/{index}.py": b"x" * 1000 for package in "ab" for index in range(10)}
    write_tree(rig.backing, files)
    top = rig.mount(mode=None, options=LONG_TTL) / "site-packages"
    assert (top / "a").is_dir()
    rig.share.reset_counts()
    assert not any((top / f"a/{name}.so").exists() for name in "xyz")
    assert rig.share.counts()["lookup"] == 0
    for package in "ab":
        (top / package / "0.py").read_bytes()
    wait_until(lambda: rig.fs.status()["fetched_bytes"] == 11 * 1000, "the second folder's files")
