"""One user's load leaves room for the others (promise 12)."""

import contextlib
import fcntl
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest

from mounted.rig import HELD, LONG_TTL, opened, read_tree, write_tree
from mounted.system import ANA, BEN, wait_until

pytestmark = pytest.mark.one_engine
CALLERS = 400
MOST_THREADS = 200


def daemon_figure(pid, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def in_threads(function, count=CALLERS):
    """Returns the results of calls that are all made at once."""
    results = [None] * count

    def run(number):
        results[number] = function(number)

    threads = [threading.Thread(target=run, args=(number,)) for number in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


def await_callers(child):
    tasks = Path(f"/proc/{child.pid}/task")
    wait_until(lambda: len(list(tasks.iterdir())) > CALLERS, "every caller to start")
    time.sleep(0.5)


@pytest.fixture
def crowd(rig):
    """Ana's callers, all waiting for a share that hangs, and a file of Ben's that is in the cache."""
    rig.home("ana", ANA)
    write_tree(rig.backing / "ana", {f"{number}/f": b"%d" % number for number in range(CALLERS)})
    queued = rig.home("ben", BEN) / "d/queued"
    mnt = rig.mount(options=HELD | LONG_TTL)
    rig.child(write_tree, mnt / "ben", {"d/queued": b"text"}, user=BEN).result()
    pid = rig.fs.status()["pid"]
    assert all((mnt / f"ana/{number}").is_dir() for number in range(CALLERS))
    rig.share.hang()
    child = rig.child(in_threads, lambda number: (mnt / f"ana/{number}/f").read_bytes(), user=ANA)
    await_callers(child)
    assert daemon_figure(pid, "Threads") < MOST_THREADS
    assert rig.child(queued.read_bytes, user=BEN).result() == b"text"
    return child


def test_callers_beyond_the_limit_of_threads_are_served_later(rig, crowd):
    rig.share.resume()
    assert crowd.result() == [b"%d" % number for number in range(CALLERS)]


def test_callers_beyond_the_limit_of_threads_can_be_killed(rig, crowd):
    os.kill(crowd.pid, signal.SIGKILL)
    wait_until(lambda: len(os.listdir(f"/proc/{crowd.pid}/task")) == 1, "every thread to end")


def test_waits_for_one_lock_do_not_keep_its_holder_from_another(rig):
    def take(_):
        with opened(mnt / "first", os.O_RDWR) as fd:
            return fcntl.flock(fd, fcntl.LOCK_EX) or "taken"

    write_tree(rig.backing, {"first": b"", "second": b""})
    mnt = rig.mount(None)
    pid = rig.fs.status()["pid"]
    with opened(mnt / "first", os.O_RDWR) as first, opened(mnt / "second", os.O_RDWR) as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        child = rig.child(in_threads, take)
        await_callers(child)
        fcntl.flock(second, fcntl.LOCK_EX)
        assert daemon_figure(pid, "Threads") < 2 * MOST_THREADS - 50
    assert child.result() == ["taken"] * CALLERS


def test_readers_of_one_folder_share_its_names(rig):
    wanted = {f"{number:0200}" for number in range(3000)}
    write_tree(rig.backing / "d", dict.fromkeys(wanted, b""))
    mnt = rig.mount(None, LONG_TTL)
    pid = rig.fs.status()["pid"]
    assert set(os.listdir(mnt / "d")) == wanted
    before = daemon_figure(pid, "RssAnon")
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(os.scandir(mnt / "d")) for _ in range(50)]
        firsts = [next(reader).name for reader in readers]
        if not re.search("lib[at]san", Path(f"/proc/{pid}/maps").read_text()):
            assert daemon_figure(pid, "RssAnon") - before < 10 * 1024
        (mnt / "d/later").touch()
        assert "later" in os.listdir(mnt / "d")
        rest = [entry.name for entry in readers[0] if entry.name != "later"]
        assert sorted([firsts[0], *rest]) == sorted(wanted)


def test_a_long_queue_is_published_right_while_its_files_keep_changing(rig):
    """Another user's calls get in while the batch is planned, and so do the owner's writes to files that are open."""

    def rewrite():
        with opened(home / "d/0/0", os.O_WRONLY) as fd:
            for number in range(3000):
                os.pwrite(fd, b"%06d" % number, 0)
                time.sleep(0.0002)

    files = {f"d/{number // 100}/{number}": b"%06d" % number for number in range(3000)}
    home = rig.home("ana", ANA)
    rig.mount()
    rig.child(write_tree, home, files, user=ANA).result()
    others = [rig.child(rewrite, user=ANA), rig.child(lambda: len(list(home.rglob("*"))), user=BEN)]
    rig.fs.flush()
    assert [child.result() for child in others] == [None, 3031]
    rig.settle()
    assert read_tree(rig.backing / "ana") == files | {"d/0/0": b"002999"}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core gets one thread")
@pytest.mark.parametrize("callers", [1, 16])
def test_backlog_is_served_by_several_threads(rig, callers):
    def reads():
        return {task.name: int(re.search(r"syscr: (\d+)", (task / "io").read_text())[1]) for task in tasks.iterdir()}

    def ask():
        """None of these waits, so no thread is replaced for that."""
        for _ in range(16000 // callers):
            os.listxattr(fd)

    write_tree(rig.mount(options=HELD | LONG_TTL), {"d/queued": b""})
    tasks = Path(f"/proc/{rig.fs.status()['pid']}/task")
    with opened(rig.path / "d/queued") as fd:
        before = reads()
        in_threads(lambda _: ask(), callers)
        busy = [name for name, count in reads().items() if count - before.get(name, 0) > 200]
    assert (len(busy) > 1) == (callers > 1)
