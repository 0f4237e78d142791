"""Walks are served from answers that were asked for ahead, and frozen data with none."""

import contextlib
import errno
import itertools
import json
import os
import sqlite3
import time

import pytest

from mounted.rig import names, opened, read_tree, run, write_tree
from mounted.system import ANA, BEN, run_as, wait_until

pytestmark = pytest.mark.one_engine
TTL = 0.1
OPTIONS = {"cache.ttl": f"{TTL}s"}
DATA = {f"part{number // 20}/{number}": b"%d" % number for number in range(60)} | {"empty": b""}


@pytest.fixture
def frozen(rig):
    """A folder of Ana's that Ben has frozen."""
    folder = rig.home("data", ANA)
    run_as(ANA, write_tree, rig.other_node() / "data", DATA)
    rig.mount(None, OPTIONS)
    time.sleep(TTL)
    run_as(BEN, rig.fs.run, "warm", folder, "--frozen")
    assert run_as(BEN, read_tree, folder) == DATA
    time.sleep(2 * TTL)
    return folder


def test_frozen_data_is_read_with_no_round_trip_for_each_file(rig, frozen):
    rig.share.reset_counts()
    assert run_as(BEN, read_tree, frozen) == DATA
    assert rig.share.round_trips() < 10
    assert [entry["path"] for entry in rig.fs.status()["frozen"]] == [str(frozen)]
    assert json.loads(run_as(ANA, rig.fs.run, "status", frozen, "--json").stdout)["frozen"] == []


@pytest.mark.parametrize("end", ["thaw", "write", "create", "another user"])
def test_changes_elsewhere_show_once_data_is_no_longer_frozen(rig, frozen, end):
    (rig.backing / "data/part0/1").write_bytes(b"X")
    assert run_as(BEN, (frozen / "part0/1").read_bytes) == b"1"
    if end == "thaw":
        assert "no longer frozen" in run_as(BEN, rig.fs.run, "warm", frozen / "part1", "--thaw").stdout
    elif end != "another user":
        run_as(ANA, write_tree, frozen, {"empty" if end == "write" else "part2/new": b"text"})
    assert run_as(ANA if end == "another user" else BEN, (frozen / "part0/1").read_bytes) == b"X"
    assert len(rig.fs.status()["frozen"]) == (end == "another user")


def test_freezing_gives_no_rights(rig, frozen):
    write_tree(rig.backing, {"secret/f": b"text"})
    (rig.backing / "secret/f").chmod(0o600)
    rig.fs.run("warm", rig.path / "secret", "--frozen")
    assert run_as(BEN, lambda: rig.fs.run("warm", rig.path / "secret", "--frozen", check=False)).returncode == 1
    with pytest.raises(PermissionError):
        run_as(BEN, (rig.path / "secret/f").read_bytes)


@pytest.mark.parametrize("top", ["work", "site-packages"])
def test_a_walk_has_folders_listed_before_it_comes_to_them(rig, top):
    files = {f"a/b/{first}/{second}/f": b"" for first in range(6) for second in range(6)}
    write_tree(rig.backing / top, files)
    mnt = rig.mount(None, {"cache.ttl": "60s"}) / top
    for folder in "", "a", "a/b":
        names(mnt / folder)
    first = os.listdir(mnt / "a/b")[0]
    rig.share.await_quiet(0.3, 20)
    rig.share.fail("open", errno.EIO)
    assert len(os.listdir(mnt / "a/b" / first)) == 6


def test_stats_of_a_folders_files_turn_into_one_listing(rig):
    files = {f"d/{number}": b"" for number in range(100)}
    write_tree(rig.backing, files)
    mnt = rig.mount(None, {})
    rig.share.set_latency(1)
    rig.share.reset_counts()
    assert [(mnt / name).stat().st_size for name in files] == [0] * len(files)
    assert rig.share.round_trips() < len(files) / 2


def test_exclusive_create_asks_the_server_about_no_folder_on_its_way(rig):
    (rig.backing / "a/b/c/d").mkdir(parents=True)
    deep = rig.mount(None, {"cache.ttl": "200ms"}) / "a/b/c/d"
    (deep / "first").mkdir()
    time.sleep(0.3)
    rig.share.reset_counts()
    (deep / "second").mkdir()
    assert rig.share.round_trips() <= 3


def test_linking_from_a_cache_costs_no_round_trip_for_each_file(rig):
    files = {f"_cacache/content-v2/{number}": b"" for number in range(100)}
    write_tree(rig.backing, files | {"node_modules/old": b""})
    mnt = rig.mount(None, {"cache.ttl": "1s"})
    (mnt / "node_modules/new").mkdir()
    rig.share.reset_counts()
    for name in files:
        os.link(mnt / name, mnt / "node_modules/new" / os.path.basename(name))
    assert rig.share.counts()["getattr"] < len(files) / 2


