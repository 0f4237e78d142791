"""Promise 1, transparent: on one node the mount is a POSIX filesystem, at every stage."""

import errno
import mmap
import os
import shutil
import socket
import stat

import pytest

from mounted import trees
from mounted.rig import fails_with, names, opened, read_tree, run, sample_tree, write_tree
from mounted.system import ANA, RENAME_EXCHANGE, RENAME_NOREPLACE, TEAM, renameat2, run_as

WHEN = 1_111_111_111_987_654_321


def test_hard_links_share_content_and_count(rig, mnt, stage):
    (mnt / "a").write_bytes(b"one")
    os.link(mnt / "a", mnt / "b")
    stage.reach()
    os.link(mnt / "b", mnt / "c")
    (mnt / "c").write_bytes(b"two")
    (mnt / "a").unlink()
    (mnt / "b").rename(mnt / "c")  # two names of one file: both stay
    assert read_tree(mnt) == {"b": b"two", "c": b"two"}
    assert (mnt / "b").stat().st_nlink == 2
    stage.settle()


def test_symlinks_keep_any_target(rig, mnt, stage):
    targets = {"relative": "d/f", "absolute": str(mnt / "d/f"), "up": "../..", "loop": "loop", "long": "x/" * 1000}
    write_tree(mnt, {"d/f": b"content"})
    for name, target in targets.items():
        os.symlink(target, mnt / name)
    stage.reach()
    assert (mnt / "relative").read_bytes() == (mnt / "absolute").read_bytes() == b"content"
    with fails_with(errno.ELOOP):
        os.stat(mnt / "loop")
    stage.settle()
    assert {name: os.readlink(rig.backing / name) for name in targets} == targets


def test_modes_owners_and_nanosecond_times(rig, mnt, stage):
    (mnt / "file").touch()
    (mnt / "folder").mkdir()
    (mnt / "link").symlink_to("file")
    stage.reach()
    for name in names(mnt):
        os.lchown(mnt / name, ANA.uid, TEAM)
        os.utime(mnt / name, ns=(WHEN, WHEN), follow_symlinks=False)
    (mnt / "file").chmod(0o6751)
    (mnt / "folder").chmod(0o3750)
    stage.settle()
    for root in mnt, rig.backing:
        for name, mode in ("file", 0o6751), ("folder", 0o3750), ("link", 0o777):
            st = (root / name).lstat()
            assert (stat.S_IMODE(st.st_mode), st.st_uid, st.st_gid, st.st_mtime_ns) == (mode, ANA.uid, TEAM, WHEN)


def test_writing_drops_setuid(rig, mnt, stage):
    (mnt / "f").write_bytes(b"x")
    (mnt / "f").chmod(0o4777)
    stage.reach()

    def append():
        with opened(mnt / "f", os.O_WRONLY | os.O_APPEND) as fd:
            os.write(fd, b"y")

    run_as(ANA, append)
    stage.settle()
    assert stat.S_IMODE((rig.backing / "f").stat().st_mode) == 0o777


def test_xattrs(rig, mnt, stage):
    write_tree(mnt, {"d/f": b""})
    for path in mnt / "d", mnt / "d/f":
        os.setxattr(path, "user.kept", b"\0binary\xff")
        os.setxattr(path, "user.dropped", b"x")
    stage.reach()
    for path in mnt / "d", mnt / "d/f":
        os.removexattr(path, "user.dropped")
        os.setxattr(path, "user.empty", b"")
        with fails_with(errno.EEXIST):
            os.setxattr(path, "user.kept", b"", os.XATTR_CREATE)
        with fails_with(errno.ENODATA):
            os.getxattr(path, "user.dropped")
    stage.settle()
    for name in "d", "d/f":
        assert trees.xattrs_of(rig.backing / name) == {"user.kept": b"\0binary\xff", "user.empty": b""}


