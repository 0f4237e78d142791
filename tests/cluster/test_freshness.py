"""Promise 7: another node may change anything at any time. That node writes to the server's side directly."""

import contextlib
import errno
import os
import shutil
import time

import pytest

from cluster.nodes import leftovers
from mounted.rig import HELD, LONG_TTL, fails_with, names, opened, read_tree, sample_tree, write_tree
from mounted.system import ANA, wait_until
from mounted.trees import snapshot

TTL = 0.1
SHORT_TTL = {"cache.ttl": f"{TTL}s", "cache.package_ttl": "600s"}
modes = pytest.mark.parametrize("mode", ["auto", "back", "package", "cache", "through"])

FILES = {
    name: name.encode()
    for name in "removed renamed replaced remade to-folder edited gone/sub/f moved/sub/f swapped/f to-file/f".split()
}


def populate(root):
    write_tree(root, FILES)
    (root / "link").symlink_to("moved")


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def change_names(root):
    for name in "removed", "remade", "to-folder", "gone", "swapped", "to-file":
        remove(root / name)
    # The share may give these the file ids that have just come free.
    write_tree(root, dict.fromkeys(["remade", "to-folder/f", "swapped/f", "to-file", "new", "made/f", "t"], b"second"))
    (root / "link").unlink()
    (root / "link").symlink_to("other")
    for old, new in ("renamed", "moved/renamed"), ("t", "replaced"), ("moved", "other"):
        (root / old).rename(root / new)


def sizes(root, paths):
    """Asks by name alone, since a listing or an open would refresh what is being tested."""
    return {path: (root / path).is_file() and (root / path).stat().st_size for path in paths}


@modes
@pytest.mark.one_engine
@pytest.mark.parametrize("asks_by", ["name", "listing"])
def test_changes_of_names_show_within_ttl(cluster, mode, asks_by):
    populate(cluster.backing / "theirs")
    (node,) = cluster.mount(1, mode, SHORT_TTL)
    node.call(populate, cluster.path / "ours")
    node.fs.flush()
    paths = [*FILES, "to-folder/f", "to-file", "new", "made/f", "other/sub/f", "other/renamed", "link/renamed"]
    paths = [f"{top}/{path}" for top in ("ours", "theirs") for path in paths]
    before = sizes(node.path, paths), snapshot(node.path)
    for top in "ours", "theirs":
        change_names(cluster.backing / top)
    node.catch_up(TTL)
    if asks_by == "name":
        assert sizes(node.path, paths) == sizes(cluster.backing, paths) != before[0]
    node.assert_current()


@pytest.mark.one_engine
@pytest.mark.parametrize("mode", ["auto", "package"])
def test_new_name_does_not_wait_for_the_clients_attribute_cache(cluster, mode):
    """The share's own client asks the server when it opens a folder, and about any name that is new to it."""
    write_tree(cluster.backing, {"listed/old": b"", "asked/old": b""})
    (node,) = cluster.mount(1, mode, SHORT_TTL)
    # Two equal listings a second apart are what makes soakfs trust a folder's mtime.
    for pause in 1.1, TTL + 0.03:
        assert names(node.path / "listed") == names(node.path / "asked") == ["old"]
        time.sleep(pause)
    assert (node.path / "listed/old").exists() and (node.path / "asked/old").exists()
    write_tree(cluster.backing, {"listed/new": b"", "asked/new": b""})
    time.sleep(TTL + 0.03)
    assert (names(node.path / "listed"), (node.path / "asked/new").exists()) == (["new", "old"], True)


@pytest.mark.one_engine
@pytest.mark.parametrize("mode", ["auto", "through"])
def test_open_finds_a_file_that_another_node_has_just_made(cluster, mode):
    """Every rank makes or lists the folder, one writes there, and after a barrier the others read."""
    (cluster.backing / "listed").mkdir()
    (node,) = cluster.mount(1, mode, {"cache.ttl": "1s"})
    (node.path / "made").mkdir()
    assert names(node.path / "listed") == []
    for name in "made/f", "listed/f":
        write_tree(cluster.backing, {name: b"theirs"})
        assert (node.path / name).read_bytes() == b"theirs"


