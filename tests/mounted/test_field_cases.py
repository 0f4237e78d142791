"""Faults that users have reported on similar filesystems, each while queued, while publishing and afterwards."""

import errno
import fcntl
import importlib
import mmap
import os
import random
import sys
import time
import zlib

import pytest

from mounted.rig import EAGER, HELD, LONG_TTL, fails_with, names, opened, read_tree, run, sample_tree, write_tree
from mounted.system import ANA, BEN, run_as, wait_until

MIB = 1 << 20


def try_flock(path):
    with opened(path) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)


def git(*args, **kwargs):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    return run("git", *identity, *args, env={"PATH": "/usr/bin:/bin", "HOME": "/nonexistent"}, cwd="/", **kwargs)


def make_repository(path, files):
    write_tree(path, files)
    git("init", "-q", path)
    git("-C", path, "add", ".")
    git("-C", path, "commit", "-qm", "First")
    bundle = path.with_suffix(".bundle")
    git("-C", path, "bundle", "create", "-q", bundle, "--all")
    return bundle


def test_folder_renamed_then_removed_leaves_nothing(rig, mnt, stage):
    """rclone 6809"""
    write_tree(mnt, {"a/f": b""})
    stage.reach()
    (mnt / "a").rename(mnt / "b")
    (mnt / "b/f").unlink()
    (mnt / "b").rmdir()
    stage.settle()
    assert names(rig.backing) == []


def test_full_file_renamed_onto_an_empty_one(rig, mnt, stage):
    """rclone 4293"""
    write_tree(mnt, {"f": b"", "t": b"full" * 3000})
    stage.reach()
    (mnt / "t").rename(mnt / "f")
    stage.settle()
    assert read_tree(rig.backing) == {"f": b"full" * 3000}


def test_unmount_publishes_everything(rig, mnt, stage):
    """rclone 7309"""
    files = sample_tree(2, 4)
    write_tree(mnt, files)
    stage.reach()
    (mnt / "last").write_bytes(b"late")
    rig.fs.unmount()
    assert read_tree(rig.backing) == read_tree(mnt) == {**files, "last": b"late"}


def test_new_file_kept_open(rig, mnt, stage):
    """rclone 8082"""
    with opened(mnt / "log") as fd:
        os.write(fd, b"one ")
        stage.reach()
        assert names(mnt) == ["log"]
        (mnt / "log").rename(mnt / "moved")
        os.write(fd, b"two")
        assert read_tree(mnt) == {"moved": b"one two"}
    stage.settle()
    assert read_tree(rig.backing) == {"moved": b"one two"}


def test_new_file_kept_open_past_every_timeout(rig):
    """rclone 8082"""
    mnt = rig.mount(options={**EAGER, "cache.ttl": "20ms", "cache.package_ttl": "20ms"})
    with opened(mnt / "log") as fd:
        os.write(fd, b"one ")
        wait_until(lambda: rig.on_share(mnt / "log"), "max_delay to pass")
        time.sleep(0.05)
        assert names(mnt) == ["log"]
        (mnt / "log").rename(mnt / "moved")
        os.write(fd, b"two")
    rig.settle()
    assert read_tree(rig.backing) == {"moved": b"one two"}


def test_mtime_set_before_close(rig, mnt, stage):
    """seaweedfs 9363"""
    when = 1_234_567_890_123_456_789
    with opened(mnt / "f") as fd:
        os.write(fd, b"first")
        stage.reach()
        os.write(fd, b"second")
        os.utime(fd, ns=(when, when))
    stage.settle()
    assert (rig.backing / "f").stat().st_mtime_ns == when


def test_folder_of_a_mapped_and_removed_file_can_go(rig, mnt, stage):
    """pip 6327, uv 12036"""
    content = random.randbytes(300_000)
    write_tree(mnt, {"pkg/lib.so": content})
    stage.reach()
    with opened(mnt / "pkg/lib.so", os.O_RDONLY) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        mapping = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
    with mapping:
        (mnt / "pkg/lib.so").unlink()
        (mnt / "pkg").rmdir()
        assert names(mnt) == []
        assert mapping[:] == content
    stage.settle()
    assert names(rig.backing) == []


