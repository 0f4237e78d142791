"""Promise 9: publishing never clobbers another node's work. That node writes to the server's side directly."""

import contextlib
import os
import re

import pytest

from mounted.rig import HELD, names, opened, read_tree, write_tree
from mounted.system import wait_until


def flush_with_conflict(rig, name):
    flush = rig.try_flush()
    assert flush.returncode == 1
    assert name in flush.stdout + flush.stderr
    status = rig.fs.status()
    assert [conflict for conflict in status["conflicts"] if name in conflict["path"]]
    assert (status["errors"], status["pending_files"]) == ([], 0)
    assert rig.try_flush().returncode == 0, "only a new conflict fails a flush"


def outcome(rig):
    """The share's files, with the host and number of each conflict name left out."""
    return {
        re.sub(r"\.soakfs-conflict-[^/]+-\d+", ".ours", path): data for path, data in read_tree(rig.backing).items()
    }


@pytest.mark.parametrize("mode", ["back", "package"])
def test_theirs_keeps_the_name_and_ours_lands_beside_it(rig, mode):
    mnt = rig.mount(mode)
    write_tree(mnt, {"report": b"ours", "after": b"unaffected"})
    write_tree(rig.backing, {"report": b"them"})
    flush_with_conflict(rig, "report")
    assert outcome(rig) == {"report": b"them", "report.ours": b"ours", "after": b"unaffected"}
    assert os.uname().nodename.split(".")[0] in names(rig.backing)[-1]


def test_mount_shows_both_versions_afterwards(rig):
    mnt = rig.mount(options={"flush.delay": "600s", "flush.max_delay": "600s", "cache.ttl": "10ms"})
    write_tree(mnt, {"report": b"ours"})
    write_tree(rig.backing, {"report": b"theirs"})
    flush_with_conflict(rig, "report")
    wait_until(lambda: read_tree(mnt) == read_tree(rig.backing), "the mount to show the share")


def test_conflict_names_do_not_clobber_each_other(rig, mnt):
    for version in b"first", b"second":
        write_tree(mnt, {"report": version})
        write_tree(rig.backing, {"report": b"theirs"})
        assert rig.try_flush().returncode == 1
        rig.remount()
        (mnt / "report").unlink()
        rig.fs.flush()
    assert sorted(read_tree(rig.backing).values()) == [b"first", b"second"]


def test_longest_name_can_conflict(rig, mnt):
    write_tree(mnt, {"n" * 255: b"ours"})
    write_tree(rig.backing, {"n" * 255: b"theirs"})
    flush_with_conflict(rig, "n" * 100)
    assert (rig.backing / ("n" * 255)).read_bytes() == b"theirs"
    assert sorted(read_tree(rig.backing).values()) == [b"ours", b"theirs"]


def test_equal_content_is_no_conflict(rig, mnt):
    for root in mnt, rig.backing:
        write_tree(root, {"f": b"same" * 50_000, "d/f": b"same"})
        (root / "link").symlink_to("d")
    rig.fs.flush()
    assert rig.fs.status()["conflicts"] == []
    assert (names(rig.backing), names(rig.backing / "d")) == (["d", "f", "link"], ["f"])


def test_folders_merge(rig, mnt):
    ours, theirs = {"d/ours": b"1", "d/sub/ours": b"2", "d/only/f": b"3"}, {"d/theirs": b"4", "d/sub/theirs": b"5"}
    write_tree(mnt, ours)
    write_tree(rig.backing, theirs)
    rig.fs.flush()
    assert read_tree(rig.backing) == ours | theirs
    assert names(rig.backing) == ["d"]


def test_conflict_inside_merged_folders(rig, mnt):
    write_tree(mnt, {"d/sub/report": b"ours", "d/other": b"1"})
    write_tree(rig.backing, {"d/sub/report": b"theirs"})
    flush_with_conflict(rig, "d/sub/report")
    assert outcome(rig) == {"d/sub/report": b"theirs", "d/sub/report.ours": b"ours", "d/other": b"1"}


@pytest.mark.parametrize(
    ("ours", "theirs", "beside"), [("thing", "thing/f", "thing.ours"), ("thing/f", "thing", "thing.ours/f")]
)
def test_file_against_folder(rig, mnt, ours, theirs, beside):
    write_tree(mnt, {ours: b"ours"})
    write_tree(rig.backing, {theirs: b"theirs"})
    flush_with_conflict(rig, "thing")
    assert outcome(rig) == {theirs: b"theirs", beside: b"ours"}


def test_symlink_in_place_of_our_folder_is_not_followed(rig, mnt):
    write_tree(mnt, {"thing/f": b"ours"})
    (rig.backing / "elsewhere").mkdir()
    (rig.backing / "thing").symlink_to("elsewhere")
    flush_with_conflict(rig, "thing")
    assert outcome(rig) == {"thing.ours/f": b"ours"}


