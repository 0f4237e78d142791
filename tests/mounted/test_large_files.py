"""Files that the kernel reads and writes on the share by itself, where it can, and the same without."""

import errno
import mmap
import os
import random

import pytest

from mounted.rig import fails_with, names, opened, run
from mounted.system import ANA, BEN, TEAM, run_as, wait_until

pytestmark = pytest.mark.one_engine
MIB = 1 << 20
CONTENT = random.Random(1).randbytes(8 * MIB)
simulated = pytest.mark.parametrize("mnt", ["reads pass through", "copied"], indirect=True)


@pytest.fixture(params=["all passes through", "reads pass through", "copied"])
def mnt(rig, request):
    if request.param == "all passes through":
        rig.use_local_share()
    (rig.backing / "large").write_bytes(CONTENT)
    passthrough = "no" if request.param == "copied" else "yes"
    return rig.mount(mode=None, options={"share.passthrough": passthrough, "flush.large_file": "1M"})


def test_daemon_takes_no_part_in_passthrough(rig):
    if tuple(map(int, os.uname().release.split(".")[:2])) < (6, 9):
        pytest.skip("passthrough needs Linux 6.9")
    rig.use_local_share()
    mnt = rig.mount(mode=None, options={"flush.large_file": "1M"})
    before = rig.fs.status()["share_calls"]
    with opened(mnt / "f", os.O_WRONLY | os.O_CREAT) as fd:
        for at in range(0, len(CONTENT), 16384):
            os.write(fd, CONTENT[at : at + 16384])
    assert (rig.backing / "f").read_bytes() == (mnt / "f").read_bytes() == CONTENT
    assert rig.fs.status()["share_calls"] - before < 50


def test_reading_fills_no_cache(rig, mnt):
    with opened(mnt / "large", os.O_RDONLY) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
        assert mapping[:] == (mnt / "large").read_bytes() == CONTENT
    assert rig.fs.status()["fetched_bytes"] == 0
    assert rig.fs.status()["cache_bytes"] < len(CONTENT) / 8


@pytest.mark.parametrize("swapped", [False, True], ids=["in order", "swapped in pairs"])
def test_file_that_is_read_without_passthrough_is_in_memory_once(rig, swapped):
    (rig.backing / "large").write_bytes(CONTENT * 8)
    rig.start_share()
    with opened(rig.path / "large", os.O_RDONLY) as beneath:
        mnt = rig.mount(mode=None, options={"share.passthrough": "no"})

        def held_by_the_client():
            return int(run("fincore", "-bno", "RES", f"/proc/{os.getpid()}/fd/{beneath}"))

        with opened(mnt / "large", os.O_RDONLY) as fd:
            for number in range(64):
                at = (number ^ swapped) * MIB
                assert os.pread(fd, MIB, at) == CONTENT[at % len(CONTENT) :][:MIB]
            wait_until(lambda: held_by_the_client() <= 32 * MIB, "the share's client to free its copy")


def test_reader_follows_a_writer(rig, mnt):
    with opened(mnt / "f", os.O_WRONLY | os.O_CREAT) as writer, opened(mnt / "f", os.O_RDONLY) as reader:
        for line in b"one", b"two":
            os.write(writer, line)
            assert os.read(reader, 10) == line
        assert os.stat(mnt / "f").st_size == 6
    rig.settle()


@simulated
def test_late_write_error_reaches_close(rig, mnt):
    rig.share.fail("write", errno.EDQUOT)
    with fails_with(errno.EDQUOT):
        (mnt / "f").write_bytes(b"refused")


@simulated
def test_file_removed_straight_after_its_close_leaves_nothing(rig, mnt):
    rig.share.set_latency(2)
    for _ in range(5):
        (mnt / "d").mkdir()
        (mnt / "d/f").write_bytes(b"f")
        (mnt / "d/f").unlink()
        (mnt / "d").rmdir()
    assert names(rig.backing) == ["large"]


def test_small_file_reopened_straight_after_its_close_leaves_nothing_when_removed(rig):
    """The kernel does not wait for the daemon to close it, and a reader must not join the writer's passthrough."""
    rig.use_local_share()
    mnt = rig.mount("through")
    for _ in range(300):
        (mnt / "f").write_bytes(b"small")
        with opened(mnt / "f", os.O_RDONLY) as fd:
            (mnt / "f").unlink()
            wait_until(lambda: names(rig.backing) == [], "the name to go", timeout=5)
            assert os.read(fd, 10) == b"small"


def test_open_file_outlives_its_name_and_the_daemon(rig, mnt):
    with opened(mnt / "large", os.O_RDONLY) as fd:
        os.unlink(mnt / "large")
        rig.fs.kill_daemon()
        with open(f"/proc/self/fd/{fd}", "rb") as again:
            assert again.read() == CONTENT
    rig.settle()


@simulated
def test_each_user_writes_as_themselves_where_root_is_squashed(rig, mnt):
    os.chown(rig.backing / "large", ANA.uid, TEAM)
    os.chmod(rig.backing / "large", 0o660)
    rig.share.set_root_squash(True)

    def write(text):
        with opened(mnt / "large", os.O_RDWR) as fd:
            os.write(fd, text)
            return os.pread(fd, 3, 0)

    assert [run_as(ANA, write, b"ana"), run_as(BEN, write, b"ben")] == [b"ana", b"ben"]
    assert (rig.backing / "large").read_bytes() == b"ben" + CONTENT[3:]
