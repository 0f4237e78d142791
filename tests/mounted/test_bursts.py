"""`auto` mode: through, except in a burst."""

import os
import time

import pytest

from mounted.observer import Observer
from mounted.rig import names, opened, run, write_tree
from mounted.system import ANA, BEN, run_as, wait_until

pytestmark = pytest.mark.one_engine

BURST = 32


def start_burst(rig, folder, limit=1000):
    """Makes names until one is absorbed, and returns how many that took. A busy machine may force pauses."""
    for count in range(1, limit + 1):
        (folder / f"burst{count}").touch()
        if not rig.on_share(folder / f"burst{count}"):
            return count
    raise AssertionError(f"none of {limit} names was absorbed")


def test_burst_is_absorbed_from_its_32nd_name(rig):
    mnt = rig.mount(None)
    assert start_burst(rig, mnt) >= BURST
    write_tree(mnt, {"tree/f": b"absorbed"})
    assert not rig.on_share(mnt / "tree")
    rig.settle()


def test_pauses_prevent_a_burst(rig):
    mnt = rig.mount(None)
    for index in range(3 * 20):
        if index % 20 == 0:
            time.sleep(0.15)
        (mnt / f"f{index}").touch()
    assert len(names(rig.backing)) == 60


@pytest.mark.heavy
def test_waiting_for_a_slow_share_is_no_pause(rig):
    mnt = rig.mount(None)
    rig.share.set_latency(105)
    assert start_burst(rig, mnt, limit=2 * BURST + 2) >= BURST


def test_removals_make_a_burst(rig):
    write_tree(rig.backing, {f"f{index}": b"" for index in range(200)})
    mnt = rig.mount(None)
    for name in names(mnt):
        (mnt / name).unlink()
    assert 0 < len(names(rig.backing)) <= 200 - BURST + 1
    rig.settle()


def test_processes_of_one_group_count_together(rig):
    mnt = rig.mount(None)
    run("sh", "-c", "for n in $(seq 150); do /bin/mkdir d$n; done", cwd=mnt)
    assert len(names(rig.backing)) < len(names(mnt)) == 150


def test_process_groups_count_apart(rig):
    mnt = rig.mount(None)
    for group in range(4):
        rig.child(write_tree, mnt, {f"{group}-{index}": b"" for index in range(20)}).result()
    assert len(names(rig.backing)) == 80


def test_cache_folders_count_toward_no_burst(rig):
    mnt = rig.mount(None)
    write_tree(mnt, {f"__pycache__/{index}.pyc": b"" for index in range(3 * BURST)})
    (mnt / "result").touch()
    assert names(rig.backing) == ["result"]


def test_other_changes_of_the_user_queue_behind_a_burst(rig):
    mnt = rig.mount(None)
    observer = Observer(rig)
    count = rig.child(start_burst, rig, mnt).result()
    (mnt / "done").write_bytes(b"")
    rig.settle()
    appeared = [path for what, path in observer.events() if what == "appear"]
    assert appeared[-2:] == [f"burst{count}", "done"]


def test_mkdir_and_exclusive_create_still_work_as_locks_behind_a_burst(rig):
    mnt = rig.mount(None)
    rig.child(start_burst, rig, mnt).result()
    (mnt / "lock-folder").mkdir()
    with opened(mnt / "lock-file", os.O_CREAT | os.O_EXCL | os.O_WRONLY):
        assert rig.on_share(mnt / "lock-folder") and rig.on_share(mnt / "lock-file")
    (rig.backing / "taken").mkdir()
    with pytest.raises(FileExistsError):
        (mnt / "taken").mkdir()


def test_burst_does_not_hold_up_another_user(rig):
    ana, ben = rig.home("ana", ANA), rig.home("ben", BEN)
    rig.mount(None)
    count = run_as(ANA, start_burst, rig, ana)
    run_as(BEN, write_tree, ben, {"f": b""})
    assert rig.on_share(ben / "f") and not rig.on_share(ana / f"burst{count}")


def test_burst_ends_after_the_delay(rig):
    mnt = rig.mount(None, {"flush.delay": "200ms", "flush.max_delay": "600s"})
    start_burst(rig, mnt)
    wait_until(lambda: rig.fs.status()["pending_files"] == 0, "the burst to be published")
    (mnt / "after").write_bytes(b"")
    assert rig.on_share(mnt / "after")


def test_checkpoint_folder_goes_through_in_a_burst_unless_the_burst_made_its_parent(rig):
    mnt = rig.mount(None)
    start_burst(rig, mnt)
    write_tree(mnt, {"source/checkpoint/__init__.py": b""})
    assert not rig.on_share(mnt / "source")
    write_tree(mnt, {"checkpoint-9/weights": b"w"})
    assert (rig.backing / "checkpoint-9/weights").read_bytes() == b"w"


@pytest.mark.parametrize("work", ["a/b", "a/b/site-packages"], ids=["burst", "package"])
def test_folders_above_the_work_are_confirmed_ahead_until_it_ends(rig, work):
    (rig.backing / work).mkdir(parents=True)
    mnt = rig.mount(None, {"cache.ttl": "600ms", "flush.max_delay": "600s"})
    if work == "a/b":
        start_burst(rig, mnt / work)

    def misses_while_working(seconds):
        before, end = rig.fs.status()["lookup_misses"], time.monotonic() + seconds
        while time.monotonic() < end:
            (mnt / work / str(time.monotonic())).touch()
            time.sleep(0.01)
        return rig.fs.status()["lookup_misses"] - before

    wait_until(lambda: not misses_while_working(1.5), "lookups to need no share")
    rig.settle()

    def is_quiet():
        before = rig.share.round_trips()
        time.sleep(1)
        return rig.share.round_trips() == before

    wait_until(is_quiet, "the share to be left alone")