def test_changed_file_is_not_replaced(rig):
    write_tree(rig.backing, {"report": b"old"})
    mnt = rig.mount()
    write_tree(mnt, {"temp": b"ours"})
    (mnt / "temp").rename(mnt / "report")
    write_tree(rig.backing, {"report": b"edited"})
    flush_with_conflict(rig, "report")
    assert outcome(rig) == {"report": b"edited", "report.ours": b"ours"}


@pytest.mark.parametrize("change", ["edited", "replaced"])
def test_changed_file_is_not_removed(rig, change):
    write_tree(rig.backing, {"report": b"old"})
    mnt = rig.mount()
    (mnt / "report").unlink()
    write_tree(rig.backing, {"report" if change == "edited" else "temp": b"theirs"})
    if change == "replaced":
        (rig.backing / "temp").rename(rig.backing / "report")
    flush_with_conflict(rig, "report")
    assert read_tree(rig.backing) == {"report": b"theirs"}


@pytest.mark.parametrize("look", ["listing", "descriptor"])
@pytest.mark.parametrize("loss", ["removed", "replaced", "renamed and removed"])
def test_changed_file_stays_though_the_daemon_has_seen_the_change(rig, loss, look):
    """The user has not: the file was gone from the mount by then."""
    write_tree(rig.backing, {"report": b"old" * 1024})
    mnt = rig.mount(options=HELD | {"cache.ttl": "0", "flush.large_file": "1K"})
    with contextlib.ExitStack() as stack:
        fd = stack.enter_context(opened(mnt / "report", os.O_RDONLY)) if look == "descriptor" else None
        if loss == "replaced":
            write_tree(mnt, {"temp": b"ours"})
            (mnt / "temp").rename(mnt / "report")
        elif loss == "removed":
            (mnt / "report").unlink()
        else:
            (mnt / "report").rename(mnt / "moved").unlink()
        assert (rig.backing / "report").exists()
        write_tree(rig.backing, {"report": b"edited", "other": b""})
        if fd is None:
            assert "other" in names(mnt)
        else:
            assert os.pread(fd, 6, 0) == b"edited"
            os.fstat(fd)
    flush_with_conflict(rig, "moved" if loss == "renamed and removed" else "report")
    assert b"edited" in read_tree(rig.backing).values()


@pytest.mark.parametrize("change", ["write", "truncate", "touch", "touch as a reader"])
@pytest.mark.parametrize("passthrough", ["yes", "no"])
def test_own_change_to_a_removed_file_is_no_conflict(rig, change, passthrough):
    rig.use_local_share()
    write_tree(rig.backing, {"report": b"old" * 1024})
    mnt = rig.mount(options=HELD | {"cache.ttl": "0", "flush.large_file": "1K", "share.passthrough": passthrough})
    with opened(mnt / "report", os.O_RDONLY if change == "touch as a reader" else os.O_RDWR) as fd:
        (mnt / "report").unlink()
        if change == "write":
            os.pwrite(fd, b"ours", 0)
        elif change == "truncate":
            os.ftruncate(fd, 2048)
        else:
            os.utime(fd, (1, 1))
        assert names(mnt) == []
    rig.settle()
    assert read_tree(rig.backing) == {}


def test_folder_that_gained_a_file_is_not_removed(rig):
    write_tree(rig.backing, {"d/old": b""})
    mnt = rig.mount()
    (mnt / "d/old").unlink()
    (mnt / "d").rmdir()
    write_tree(rig.backing, {"d/new": b"theirs"})
    rig.try_flush()
    assert read_tree(rig.backing) == {"d/new": b"theirs"}
    assert rig.fs.status()["pending_files"] == 0


def test_rename_does_not_clobber_a_name_made_meanwhile(rig):
    write_tree(rig.backing, {"draft": b"ours"})
    mnt = rig.mount()
    (mnt / "draft").rename(mnt / "report")
    write_tree(rig.backing, {"report": b"theirs"})
    flush_with_conflict(rig, "report")
    assert outcome(rig) == {"report": b"theirs", "report.ours": b"ours"}


def test_removing_what_is_already_gone_is_no_conflict(rig):
    write_tree(rig.backing, {"f": b""})
    mnt = rig.mount()
    (mnt / "f").unlink()
    (rig.backing / "f").unlink()
    rig.settle()
    assert names(mnt) == []


def test_cache_drops_the_losing_version(rig):
    mnt = rig.mount("cache")
    write_tree(mnt, {"module.pyc": b"ours"})
    write_tree(rig.backing, {"module.pyc": b"theirs"})
    rig.fs.flush()
    assert read_tree(rig.backing) == {"module.pyc": b"theirs"}