def test_sync_after_compiling_does_not_wait_for_publishing(rig):
    (rig.backing / "site-packages").mkdir()
    package = rig.mount(None, {"flush.iops": "50"}) / "site-packages/package"

    def sync(name):
        with opened(package / name) as fd:
            os.fsync(fd)

    write_tree(package, {f"m{number}.py": b"1" for number in range(300)})
    sync("first")
    write_tree(package, {f"__pycache__/m{number}.cpython-311.pyc": b"1" for number in range(10)})
    time.sleep(1)
    sync("second")
    assert not rig.on_share(package)
    rig.fs.kill()


@pytest.fixture
def folder_in_tree(rig):
    """Its 120 files are in the cache."""
    write_tree(rig.backing, {f"site-packages/p/{number}": b"1" for number in range(120)})
    folder = rig.mount(None, {}) / "site-packages/p"
    for _ in range(2):
        time.sleep(TTL)
        read_tree(folder)
    return folder


def test_copy_of_a_tree_has_its_opens_made_ahead(rig, folder_in_tree):
    folder = folder_in_tree

    def has_saved_a_wait():
        """The share refuses the next open, unless that has been made already."""
        time.sleep(2 * TTL)
        listed = os.listdir(folder)
        for name in listed[:40]:
            (folder / name).read_bytes()
        time.sleep(0.02)
        rig.share.fail("open", errno.EIO)
        try:
            return (folder / listed[40]).read_bytes() == b"1"
        except OSError:
            return False
        finally:
            rig.share.clear_faults()

    wait_until(has_saved_a_wait, "an open to be made ahead")


def test_slow_copy_of_a_tree_opens_each_file_about_once(rig, folder_in_tree):
    time.sleep(2 * TTL)
    rig.share.reset_counts()
    for path in folder_in_tree.iterdir():
        path.read_bytes()
        time.sleep(0.03)
    assert rig.share.counts()["open"] < 1.5 * 120


@pytest.mark.parametrize("staged", ["package/.tmpA1b2", "package-1.0.data/scripts/tool"])
def test_record_does_not_wait_for_a_temporary_name_that_a_batch_has_caught(rig, staged):
    (rig.backing / "site-packages").mkdir()
    site = rig.mount(None, {"flush.iops": "50"}) / "site-packages"
    write_tree(site, {f"package/m{number}.py": b"1" for number in range(300)} | {staged: b"1"})
    rig.fs.run("flush", site, "--durable")
    (site / staged).rename(site / "package/last.py")
    write_tree(site, {"package-1.0.dist-info/METADATA": b"", "package-1.0.dist-info/RECORD": b""})
    assert not rig.on_share(site / "package")
    rig.fs.kill()


def test_walk_of_hard_links_can_pass_a_folder_with_no_request_for_each_file(rig):
    """How many folders are read ahead in time depends on the machine, so this takes the cheapest."""
    write_tree(rig.backing / "a/site-packages", {f"p{n // 400}/d{n // 50}/{n}": b"" for n in range(2000)})
    run("cp", "-al", rig.backing / "a", rig.backing / "b")
    for path in rig.backing.glob("*/site-packages/**"):
        os.utime(path, (1e9, 1e9))
    mnt = rig.mount(None, {})
    run("du", mnt / "a")
    counts = []
    for _, _, files, folder in os.fwalk(mnt / "b"):
        if files:
            assert {os.lstat(name, dir_fd=folder).st_nlink for name in files} == {2}
            counts.append(rig.fs.status()["requests"])
    assert min(after - before for before, after in itertools.pairwise(counts)) < 25


def test_aged_links_in_a_new_folder_are_confirmed_by_one_listing(rig):
    """Their folders have just been published, but what is known of the files is as old as their sources."""
    files = {f"_cacache/content-v2/{number}": b"" for number in range(200)}
    write_tree(rig.backing, files | {"node_modules/old": b""})
    mnt = rig.mount(None, {"cache.ttl": "600s", "cache.package_ttl": "4s"})
    run("du", mnt / "_cacache")
    time.sleep(2.5)
    run("cp", "-al", mnt / "_cacache/content-v2", mnt / "node_modules/new")
    rig.fs.flush()
    time.sleep(1.6)
    rig.share.reset_counts()
    for name in files:
        (mnt / "node_modules/new" / os.path.basename(name)).stat()
    assert rig.share.counts()["readdir"] and rig.share.round_trips() < len(files) / 2


def test_sqlite_makes_as_many_round_trips_as_on_the_share(rig):
    def commit(root):
        rig.share.reset_counts()
        with contextlib.closing(sqlite3.connect(root, isolation_level=None)) as database:
            database.execute("create table runs (number)")
            for number in range(20):
                database.execute("insert into runs values (?)", (number,))
        return rig.share.counts()

    rig.start_share()
    plain = commit(rig.path / "plain.db")
    ours = commit(rig.mount(None, {}) / "ours.db")
    assert ours["lock"] <= plain["lock"] and ours["open"] <= plain["open"] + 2