def test_programs_run(rig, mnt, stage):
    shutil.copy("/bin/echo", mnt / "echo")
    (mnt / "script").write_text(f"#!{mnt}/echo\n")
    (mnt / "script").chmod(0o755)
    stage.reach()
    assert run(mnt / "echo", "hello") == "hello\n"
    assert run(mnt / "script") == f"{mnt}/script\n"
    stage.settle()


@pytest.mark.parametrize("removal", ["unlink", "rename"])
def test_open_file_outlives_its_name(rig, mnt, stage, removal):
    write_tree(mnt, {"f": b"old", "other": b"new"})
    with opened(mnt / "f") as fd:
        stage.reach()
        if removal == "unlink":
            (mnt / "f").unlink()
            (mnt / "f").write_bytes(b"new")
            (mnt / "other").unlink()
        else:
            (mnt / "other").rename(mnt / "f")
        os.pwrite(fd, b"er", 3)
        os.fchmod(fd, 0o600)
        assert names(mnt) == ["f"]
        stage.settle(files_open=True)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert (os.pread(fd, 10, 0), os.fstat(fd).st_nlink) == (b"older", 0)
    rig.settle()
    assert read_tree(rig.backing) == {"f": b"new"}


def test_sparse_files(rig, mnt, stage):
    with opened(mnt / "f") as fd:
        os.pwrite(fd, b"x" * 5000, 0)
        os.ftruncate(fd, 10)
        os.pwrite(fd, b"middle", 1 << 20)
    stage.reach()
    os.truncate(mnt / "f", 3 << 20)
    stage.settle()
    assert (rig.backing / "f").read_bytes() == ((b"x" * 10).ljust(1 << 20, b"\0") + b"middle").ljust(3 << 20, b"\0")


def test_holes_are_not_written_out(rig, mnt):
    with opened(mnt / "f") as fd:
        os.pwrite(fd, b"end", 5 << 30)
    rig.fs.flush()
    with opened(rig.backing / "f", os.O_RDONLY) as fd:
        assert os.pread(fd, 10, (5 << 30) - 2) == b"\0\0end"
        assert os.fstat(fd).st_blocks * 512 < 64 << 20


def test_store_through_a_mapping_reaches_the_share(rig, mnt, stage):
    (mnt / "f").write_bytes(bytes(8192))
    with opened(mnt / "f") as fd:
        mapping = mmap.mmap(fd, 0)
    with mapping:
        stage.reach()
        mapping[4094:4098] = b"seam"
        mapping.flush()
    stage.settle()
    assert (rig.backing / "f").read_bytes() == bytes(4094) + b"seam" + bytes(4094)


def test_any_byte_in_a_name(rig, mnt, stage):
    every = bytes(byte for byte in range(1, 256) if byte != ord("/"))
    root = os.fsencode(mnt) + b"/"
    expected = sorted([every, b"x" * 255, b"...", b" ", b"Case", b"case"])
    os.mkdir(root + every[::-1])
    for name in expected:
        os.close(os.open(root + every[::-1] + b"/" + name, os.O_CREAT | os.O_WRONLY))
    stage.reach()
    os.rename(root + every[::-1], root + every)
    with fails_with(errno.ENAMETOOLONG):
        os.mkdir(root + every + b"/" + b"x" * 256)
    stage.settle()
    assert names(os.fsencode(rig.backing) + b"/" + every) == expected


def test_paths_longer_than_path_max(rig, mnt):
    def descend(root, make):
        os.chdir(root)
        for _ in range(24):
            if make:
                os.mkdir("d" * 200)
            os.chdir("d" * 200)
        with open("f", "w+" if make else "r") as file:
            return file.write("deep") if make else file.read()

    rig.child(descend, mnt, True).result()
    rig.fs.flush()
    assert rig.child(descend, rig.backing, False).result() == "deep"


def test_fifos_and_sockets(rig, mnt, stage):
    os.mkfifo(mnt / "fifo")
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(str(mnt / "socket"))
        server.listen()
        stage.reach()
        client.connect(str(mnt / "socket"))
    with opened(mnt / "fifo") as fd:
        os.write(fd, b"ping")
        assert os.read(fd, 10) == b"ping"
    stage.settle()
    assert (rig.backing / "fifo").is_fifo() and (rig.backing / "socket").is_socket()


