"""Promise 8: locks hold between nodes, and hand over what was done under them."""

import errno
import fcntl
import multiprocessing
import os

import pytest

from cluster.nodes import results
from mounted.rig import HELD, LONG_TTL, fails_with, opened, read_tree, sample_tree, write_tree
from mounted.system import ANA, BEN, wait_until

pytestmark = pytest.mark.one_engine

kinds = pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf], ids=["flock", "fcntl"])


def try_lock(lock, path, how=fcntl.LOCK_EX):
    with opened(path, os.O_RDWR) as fd:
        try:
            lock(fd, how | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        lock(fd, fcntl.LOCK_UN)
        return True


@kinds
def test_lock_excludes_other_nodes_and_users(cluster, lock):
    write_tree(cluster.backing, {"f": b""})
    (cluster.backing / "f").chmod(0o666)
    nodes = [*cluster.mount(2), cluster.plain_node()]
    cluster.squash_root()

    def free_on(node, how):
        return node.child(try_lock, lock, node.path / "f", how, user=BEN).result()

    for holder in nodes[0], nodes[2]:
        with opened(holder.path / "f") as fd:
            wait_until(lambda: free_on(nodes[1], fcntl.LOCK_EX), "the last holder to let go")
            lock(fd, fcntl.LOCK_SH)
            assert [(free_on(node, fcntl.LOCK_SH), free_on(node, fcntl.LOCK_EX)) for node in nodes] == [
                (True, False)
            ] * 3
            lock(fd, fcntl.LOCK_EX)
            assert not any(free_on(node, fcntl.LOCK_SH) for node in nodes)


def test_exclusive_flock_on_a_read_only_descriptor_excludes_other_nodes(cluster):
    """uv 18061"""
    write_tree(cluster.backing, {"f": b""})
    first, second = cluster.mount(2)
    with opened(first.path / "f", os.O_RDONLY) as held, opened(second.path / "f", os.O_RDONLY) as fd:
        fcntl.flock(held, fcntl.LOCK_EX)
        with fails_with(errno.EWOULDBLOCK):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)


@kinds
@pytest.mark.parametrize("mode", ["auto", "back", "package"])
def test_counter_under_a_lock_loses_no_step(cluster, lock, mode):
    """Each node makes the file for itself and keeps it open, so only the lock can tell it that its pages are old."""
    steps, barrier = 15, multiprocessing.Barrier(2)

    def count():
        with opened(cluster.path / "counter") as fd:
            for _ in range(steps):
                barrier.wait(20)
                lock(fd, fcntl.LOCK_EX)
                os.pwrite(fd, b"%4d" % (int(os.pread(fd, 4, 0) or 0) + 1), 0)
                # As if every step fell within one tick of the server's clock.
                os.utime(fd, (1, 1))
                lock(fd, fcntl.LOCK_UN)

    results(node.start(count) for node in cluster.mount(2, mode, latency_ms=1))
    cluster.settle()
    assert int((cluster.backing / "counter").read_bytes()) == 2 * steps


@kinds
def test_queued_lock_file_becomes_the_one_that_another_node_made(cluster, lock):
    (node,), other = cluster.mount(1, "back", HELD), cluster.plain_node()
    with opened(node.path / "lock") as ours:
        with opened(other.path / "lock") as theirs:
            lock(theirs, fcntl.LOCK_EX)
            os.write(theirs, b"their pid")
            os.fsync(theirs)
            with fails_with(errno.EWOULDBLOCK):
                lock(ours, fcntl.LOCK_EX | fcntl.LOCK_NB)
        lock(ours, fcntl.LOCK_EX)
        assert os.pread(ours, 100, 0) == b"their pid"
    cluster.settle()


