"""A fatal signal ends any wait, and an aborted connection does not leave a dead mount (promise 12)."""

import os
import signal
import time
from pathlib import Path

import pytest

from mounted.rig import HELD, LONG_TTL, opened, write_tree
from mounted.system import MNT_DETACH, MNT_FORCE, libc, wait_until

pytestmark = pytest.mark.one_engine


def write_and_sync(path):
    with opened(path) as fd:
        yield
        os.write(fd, b"text")
        os.fsync(fd)


def read(path):
    with opened(path, os.O_RDONLY) as fd:
        yield
        os.read(fd, 100)


def after_start(function):
    def steps(path):
        yield
        function(path)

    return steps


CALLS = {
    "stat": after_start(lambda path: os.stat(path.with_name("unknown"))),
    "open": after_start(Path.read_bytes),
    "mkdir": after_start(lambda path: path.with_name("new").mkdir()),
    "rename": after_start(lambda path: path.rename(path.with_name("moved"))),
    "list": after_start(lambda path: os.listdir(path.parent)),
    "read": read,
    "fsync": write_and_sync,
}


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.parametrize("call", CALLS)
def test_a_fatal_signal_ends_a_wait_for_a_share_that_hangs(rig, call, number):
    def work():
        steps = CALLS[call](mnt / "d/f")
        next(steps)
        os.kill(os.getpid(), signal.SIGSTOP)
        next(steps, None)

    write_tree(rig.backing, {"d/f": b"old"})
    mnt = rig.mount(None)
    child = rig.child(work)
    wait_until(lambda: state_of(child.pid) == "T", "the first step")
    rig.share.hang()
    os.kill(child.pid, signal.SIGCONT)
    assert not child.done(within=0.4)
    os.kill(child.pid, number)
    wait_until(lambda: state_of(child.pid) == "Z", "the process to end", timeout=10)
    rig.share.resume()
    write_tree(mnt, {"d/later": b"text"})
    time.sleep(0.2)
    rig.remount()
    rig.settle()


def test_an_aborted_connection_is_covered_again(rig):
    def is_served():
        try:
            return (mnt / "queued").read_bytes() == b"text"
        except OSError:
            return False

    mnt = rig.mount()
    write_tree(mnt, {"queued": b"text"})
    container = rig.folder / "container"
    container.mkdir()
    assert libc.mount(os.fsencode(mnt), os.fsencode(container), None, 0x1000, None) == 0
    assert libc.umount2(os.fsencode(container), MNT_FORCE | MNT_DETACH) == 0
    assert not is_served()
    wait_until(is_served, "a new mount")
    assert not rig.on_share(mnt / "queued")
    rig.settle()


def test_a_flush_of_a_subfolder_keeps_its_timeout(rig):
    write_tree(rig.backing, {"d/sub/f": b""})
    mnt = rig.mount(None)
    rig.share.hang()
    result = rig.fs.run("flush", mnt / "d/sub", "--timeout", "100ms", check=False, timeout=20)
    assert result.returncode == 1 and "timed out" in result.stderr


def test_a_reload_stalls_nobody_behind_a_slow_call(rig):
    write_tree(rig.backing, {"slow/f": b"old"})
    mnt = rig.mount(options=HELD | LONG_TTL)
    write_tree(mnt, {"d/queued": b"text"})
    pid = rig.fs.status()["pid"]
    rig.share.hang()
    slow = rig.child((mnt / "slow/f").read_bytes)
    assert not slow.done(within=0.3)
    reload = rig.child(lambda: rig.fs.run("reload", mnt).returncode)
    assert not reload.done(within=0.5)
    assert rig.child((mnt / "d/queued").read_bytes).result() == b"text"
    rig.share.resume()
    assert (slow.result(), reload.result()) == (b"old", 0) and rig.fs.status()["pid"] != pid