def test_readers_see_whole_versions_while_writers_rename_onto_one_name(rig, mnt, stage):
    """triton 11512"""
    versions = [bytes([writer]) * (5000 + 1000 * writer) for writer in range(8)]

    def write(writer):
        for _ in range(10):
            (mnt / f"tmp{writer}").write_bytes(versions[writer])
            (mnt / f"tmp{writer}").rename(mnt / "kernel")

    def read():
        seen = {(mnt / "kernel").read_bytes()}
        while not (rig.folder / "stop").exists():
            seen.add((mnt / "kernel").read_bytes())
        return seen

    (mnt / "kernel").write_bytes(versions[0])
    stage.reach()
    readers = [rig.child(read) for _ in range(2)]
    for writer in [rig.child(write, index) for index in range(8)]:
        writer.result()
    (rig.folder / "stop").touch()
    for reader in readers:
        assert reader.result() <= set(versions)
    stage.settle()
    assert names(rig.backing) == ["kernel"]
    assert (rig.backing / "kernel").read_bytes() in versions


@pytest.mark.heavy
@pytest.mark.deadline(180)
def test_unlinking_while_listing_sees_each_entry_once(rig, mnt, stage):
    """lizardfs 662"""
    entries = [f"entry-{index:04}" for index in range(5000)]
    (mnt / "big").mkdir()
    for name in entries:
        os.close(os.open(mnt / "big" / name, os.O_CREAT | os.O_WRONLY))
    stage.reach()
    seen = []
    for entry in os.scandir(mnt / "big"):
        seen.append(entry.name)
        os.unlink(entry.path)
    assert sorted(seen) == entries
    stage.settle()
    assert names(rig.backing / "big") == []


def test_a_lock_that_the_share_refuses_is_refused(rig, mnt, stage):
    """uv 13626"""
    rig.share.refuse_flock(True)
    (mnt / "f").touch()
    stage.reach()
    with opened(mnt / "f") as fd, fails_with(errno.ENOLCK):
        fcntl.flock(fd, fcntl.LOCK_EX)
    stage.settle()


def test_locks_in_a_cache_exclude_on_this_node_when_the_share_refuses_them(rig):
    mnt = rig.mount("cache")
    rig.share.refuse_flock(True)
    (mnt / "f").touch()
    rig.fs.flush()
    with opened(mnt / "f") as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        with fails_with(errno.EWOULDBLOCK):
            try_flock(mnt / "f")
    wait_until(lambda: "lock" in rig.fs.log().replace(str(rig.folder), ""), "a warning about locks")


def test_exclusive_flock_on_a_read_only_descriptor(rig, mnt, stage):
    """uv 18061"""
    (mnt / "f").touch()
    stage.reach()
    with opened(mnt / "f", os.O_RDONLY) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        with fails_with(errno.EWOULDBLOCK):
            try_flock(mnt / "f")
    stage.settle()


def test_two_users_clone_with_git(rig, stage):
    """gcsfuse 2645"""
    bundle = make_repository(rig.folder / "origin", sample_tree(2, 3))
    homes = {ANA: rig.home("ana", ANA), BEN: rig.home("ben", BEN)}
    rig.mount("auto")
    for user, home in homes.items():
        git("clone", "-q", "--template=", bundle, home / "repo", user=user)
    stage.reach()
    for user, home in homes.items():
        git("-C", home / "repo", "commit", "-q", "--allow-empty", "-m", "Second", user=user)
    stage.settle()
    for user, home in homes.items():
        copy = rig.backing / home.name / "repo"
        assert {(path.lstat().st_uid, path.lstat().st_gid) for path in copy.rglob("*")} == {(user.uid, user.gid)}
        git("-C", copy, "fsck", "--strict", user=user)
        assert git("-C", copy, "log", "--format=%s", user=user).split() == ["Second", "First"]


def test_names_past_the_hard_link_limit_are_published(rig, mnt, stage):
    """uv 17699"""
    rig.share.set_link_limit(3)
    (mnt / "f").write_bytes(b"shared")
    stage.reach()
    for index in range(8):
        os.link(mnt / "f", mnt / f"link{index}")
    rig.fs.flush()
    assert read_tree(rig.backing) == dict.fromkeys(["f", *(f"link{index}" for index in range(8))], b"shared")
    assert rig.fs.status()["errors"] == []


def test_hard_link_across_folders(rig, mnt, stage):
    """conda 2345"""
    write_tree(mnt, {"pkgs/f": b"content"})
    stage.reach()
    (mnt / "env").mkdir()
    os.link(mnt / "pkgs/f", mnt / "env/f")
    assert (mnt / "pkgs/f").samefile(mnt / "env/f")
    assert (mnt / "pkgs/f").stat().st_nlink == 2
    stage.settle()
    assert (rig.backing / "pkgs/f").samefile(rig.backing / "env/f")
    assert (rig.backing / "env/f").stat().st_nlink == 2