@kinds
@pytest.mark.parametrize(
    ("place", "ending"), [("tree", "unlock"), ("tree", "close"), ("tree", "exit"), ("site-packages", "close")]
)
def test_work_is_published_before_another_node_gets_the_lock(cluster, lock, place, ending):
    files, home = sample_tree(2, 30), cluster.home("ana", ANA)
    locked, finished = multiprocessing.Event(), multiprocessing.Event()

    def work():
        fd = os.open(home / "lock", os.O_RDWR | os.O_CREAT)
        lock(fd, fcntl.LOCK_EX)
        locked.set()
        write_tree(home / place, files)
        if ending != "exit":
            lock(fd, fcntl.LOCK_UN) if ending == "unlock" else os.close(fd)
            assert finished.wait(40)

    def follow():
        assert locked.wait(20)
        with opened(home / "lock") as fd:
            lock(fd, fcntl.LOCK_EX)
            seen = read_tree(home / place), read_tree(cluster.backing / "ana" / place)
        finished.set()
        assert seen == (files, files)

    first, second = cluster.mount(2, "back" if place == "tree" else None, {"flush.delay": "300ms"})
    results([first.start(work, user=ANA), second.start(follow, user=ANA)])


def test_holder_of_a_lock_sees_the_last_holders_names(cluster):
    """On the plain share, opening a folder shows what is in it now. `uv run` counts on that once it has the lock."""
    write_tree(cluster.backing, {"lock": b"", "site-packages/old": b""})
    first, second = cluster.mount(2, options={"cache.ttl": "600s", "flush.delay": "50ms"})
    assert os.listdir(second.path / "site-packages") == ["old"]
    with opened(first.path / "lock") as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        (first.path / "site-packages/old").rename(first.path / "site-packages/new")
    with opened(second.path / "lock") as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        assert os.listdir(second.path / "site-packages") == ["new"]


def make_uv_cache(cluster, node):
    write_tree(cluster.backing / "uv", {"CACHEDIR.TAG": b"", "sdists-v9/.gitignore": b"", ".lock": b""})
    assert "CACHEDIR.TAG" in os.listdir(node.path / "uv")
    return node.path / "uv"


def test_holder_of_a_lock_finds_a_cache_entry_that_it_missed_before(cluster):
    """uv opens the archive that a record names, once it has that record's lock."""
    write_tree(cluster.backing, {"uv/archive-v0/old": b""})
    (node,) = cluster.mount(1, options=HELD | LONG_TTL)
    ours, theirs = make_uv_cache(cluster, node), cluster.plain_node().path / "uv"
    write_tree(ours, {"archive-v0/ours": b""})
    assert "theirs" not in os.listdir(ours / "archive-v0") and not (ours / "archive-v0/theirs").exists()
    write_tree(theirs, {"archive-v0/theirs": b"theirs"})
    with opened(ours / ".lock") as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        assert (ours / "archive-v0/theirs").read_bytes() == b"theirs"
    cluster.settle()


@pytest.mark.parametrize("is_merged", [False, True], ids=["new", "merged"])
@pytest.mark.parametrize("pointer", ["file", "symlink"])
def test_pointer_in_a_cache_never_appears_before_what_it_names(cluster, is_merged, pointer):
    (node,) = cluster.mount(1, options=HELD)
    ours, shared = make_uv_cache(cluster, node), cluster.backing / "uv"
    write_tree(ours, {"wheels-v5/a/lock": b"", "archive-v0/1/f": b"", "wheels-v5/a/draft": b"archive-v0/1"})
    if pointer == "file":
        (ours / "wheels-v5/a/draft").rename(ours / "wheels-v5/a/pointer")
    else:
        (ours / "wheels-v5/a/pointer").symlink_to("../../archive-v0/1")
    assert not (shared / "wheels-v5").exists()
    if is_merged:
        (shared / "wheels-v5").mkdir()
    if node.share:
        node.share.set_latency(20)
    node.start_flush()
    wait_until(lambda: os.path.lexists(shared / "wheels-v5/a/pointer"), "the pointer")
    assert (shared / "archive-v0/1/f").exists()
    cluster.settle()
