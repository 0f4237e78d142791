"""Promises 2 to 6: plain, whole, ordered, soon and synced; and what publishing costs."""

import errno
import itertools
import os
import shutil
import time

import pytest

from mounted.observer import Observer
from mounted.rig import EAGER, HELD, LONG_TTL, fails_with, names, opened, read_tree, sample_tree, write_tree
from mounted.system import ANA, run_as, wait_until


def first_sight(rig, trigger, look):
    """Publishes over a slow share, and returns what `look` gives the moment `trigger` is there."""
    flush = rig.start_publishing(latency_ms=3)
    while not os.path.lexists(rig.backing / trigger):
        assert flush.poll() is None or os.path.lexists(rig.backing / trigger)
    seen = look()
    assert flush.wait() == 0
    return seen


def test_share_holds_what_the_mount_shows(rig):
    write_tree(rig.backing, {"old/kept": b"kept", "old/edited": b"1", "old/replaced": b"1", "gone/f": b"", "m/f": b"m"})
    mnt = rig.mount()
    write_tree(mnt, {"new/a/b/f": b"deep", "old/edited": b"2", "old/temp": b"2", "new/empty": b""})
    (mnt / "old/temp").rename(mnt / "old/replaced")
    (mnt / "m").rename(mnt / "new/moved")
    (mnt / "new/a").rename(mnt / "old/a")
    os.link(mnt / "old/kept", mnt / "new/link")
    shutil.rmtree(mnt / "gone")
    rig.settle()
    assert read_tree(rig.backing) == {
        "old/kept": b"kept",
        "old/edited": b"2",
        "old/replaced": b"2",
        "old/a/b/f": b"deep",
        "new/empty": b"",
        "new/link": b"kept",
        "new/moved/f": b"m",
    }


def test_new_folders_keep_their_mtime(rig, mnt):
    write_tree(mnt, {"a/b/f": b"", "a/c/f": b""})
    os.utime(mnt / "a/b", ns=(5, 1_000_000_000_000_000_005))
    times = {name: (mnt / name).stat().st_mtime_ns for name in ("a", "a/b", "a/c")}
    rig.settle()
    for root in rig.backing, mnt:
        assert {name: (root / name).stat().st_mtime_ns for name in times} == times


def test_names_that_swap_places(rig):
    write_tree(rig.backing, {"a/f": b"a", "b/f": b"b"})
    mnt = rig.mount()
    for old, new in ("a", "t"), ("b", "a"), ("t", "b"), ("b", "a/inner"):
        (mnt / old).rename(mnt / new)
    rig.settle()
    assert read_tree(rig.backing) == {"a/f": b"b", "a/inner/f": b"a"}


def test_read_only_tree_is_published(rig):
    home = rig.home("ana", ANA)
    rig.mount()

    def unpack():
        write_tree(home, {"tree/sub/f": b"content"})
        os.setxattr(home / "tree/sub/f", "user.tag", b"x")
        for name, mode in ("tree/sub/f", 0), ("tree/sub", 0o500), ("tree", 0o555):
            (home / name).chmod(mode)

    run_as(ANA, unpack)
    rig.settle()
    assert read_tree(rig.backing) == {"ana/tree/sub/f": b"content"}


def test_work_that_is_undone_costs_the_share_nothing(rig, mnt):
    write_tree(mnt / "scratch", sample_tree(2, 5))
    (mnt / "scratch").rename(mnt / "trash")
    shutil.rmtree(mnt / "trash")
    rig.settle()
    assert rig.changes() == 0


@pytest.mark.parametrize("size", [10, 100_000, 3_000_000])
def test_file_is_not_written_after_it_appears(rig, mnt, size):
    observer = Observer(rig)
    (mnt / "f").write_bytes(b"x" * size)
    assert first_sight(rig, "f", (rig.backing / "f").read_bytes) == b"x" * size
    assert observer.events() == [("appear", "f")]


def test_replaced_file_is_never_missing(rig):
    write_tree(rig.backing, {"f": b"old"})
    mnt = rig.mount()
    observer = Observer(rig)
    (mnt / "temp").write_bytes(b"new")
    (mnt / "temp").rename(mnt / "f")
    rig.settle()
    assert [event for event in observer.events() if event[1] == "f"] == [("appear", "f")]


def test_new_folder_appears_in_one_step(rig, mnt):
    files = sample_tree(4, 5)
    write_tree(mnt / "env", files)
    assert first_sight(rig, "env", lambda: read_tree(rig.backing / "env")) == files


@pytest.mark.parametrize("mode", ["back", "package"])
def test_marker_never_shows_before_the_work(rig, mode):
    (rig.backing / "lib").mkdir()
    mnt = rig.mount(mode)
    files = {**sample_tree(3, 5), "top": b"x" * 2_000_000}
    write_tree(mnt / "lib", files)
    (mnt / "done").touch()
    # By name, since a listing has hidden links that the publisher is about to remove.
    assert (
        first_sight(rig, "done", lambda: {name: (rig.backing / "lib" / name).read_bytes() for name in files}) == files
    )