@modes
@pytest.mark.one_engine
def test_changes_in_place_show_within_their_ttl(cluster, mode):
    populate(cluster.backing)
    (node,) = cluster.mount(
        1, mode, SHORT_TTL | ({"cache.package_ttl": f"{TTL}s"} if mode in ("package", "cache") else {})
    )
    (node.path / "ours").write_bytes(b"first")
    node.fs.flush()
    node.assert_current()
    write_tree(cluster.backing, {"edited": b"EDITED", "ours": b"second", "renamed": b""})
    (cluster.backing / "removed").chmod(0o600)
    os.chown(cluster.backing / "gone", ANA.uid, ANA.gid)
    os.link(cluster.backing / "remade", cluster.backing / "twin")
    node.catch_up(TTL)
    assert sizes(node.path, ["ours", "renamed"]) == {"ours": 6, "renamed": 0}
    node.assert_current()


@pytest.mark.one_engine
@pytest.mark.parametrize("mode", ["auto", "back"])
def test_reader_follows_a_file_that_another_node_appends_to(cluster, mode):
    write_tree(cluster.backing, {"log": b"one "})
    (node,) = cluster.mount(1, mode, SHORT_TTL)
    with opened(node.path / "log", os.O_RDONLY) as fd:
        assert os.read(fd, 100) == b"one "
        with open(cluster.backing / "log", "ab") as log:
            log.write(b"two")
        node.catch_up(TTL)
        assert os.read(fd, 100) == b"two"


@pytest.mark.one_engine
def test_polling_finds_another_nodes_file(cluster):
    """mountpoint-s3 831"""
    (cluster.backing / "d").mkdir()
    (node,) = cluster.mount(1, "back", HELD | SHORT_TTL | {"flush.iops": "200"})
    write_tree(node.path / "d", sample_tree(1, 20))
    for stage, reach in (
        ("queued", str),
        ("publishing", lambda: node.try_flush("--timeout=0")),
        ("published", node.fs.flush),
    ):
        reach()
        assert not (node.path / "d" / stage).exists()
        (cluster.backing / "d" / stage).touch()
        wait_until(lambda name=stage: name in names(node.plain / "d"), "the share's client")
        time.sleep(TTL + 0.03)
        assert (node.path / "d" / stage).exists()


def append(path):
    with open(path, "ab") as file:
        file.write(b"+")


CALLS = {
    "read": lambda d: (d / "f").read_bytes(),
    "append": lambda d: append(d / "f"),
    "rewrite": lambda d: (d / "f").write_bytes(b"ours"),
    "truncate": lambda d: os.truncate(d / "f", 1),
    "chmod": lambda d: (d / "f").chmod(0o600),
    "link": lambda d: os.link(d / "f", d / "g"),
    "rename": lambda d: (d / "f").rename(d / "g") and None,
    "unlink": lambda d: (d / "f").unlink(),
    "create": lambda d: (d / "g").write_bytes(b"ours"),
    "mkdir": lambda d: (d / "g").mkdir(),
}


@pytest.mark.one_engine
@pytest.mark.parametrize("replaced", ["file", "folder"])
def test_call_by_path_gets_past_a_stale_handle(cluster, replaced):
    """Each call acts on what is there now, as it does in a local folder."""
    local = cluster.folder / "local"
    for root in cluster.backing, local:
        write_tree(root, {f"{name}/d/f": b"old" for name in CALLS})
    (node,) = cluster.mount(1, options=LONG_TTL)
    node.assert_current()
    for root in cluster.backing, local:
        for name in CALLS:
            write_tree(root, {f"{name}/new/f": b"newer"})
        for name in CALLS:
            (root / name / "d/f").unlink()
            if replaced == "file":
                (root / name / "new/f").rename(root / name / "d/f")
            else:
                (root / name / "new").rename(root / name / "d")

    def outcome(call, folder):
        try:
            return call(folder)
        except OSError as error:
            return error.strerror

    found, expected = (
        {name: outcome(call, root / name / "d") for name, call in CALLS.items()} for root in (node.path, local)
    )
    assert found == expected
    assert snapshot(cluster.backing).keys() == snapshot(local).keys()
    assert cluster.files() == read_tree(local)


