"""Open flags and locks are the share's own (promises 1, 6 and 8)."""

import ctypes
import fcntl
import mmap
import os
import re
import struct
import time
from pathlib import Path

import pytest

from cluster.nodes import NFS_VERSION
from conformance.sides import MOOSEFS, needs_nfs4, outcome
from mounted.rig import opened
from mounted.system import ANA, BEN, checked, libc

pytestmark = pytest.mark.one_engine

PAGE = 4096
LARGE = 3 << 20
PUNCH_HOLE = 3
NOW = fcntl.LOCK_NB


def page_of(byte):
    page = mmap.mmap(-1, PAGE)
    page.write(byte * PAGE)
    return page


@pytest.mark.parametrize("how", ["O_SYNC", "O_DSYNC", "RWF_DSYNC", "O_DIRECT"])
def test_a_synchronous_write_is_on_the_server(side, how):
    def write():
        flag = getattr(os, how)
        with opened(side.a / "file", os.O_WRONLY | (flag if how.startswith("O_") else 0)) as fd:
            yield os.pwritev(fd, [page_of(b"x")], 0, 0 if how.startswith("O_") else flag)

    side.give("file", ANA, 0o644, b"")
    side.step(side.actor(ANA, write()))
    side.note((side.server / "file").read_bytes() == b"x" * PAGE)


@pytest.mark.parametrize("side", ["auto"], indirect=True)
def test_a_closed_file_is_on_the_server(side):
    def sizes():
        found = set()
        for number in range(100):
            (side.a / str(number)).write_bytes(b"closed")
            found.add((side.server / str(number)).stat().st_size)
        return found

    side.do(ANA, sizes)


def test_direct_reads_are_fresh(side):
    def read():
        page = page_of(b"?")
        with opened(side.a / "file", os.O_RDONLY | os.O_DIRECT) as fd:
            while True:
                yield os.preadv(fd, [page], 0), page[:1], os.preadv(fd, [page], PAGE)

    def write(content):
        with open(side.b / "file", "r+b") as file:
            file.write(content)

    side.give("file", ANA, 0o644, b"a" * PAGE)
    reader = side.actor(ANA, read())
    side.step(reader)
    side.do(ANA, write, b"b" * PAGE)
    side.step(reader)


def hold(path, flags, lock, start):
    with opened(path, flags) as fd:
        while True:
            yield outcome(fcntl.lockf, fd, lock | NOW, 1, start)


def test_a_readers_lock_does_not_weaken_a_writers(side):
    side.give("db", ANA, 0o644, b"data")
    side.step(side.actor(BEN, hold(side.a / "db", os.O_RDONLY, fcntl.LOCK_SH, 0)))
    side.step(side.actor(ANA, hold(side.a / "db", os.O_RDWR, fcntl.LOCK_EX, 1)))
    for start in 0, 1, 2:
        side.step(side.actor(ANA, hold(side.b / "db", os.O_RDWR, fcntl.LOCK_EX, start)))


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf], ids=["flock", "fcntl"])
@pytest.mark.parametrize("nodes", ["one-node", "two-nodes"])
def test_a_lock_is_free_when_close_returns(side, lock, nodes):
    def relock():
        results = set()
        for node in [side.a, side.a if nodes == "one-node" else side.b] * 30:
            with opened(node / "lock", os.O_RDWR) as fd:
                results.add(outcome(lock, fd, fcntl.LOCK_EX | NOW))
        # The kernel does not wait for a FUSE share to free an flock.
        return results - {"EAGAIN"} if side.kind == "plain" and not NFS_VERSION else results

    side.give("lock", ANA, 0o644, b"")
    side.do(ANA, relock)