@pytest.mark.parametrize("options", [HELD, {"flush.delay": "1ms", "flush.max_delay": "5ms"}], ids=["held", "eager"])
def test_names_appear_move_and_go_in_order(rig, options):
    write_tree(rig.backing, {f"{folder}/{name}": b"old" for folder in "abc" for name in ("doomed", "moving")})
    mnt = rig.mount(options=options)
    observer = Observer(rig, *"abc")
    rig.share.set_latency(1)
    expected = []
    for folder in "bca":
        (mnt / folder / "link").symlink_to("file")
        (mnt / folder / "doomed").unlink()
        (mnt / folder / "folder").mkdir()
        (mnt / folder / "moving").rename(mnt / folder / "moved")
        expected += [("appear", f"{folder}/link"), ("go", f"{folder}/doomed"), ("appear", f"{folder}/folder")]
        expected += [{("go", f"{folder}/moving"), ("appear", f"{folder}/moved")}]
    rig.settle()
    events = iter(observer.events())
    # A move that must not clobber is a link and then an unlink, so its halves come in either order.
    assert [{next(events), next(events)} if isinstance(step, set) else next(events) for step in expected] == expected
    assert list(events) == []


def test_file_counts_from_its_close(rig, mnt):
    observer = Observer(rig)
    with opened(mnt / "opened-first") as fd:
        (mnt / "closed-first").write_bytes(b"x")
        os.write(fd, b"y")
    rig.settle()
    assert observer.events() == [("appear", "closed-first"), ("appear", "opened-first")]


def test_mode_of_a_folder_changes_after_the_work_queued_beneath_it(rig):
    home = rig.home("ana", ANA)
    rig.mount()
    run_as(ANA, write_tree, home, {"f": b"content"})
    run_as(ANA, home.chmod, 0o500)
    rig.settle()
    assert read_tree(rig.backing) == {"ana/f": b"content"}
    assert (rig.backing / "ana").stat().st_mode & 0o777 == 0o500


def test_nothing_is_published_before_the_delay(rig, mnt):
    write_tree(mnt, {"d/f": b"12345"})
    time.sleep(0.1)
    assert names(rig.backing) == []
    status = rig.fs.status()
    assert status["pending_files"] >= 1 and status["pending_bytes"] >= 5


def test_publishing_starts_after_the_delay(rig):
    mnt = rig.mount(options={"flush.delay": "50ms", "flush.max_delay": "600s"})
    write_tree(mnt, {"d/f": b"content"})
    wait_until(lambda: rig.fs.status()["pending_files"] == 0, "the queue to drain")
    rig.assert_plain()


def test_endless_work_is_published_after_max_delay(rig):
    mnt = rig.mount(options={"flush.delay": "300ms", "flush.max_delay": "300ms"})
    counter = itertools.count()

    def work_then_look():
        (mnt / f"f{next(counter)}").touch()
        return rig.on_share(mnt / "f0")

    wait_until(work_then_look, "the first file to be published")


def test_file_still_open_after_max_delay_is_written_through(rig):
    mnt = rig.mount(options=EAGER)
    with opened(mnt / "log") as fd:
        os.write(fd, b"one ")
        wait_until(lambda: rig.on_share(mnt / "log"), "the open file to be published")
        wait_until(lambda: (rig.backing / "log").read_bytes() == b"one ", "its content")
        wait_until(lambda: rig.fs.status()["pending_files"] == 0, "the queue to drain")
        os.write(fd, b"two")
    assert (rig.backing / "log").read_bytes() == b"one two"


def test_flush_publishes_an_open_file_as_it_stands(rig, mnt):
    with opened(mnt / "log") as fd:
        os.write(fd, b"so far")
        rig.fs.flush()
        assert read_tree(rig.backing) == {"log": b"so far"}


@pytest.mark.parametrize("synced", ["a/b/f", "a/b"])
def test_fsync_publishes(rig, mnt, synced):
    write_tree(mnt, {"a/b/f": b"saved"})
    with opened(mnt / synced, os.O_RDONLY) as fd:
        os.fsync(fd)
    assert read_tree(rig.backing) == {"a/b/f": b"saved"}


def test_fsync_overtakes_work_elsewhere(rig):
    (rig.backing / "notes").mkdir()
    mnt = rig.mount()
    write_tree(mnt / "env", sample_tree(4, 25))
    rig.share.set_iops(200)
    with opened(mnt / "notes/f") as fd:
        os.write(fd, b"saved")
        os.fsync(fd)
    assert (rig.backing / "notes/f").read_bytes() == b"saved"
    assert not rig.on_share(mnt / "env")


def test_fsync_returns_the_shares_error(rig, mnt):
    with opened(mnt / "f") as fd:
        os.write(fd, b"kept")
        rig.share.fail("create", errno.EDQUOT)
        with fails_with(errno.EDQUOT):
            os.fsync(fd)
        rig.share.clear_faults()
    rig.settle()
    assert read_tree(rig.backing) == {"f": b"kept"}


def test_absorbed_work_goes_on_while_the_share_hangs(rig):
    mnt = rig.mount(options={**HELD, **LONG_TTL})
    (mnt / "env").mkdir()
    rig.share.hang()
    files = sample_tree(3, 5)
    write_tree(mnt / "env", files)
    assert read_tree(mnt / "env") == files
    rig.share.resume()
    rig.settle()


@pytest.mark.parametrize("linked", [False, True], ids=["copies", "links"])
def test_publishing_costs_at_most_six_round_trips_a_name(rig, mnt, linked):
    files = sample_tree(10, 10)
    write_tree(mnt / "cache", files)
    if linked:
        shutil.copytree(mnt / "cache", mnt / "env", copy_function=os.link)
    rig.share.reset_counts()
    rig.fs.flush()
    assert rig.share.round_trips() <= 6 * len(list(rig.backing.rglob("*")))
    rig.assert_plain()