@pytest.mark.one_engine
def test_open_file_never_turns_into_its_successor(cluster):
    write_tree(cluster.backing, {"f": b"old"})
    (node,) = cluster.mount(1, options=SHORT_TTL)
    fd = os.open(node.path / "f", os.O_RDWR)
    (cluster.backing / "f").unlink()
    write_tree(cluster.backing, {"f": b"successor"})
    node.catch_up(TTL)
    assert (node.path / "f").read_bytes() == b"successor"
    for call in lambda: os.pread(fd, 100, 0), lambda: os.write(fd, b"x"), lambda: os.close(fd):
        try:
            assert call() in (b"old", 1, None)
        except OSError as error:
            assert error.errno == errno.ESTALE
    assert cluster.files() == {"f": b"successor"}


@pytest.mark.one_engine
def test_working_folder_that_was_removed_takes_no_names(cluster):
    (cluster.backing / "d").mkdir()
    (node,) = cluster.mount(1, options=SHORT_TTL)
    with opened(node.path / "d", os.O_RDONLY) as fd:
        (cluster.backing / "d").rmdir()
        with fails_with(errno.ESTALE, errno.ENOENT):
            os.mkdir("new", dir_fd=fd)
    node.catch_up(TTL)
    assert not (node.path / "d").exists()
    cluster.settle()


def take_away(root, how):
    """Does something to a/d. A removal may race with publishing, as `rm -rf` would."""
    if how == "parent-renamed":
        (root / "a").rename(root / "away")
    elif how == "removed":
        shutil.rmtree(root / "a/d", ignore_errors=True)
    else:
        (root / "a/d").rename(root / "away")
    if how == "now-a-folder":
        write_tree(root, {"a/d/theirs": b"theirs"})
    if how == "now-a-file":
        with contextlib.suppress(IsADirectoryError):
            write_tree(root, {"a/d": b"theirs"})


@pytest.mark.parametrize("stage", ["queued", "publishing"])
@pytest.mark.parametrize("how", ["removed", "renamed", "parent-renamed", "now-a-folder", "now-a-file"])
def test_folder_with_queued_changes_is_taken_away(cluster, how, stage):
    write_tree(cluster.backing, {"a/d/old": b"old", "a/d/draft": b"draft"})
    (node,) = cluster.mount(1, "back", HELD | SHORT_TTL | {"flush.iops": "300"})
    ours = {name: f"our {name}".encode() for name in ("one", "tree/f", "tree/sub/f", "two", "three", "last")}
    (node.path / "a/d/old").unlink()
    (node.path / "a/d/draft").rename(node.path / "a/d/final")
    write_tree(node.path / "a/d", ours)
    if stage == "publishing":
        flush = node.start_flush()
        wait_until(lambda: leftovers(cluster.backing) or flush.poll() is not None, "publishing to start")
    take_away(cluster.backing, how)
    if stage == "queued":
        node.catch_up(TTL)
        assert {name: (node.path / "a/d" / name).read_bytes() for name in ours} == ours
    node.try_flush()
    status = node.fs.status()
    assert (status["errors"], status["pending_files"]) == ([], 0)
    contents = list(cluster.files().values())
    if (how, stage) != ("removed", "publishing"):
        assert sorted(content for content in contents if content.startswith(b"our")) == sorted(ours.values())
    assert how == "removed" or b"draft" in contents
    assert not [path for path in leftovers(cluster.backing) if "conflict" not in path.name]
    node.catch_up(TTL)
    node.assert_current()
