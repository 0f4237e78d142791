"""Promise 11: a node that never returns loses only what was not shipped, and one that does return loses nothing."""

import errno
import os
import signal

import pytest

from durability.nodes import (
    add_node,
    assert_recovered,
    come_back,
    depot,
    destroy,
    hidden_names,
    lose,
    phase,
    recover,
    ship_only,
    start_recovery,
)
from mounted import trees
from mounted.rig import read_tree, sample_tree, write_tree
from mounted.system import wait_until
from mounted.test_crashes import EARLIER, change_everything

pytestmark = pytest.mark.one_engine
# Publishing stalls while it prepares, or half-way through revealing.
stalls = pytest.mark.parametrize("refused", ["symlink", "rmdir"], ids=["preparing", "revealing"])


@pytest.fixture
def tree(rig):
    """Queues a change of every kind, and gives a snapshot of the result."""
    write_tree(rig.backing, EARLIER)
    mnt = rig.mount()
    write_tree(mnt / "many", sample_tree(2, 15))
    change_everything(mnt)
    return trees.snapshot(mnt)


def stop_recovery_at(node, reached):
    """Returns a `recover` process that has been stopped soon after `reached()`."""
    node.share.set_latency(20)
    process = start_recovery(node)
    wait_until(lambda: process.poll() is not None or reached(), "recovery to get under way")
    process.send_signal(signal.SIGSTOP)
    node.share.set_latency(0)
    return process


@stalls
@pytest.mark.parametrize("has_soakfs", [False, True], ids=["plain", "mounted"])
def test_destroyed_node_is_recovered_elsewhere(rig, tree, other, refused, has_soakfs):
    ship_only(rig, refused)
    destroy(rig)
    if has_soakfs:
        other.mount()
    assert "published" in recover(other)
    assert_recovered(rig, tree)
    if has_soakfs:
        wait_until(lambda: trees.snapshot(other.path).keys() == tree.keys(), "the mount to show it")
    assert "nothing to recover" in recover(other)


def test_hidden_leftovers_are_cleared(rig, tree, other):
    rig.share.fail("unlink", errno.EIO)
    ship_only(rig)
    destroy(rig)
    assert hidden_names(rig)
    recover(other)
    assert_recovered(rig, tree)


@pytest.mark.parametrize("returns", [False, True], ids=["destroyed", "returns"])
def test_batches_are_shipped_behind_one_that_is_still_publishing(rig, mnt, other, returns):
    # One folder takes one name a round trip, so this batch outlasts the shipping of the others.
    write_tree(mnt, {f"first/{index}": b"1" for index in range(400)})
    (mnt / "dir").mkdir()
    rig.share.set_latency(25)
    for turn in range(3):
        write_tree(mnt, {f"first/new{turn}": b"2", "temp": b"version %d" % turn})
        (mnt / "temp").rename(mnt / "dir/current")
        (mnt / f"first/{turn}").rename(mnt / f"dir/moved{turn}")
        (mnt / f"first/{turn + 10}").unlink()
        rig.fs.run("flush", mnt, "--durable")
    count = len(depot(rig, "*.batch"))
    assert rig.fs.status()["shipped_batches"] == count >= 3
    assert not rig.on_share(mnt / "first")
    tree = trees.snapshot(mnt)
    lose(rig)
    assert recover(other).count("published") == count
    assert_recovered(rig, tree)
    if returns:
        come_back(rig, tree)
        assert depot(rig) == []


def test_what_was_not_shipped_is_all_that_is_lost(rig, mnt, other):
    write_tree(mnt, {f"shipped/{index}": b"1" for index in range(200)})
    tree = trees.snapshot(mnt)
    rig.share.set_latency(25)
    rig.fs.run("flush", mnt, "--durable")
    write_tree(mnt, {"shipped/late": b"2"})
    destroy(rig)
    recover(other)
    assert_recovered(rig, tree)


def test_removed_link_stays_if_the_lost_node_wrote_to_the_file_after_shipping(rig, other):
    write_tree(rig.backing, {"file": b"old"})
    os.link(rig.backing / "file", rig.backing / "link")
    mnt = rig.mount()
    (mnt / "link").unlink()
    rig.share.fail("unlink", errno.EIO)
    ship_only(rig)
    (mnt / "file").write_bytes(b"newer")
    destroy(rig)
    assert "nobody removed link" in recover(other, code=1)
    assert (rig.backing / "file").read_bytes() == (rig.backing / "link").read_bytes() == b"newer"


def test_node_that_is_not_silent_yet_is_left_alone(rig, tree, other):
    ship_only(rig)
    lose(rig)
    before = depot(rig)
    assert "not silent yet" in recover(other, older_than="2m")
    assert depot(rig) == before and read_tree(rig.backing / "doomed")
    for path in before:
        os.utime(path, (0, 0))
    recover(other, older_than="2m")
    assert_recovered(rig, tree)