@needs_nfs4
def test_writes_fail_once_the_server_has_dropped_the_lock(side):
    def work():
        with opened(side.a / "db", os.O_RDWR) as fd:
            fcntl.lockf(fd, fcntl.LOCK_EX)
            while True:
                yield outcome(lambda: (os.pwrite(fd, b"x", 0), os.fsync(fd)))

    side.give("db", ANA, 0o644, b"data")
    writer = side.actor(ANA, work())
    side.step(writer)
    for client in Path("/proc/fs/nfsd/clients").iterdir():
        if re.search(r'address: "10\.0\.1\.', (client / "info").read_text()):
            (client / "ctl").write_text("expire\n")
    side.step(writer)


MAKERS = {
    "mkdir": (Path.mkdir, Path.rmdir),
    "create": (lambda path: path.touch(exist_ok=False), Path.unlink),
    "symlink": (lambda path: path.symlink_to("owner"), Path.unlink),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_freed_name_can_be_taken_at_once(side, kind):
    def contend(node):
        while True:
            yield outcome(make, node / "lock")

    make, free = MAKERS[kind]
    side.do(ANA, make, side.b / "lock")
    loser = side.actor(ANA, contend(side.a))
    side.step(loser)
    side.do(ANA, free, side.b / "lock")
    side.step(loser)


def test_a_new_read_only_file_can_be_filled(side):
    def fill():
        with opened(side.a / "file", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444) as fd:
            return os.write(fd, b"x" * LARGE)

    side.do(ANA, fill)
    side.publish()
    side.note((side.server / "file").stat().st_size)


def test_appending_while_another_user_reads(side):
    def read():
        with opened(side.a / "log", os.O_RDONLY) as fd:
            while True:
                yield os.pread(fd, 4, 0)

    def append():
        with open(side.a / "log", "ab") as file:
            return file.write(b"more")

    side.give("log", ANA, 0o644, b"x" * LARGE)
    reader = side.actor(BEN, read())
    side.step(reader)
    side.do(ANA, append)
    side.step(reader)
    side.note((side.server / "log").stat().st_size)


def test_a_reader_sees_a_later_writers_mapping(side):
    def work():
        with opened(side.a / "array", os.O_RDONLY) as reader, opened(side.a / "array", os.O_RDWR) as writer:
            with mmap.mmap(writer, 0) as mapping:
                mapping[:6] = b"mapped"
                os.pwrite(writer, b"written", 6)
                return os.pread(reader, 14, 0), os.pread(writer, 14, 0), mapping[:14]

    side.give("array", ANA, 0o644, b"x" * LARGE)
    side.do(ANA, work)


def test_a_process_can_raise_a_lock_through_a_later_descriptor(side):
    def work():
        with opened(side.a / "db", os.O_RDONLY) as reader, opened(side.a / "db", os.O_RDWR) as writer:
            fcntl.lockf(reader, fcntl.LOCK_SH)
            return outcome(fcntl.lockf, writer, fcntl.LOCK_EX | NOW)

    side.give("db", ANA, 0o644, b"x" * LARGE)
    side.do(ANA, work)


@pytest.mark.parametrize("side", ["auto"], indirect=True)
@pytest.mark.parametrize("how", ["written", "mapped"])
def test_a_file_closed_beside_a_reader_is_on_the_server(side, how):
    if how == "mapped" and MOOSEFS:
        pytest.skip("the kernel does not flush a mapping that it passes through to FUSE; see the manual's Limits")

    def work():
        found = set()
        for number in range(30):
            with opened(side.a / "array", os.O_RDONLY):
                with opened(side.a / "array", os.O_RDWR) as writer, mmap.mmap(writer, 0) as mapping:
                    if how == "mapped":
                        mapping[0] = number
                    else:
                        os.write(writer, bytes([number]))
                with opened(side.server / "array", os.O_RDONLY) as fd:
                    found.add(os.read(fd, 1)[0] == number)
        return found

    side.give("array", ANA, 0o644, b"x" * LARGE)
    side.do(ANA, work)


def test_punching_a_hole_before_and_after_a_sync(side):
    def punch():
        with opened(side.a / "file") as fd:
            os.write(fd, b"x" * 4 * PAGE)
            for page in 0, 2:
                arguments = fd, PUNCH_HOLE, ctypes.c_int64(page * PAGE), ctypes.c_int64(PAGE)
                yield outcome(lambda arguments=arguments: checked(libc.fallocate(*arguments)))
                os.fsync(fd)

    puncher = side.actor(ANA, punch())
    side.step(puncher)
    side.publish()
    side.step(puncher)
    puncher.stop()
    side.do(ANA, lambda: (side.a / "file").read_bytes().count(b"x"))


def test_removing_the_name_that_nfs_keeps_for_an_open_file(side):
    def keep_open(path):
        with opened(path, os.O_RDONLY):
            path.unlink()
            yield

    def clear():
        results = [outcome(path.unlink) for path in sorted((side.a / "d").iterdir())]
        (side.a / "later").write_bytes(b"text")
        return results

    side.give("d", ANA, 0o755)
    for name in "busy", "other":
        side.give(f"d/{name}", ANA, 0o644, b"text")
    # The share's own client holds it, as it does for a process that was there before soakfs.
    holder = side.actor(
        ANA, keep_open(side.cluster.nodes[0].plain / side.server.relative_to(side.cluster.backing) / "d/busy")
    )
    holder.step()
    side.do(ANA, clear)
    side.publish()
    side.note((side.server / "later").read_bytes())
    holder.stop()
    time.sleep(0.2)


def test_open_flags(side):
    def try_flags(name, flags):
        with opened(side.a / name, flags) as fd:
            return os.fstat(fd).st_size if name != "d" else None

    def make():
        (side.a / "d").mkdir()
        (side.a / "file").write_bytes(b"text")
        (side.a / "link").symlink_to("file")
        (side.a / "dangling").symlink_to("target")

    def try_each():
        flags = os.O_DIRECTORY, os.O_NOFOLLOW, os.O_CREAT | os.O_EXCL, os.O_CREAT | os.O_WRONLY, os.O_TRUNC | os.O_RDWR
        return [outcome(try_flags, name, each) for each in flags for name in ("d", "file", "link", "dangling")]

    side.do(ANA, make)
    side.do(BEN, try_flags, "file", os.O_NOATIME)
    side.do(BEN, try_flags, "file", os.O_TRUNC)
    side.do(ANA, try_each)


def test_append_mode_set_after_the_open(side):
    def write():
        with opened(side.a / "log", os.O_WRONLY) as fd:
            fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
            os.write(fd, b"+")
            fcntl.fcntl(fd, fcntl.F_SETFL, 0)
            os.pwrite(fd, b"T", 0)

    side.give("log", ANA, 0o644, b"text")
    side.do(ANA, write)
    side.do(ANA, (side.b / "log").read_bytes)


@pytest.mark.skipif(MOOSEFS, reason="MooseFS keeps such a lock, against fcntl(2)")
def test_closing_any_descriptor_ends_a_processs_locks(side):
    def lock_and_close():
        with opened(side.a / "db", os.O_RDWR) as fd:
            yield fcntl.lockf(fd, fcntl.LOCK_EX | NOW)
            yield os.close(os.open(side.a / "db", os.O_RDONLY))

    side.give("db", ANA, 0o644, b"data")
    holder, rival = side.actor(ANA, lock_and_close()), side.actor(ANA, hold(side.b / "db", os.O_RDWR, fcntl.LOCK_EX, 0))
    for _ in range(2):
        side.step(holder)
        side.step(rival)


def test_testing_for_another_nodes_lock(side):
    def test(start):
        with opened(side.b / "db", os.O_RDWR) as fd:
            wanted = struct.pack("hhqqi", fcntl.F_WRLCK, os.SEEK_SET, start, 1, 0)
            return struct.unpack("hhqqi", fcntl.fcntl(fd, fcntl.F_GETLK, wanted))[:4]

    side.give("db", ANA, 0o644, b"data")
    side.step(side.actor(ANA, hold(side.a / "db", os.O_RDWR, fcntl.LOCK_EX, 2)))
    for start in 1, 2:
        side.do(ANA, test, start)