def test_module_made_after_a_failed_import_is_found(rig, mnt, stage):
    """cpython 75241"""

    def import_twice():
        sys.path.insert(0, str(mnt / "lib"))
        with pytest.raises(ModuleNotFoundError):
            importlib.import_module("late_module")
        (mnt / "lib/late_module.py").write_text("VALUE = 7\n")
        return importlib.import_module("late_module").VALUE

    write_tree(mnt, {"lib/other.py": b""})
    stage.reach()
    assert rig.child(import_twice).result() == 7
    stage.settle()


def test_shared_mapping(rig, mnt, stage):
    """safetensors 195"""
    (mnt / "weights").write_bytes(bytes(20_000))
    with opened(mnt / "weights") as fd, mmap.mmap(fd, 0, flags=mmap.MAP_SHARED) as early:
        early[:5] = b"early"
        stage.reach()
        with opened(mnt / "weights") as other, mmap.mmap(other, 0, flags=mmap.MAP_SHARED) as late:
            late[-4:] = b"late"
            early[5:6] = b"!"
            assert (late[:6], early[-4:]) == (b"early!", b"late")
    stage.settle()
    assert (rig.backing / "weights").read_bytes() == b"early!" + bytes(19_990) + b"late"


@pytest.mark.one_engine
def test_cold_parallel_mapping_costs_about_what_the_share_does(rig):
    """diffusers 10280"""
    content = random.randbytes(8 * MIB)
    tries = range(4)
    write_tree(rig.backing, {f"{side}{number}": content for side in ("plain", "covered") for number in tries})

    def checksum(path):
        with opened(path, os.O_RDONLY) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
            return zlib.crc32(mapping)

    def cost(name):
        rig.share.reset_counts()
        for reader in [rig.child(checksum, rig.path / name) for _ in range(4)]:
            assert reader.result() == zlib.crc32(content)
        assert rig.share.bytes_read() < 2 * len(content)
        return rig.share.round_trips()

    # Readers that overtake each other split the reads, on the plain share too. The cheapest try has least of that.
    rig.start_share()
    plain = min(cost(f"plain{number}") for number in tries)
    rig.mount("auto")
    assert min(cost(f"covered{number}") for number in tries) <= 2 * plain


def test_statvfs_reports_the_share(rig, stage):
    """huggingface_hub 3097"""
    run("mount", "-t", "tmpfs", "-o", "size=48M,mode=755", "tmpfs", rig.backing)
    mnt = rig.mount()
    (mnt / "f").write_bytes(bytes(MIB))
    stage.reach()
    space = os.statvfs(mnt)
    assert space.f_blocks * space.f_frsize == 48 * MIB
    assert 45 * MIB < space.f_bavail * space.f_frsize <= 48 * MIB
    stage.settle()


def test_clone_costs_no_round_trip_per_file(rig, stage):
    """juicefs 3900"""
    files = sample_tree(4, 100)
    bundle = make_repository(rig.folder / "origin", files)
    mnt = rig.mount(options={**HELD, **LONG_TTL})
    (mnt / "work").mkdir()
    stage.reach()
    rig.share.reset_counts()
    git("-c", "core.fsync=none", "clone", "-q", "--template=", bundle, mnt / "work/repo")
    assert rig.share.round_trips() < len(files) / 4
    stage.settle()
    assert files.items() <= read_tree(rig.backing / "work/repo").items()


def test_large_file_crosses_the_wire_once(rig):
    """juicefs 6417"""
    chunk = random.randbytes(MIB)

    def cost(name):
        rig.share.reset_counts()
        with opened(rig.path / name) as fd:
            for _ in range(24):
                os.write(fd, chunk)
        return rig.share.round_trips()

    rig.start_share()
    plain = cost("plain")
    rig.mount(options={**HELD, "flush.large_file": "4M"})
    assert cost("covered") <= 1.5 * plain + 15
    assert (rig.backing / "covered").read_bytes() == chunk * 24


@pytest.mark.parametrize("selector", ["folder", "user"])
def test_flush_does_not_wait_for_another_users_queue(rig, selector):
    """skypilot 5081"""
    ana, ben = rig.home("ana", ANA), rig.home("ben", BEN)
    rig.mount()
    run_as(ANA, write_tree, ana, {"stuck": b"ana's"})
    run_as(BEN, write_tree, ben, {"result": b"ben's"})
    rig.share.fail("create", errno.EDQUOT, uid=ANA.uid)
    flush = rig.try_flush(path=ben) if selector == "folder" else rig.try_flush("--user", str(BEN.uid))
    assert flush.returncode == 0, flush.stderr
    assert read_tree(rig.backing) == {"ben/result": b"ben's"}