@stalls
def test_two_nodes_recover_at_once(rig, tree, other, refused):
    ship_only(rig, refused)
    destroy(rig)
    nodes = other, add_node(rig, "third")
    for node in nodes:
        node.share.set_latency(1)
    assert [process.wait() for process in [start_recovery(node) for node in nodes]] == [0, 0]
    assert_recovered(rig, tree)


@pytest.mark.parametrize("point", ["preparing", "revealing"])
def test_recoverer_wakes_after_another_has_finished(rig, tree, other, point):
    ship_only(rig)
    destroy(rig)
    first = stop_recovery_at(other, lambda: hidden_names(rig) if point == "preparing" else phase(rig) == 3)
    recover(add_node(rig, "third"))
    first.send_signal(signal.SIGCONT)
    assert first.wait() == 0
    assert_recovered(rig, tree)


@stalls
def test_node_comes_back_before_recovery(rig, tree, other, refused):
    ship_only(rig, refused)
    lose(rig)
    come_back(rig, tree)
    assert "nothing to recover" in recover(other)
    assert depot(rig) == []


@pytest.mark.parametrize("recoverer", ["finishes", "dies"])
def test_node_comes_back_during_recovery(rig, tree, other, recoverer):
    ship_only(rig)
    lose(rig)
    process = stop_recovery_at(other, lambda: hidden_names(rig))
    rig.fs.start()
    assert "timed out" in rig.try_flush("--timeout", "200ms").stderr
    assert not trees.differences(tree, trees.snapshot(rig.path), trees.SHAPE, ("before", "after"))
    process.send_signal(signal.SIGCONT if recoverer == "finishes" else signal.SIGKILL)
    if process.wait():
        os.utime(*depot(rig, "*.batch"), (0, 0))
    come_back(rig, tree)
    assert depot(rig) == []


@stalls
def test_node_that_comes_back_after_recovery_undoes_no_later_work(rig, tree, other, refused):
    ship_only(rig, refused)
    lose(rig)
    recover(other)
    (rig.backing / "plain").unlink()
    write_tree(rig.backing, {"replaced": b"later", "doomed/f": b"again"})
    later = trees.snapshot(rig.backing)
    rig.share.stop()
    rig.share.start()
    come_back(rig, later)
    assert depot(rig) == []


@pytest.mark.parametrize("point", [2, 3], ids=["preparing", "revealing"])
def test_live_owner_has_its_batch_taken(rig, tree, other, point):
    rig.share.set_latency(5)
    rig.fs.run("flush", rig.path, "--durable")
    wait_until(lambda: phase(rig) in (0, point, 3), "the owner to get that far")
    recover(other)
    rig.settle()
    assert_recovered(rig, tree)


@pytest.mark.parametrize("is_finished", [False, True], ids=["stopped", "finished"])
def test_slow_owner_leaves_alone_a_tree_that_another_node_has_revealed(rig, other, is_finished):
    """Its client still knows the tree by its hidden name."""
    (rig.backing / "doomed").mkdir()
    mnt = rig.mount()
    (mnt / "doomed").rmdir()
    write_tree(mnt, {"new/sub/f": b"f", "new/g": b"g"})
    write_tree(mnt, {"last": b""})
    tree = trees.snapshot(mnt)
    rig.share.fail("rmdir", errno.EIO)
    rig.fs.run("flush", mnt, "--durable")
    wait_until(lambda: rig.fs.status()["errors"], "revealing to stall")
    if not is_finished:
        other.share.fail("link", errno.EIO)
    recover(other, code=0 if is_finished else 1)
    assert rig.on_share(mnt / "new")
    rig.share.clear_faults()
    wait_until(lambda: rig.try_flush().returncode == 0, "the owner to finish")
    assert_recovered(rig, tree)


def test_conflict_is_named_and_keeps_both_versions(rig, tree, other):
    ship_only(rig)
    destroy(rig)
    write_tree(rig.backing, {"plain": b"theirs"})
    assert "plain.soakfs-conflict-" in recover(other, code=1)
    assert [path.read_bytes() for path in sorted(rig.backing.glob("plain*"))] == [b"theirs", b"3"]
    assert not depot(rig, "*.batch")


def test_refused_recovery_can_be_repeated_at_once(rig, tree, other):
    ship_only(rig)
    destroy(rig)
    other.share.fail("create", errno.EDQUOT)
    assert "quota" in recover(other, code=1)
    assert not hidden_names(rig)
    other.share.clear_faults()
    recover(other, older_than="2m")
    assert_recovered(rig, tree)


def test_folder_moves_only_once_its_hidden_names_are_gone(rig):
    """After a crash, nobody would know under which of its names to look for them."""
    (rig.backing / "old").mkdir()
    mnt = rig.mount()
    write_tree(mnt, {"old/f": b"f"})
    (mnt / "old").rename(mnt / "new")
    rig.start_publishing(latency_ms=30)
    wait_until(lambda: rig.on_share(mnt / "new"), "the folder to move")
    assert not hidden_names(rig)