def test_rename_flags(rig, mnt, stage):
    write_tree(mnt, {"a": b"a", "b": b"b"})
    stage.reach()
    with fails_with(errno.EEXIST):
        renameat2(mnt / "a", mnt / "b", RENAME_NOREPLACE)
    with fails_with(errno.EINVAL):
        renameat2(mnt / "a", mnt / "b", RENAME_EXCHANGE)
    renameat2(mnt / "a", mnt / "c", RENAME_NOREPLACE)
    stage.settle()
    assert read_tree(rig.backing) == {"b": b"b", "c": b"a"}


def test_folders_refuse_what_posix_refuses(rig, mnt, stage):
    write_tree(mnt, {"full/f": b"", "other/g": b""})
    (mnt / "empty").mkdir()
    stage.reach()
    with fails_with(errno.ENOTEMPTY):
        (mnt / "full").rmdir()
    with fails_with(errno.ENOTEMPTY, errno.EEXIST):
        (mnt / "other").rename(mnt / "full")
    with fails_with(errno.EEXIST):
        (mnt / "full").mkdir()
    (mnt / "other").rename(mnt / "empty")
    stage.settle()
    assert read_tree(rig.backing) == {"full/f": b"", "empty/g": b""}


def test_open_folder_follows_a_rename(rig, mnt, stage):
    (mnt / "old").mkdir()
    with opened(mnt / "old", os.O_RDONLY) as folder:
        stage.reach()
        (mnt / "new").mkdir()
        (mnt / "old").rename(mnt / "new/inner")
        os.mkdir("made", dir_fd=folder)
        assert os.stat("..", dir_fd=folder).st_ino == (mnt / "new").stat().st_ino
    stage.settle()
    assert names(rig.backing / "new/inner") == ["made"]


def test_listing_agrees_with_stat(rig, mnt, stage):
    write_tree(mnt, {"top/d1/f": b"", "top/d2/f": b"", "top/f": b""})
    stage.reach()
    listed = {entry.name: entry.inode() for entry in os.scandir(mnt / "top")}
    assert listed == {name: (mnt / "top" / name).stat().st_ino for name in ("d1", "d2", "f")}
    # find(1) counts subfolders by links, unless the count is 1.
    assert (mnt / "top").stat().st_nlink in (1, 4)
    stage.settle()


def test_publishing_and_remounting_keep_inode_numbers_and_times(rig):
    write_tree(rig.backing, {"earlier": b"was there"})
    mnt = rig.mount(options={"flush.delay": "600s", "flush.max_delay": "600s", "cache.ttl": "1ms"})
    write_tree(mnt, {**sample_tree(2, 3), "top": b"top"})
    os.link(mnt / "top", mnt / "d0/link")
    before = trees.snapshot(mnt)
    for step in rig.fs.flush, rig.remount, rig.crash:
        step()
        found = trees.differences(before, trees.snapshot(mnt), trees.IDENTITY, ("the start", step.__name__))
        assert not found, trees.describe(found)


@pytest.mark.one_engine
def test_inode_numbers_are_not_reused(rig, mnt):
    numbers = set()
    for step in os.getpid, rig.fs.flush, rig.remount, rig.crash, os.getpid:
        (mnt / "f").touch()
        numbers.add((mnt / "f").stat().st_ino)
        (mnt / "f").unlink()
        step()
    assert len(numbers) == 5


def test_new_folder_keeps_its_xattrs_through_a_chmod_and_a_rename(rig, mnt):
    (mnt / "d").mkdir()
    os.chmod(mnt / "d", 0o750)
    os.rename(mnt / "d", mnt / "e")
    os.setxattr(mnt / "e", "user.a", b"kept")
    (mnt / "between").touch()
    (mnt / "e/f").touch()
    rig.settle()
    assert os.getxattr(rig.backing / "e", "user.a") == b"kept"
