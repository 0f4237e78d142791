"""A name leads to its own file, whatever has become of that file's other names.

Changes that soakfs must not know of are made through the client beneath it, so that no cache there hides them.
"""

import os

import pytest

from mounted.rig import HELD, LONG_TTL, names, write_tree
from mounted.system import wait_until

pytestmark = pytest.mark.one_engine

NAMES = ("a/f", "b/f", "c/f")


def replace(path):
    path.with_name("new").write_bytes(b"another file")
    path.with_name("new").rename(path)


def remove_with_folder(path):
    path.unlink()
    path.parent.rmdir()


def mount_with_links(cluster, mode):
    write_tree(cluster.backing, {NAMES[0]: b"linked"})
    for name in NAMES[1:]:
        (cluster.backing / name).parent.mkdir()
        os.link(cluster.backing / NAMES[0], cluster.backing / name)
    (node,) = cluster.mount(1, mode, HELD | LONG_TTL)
    assert len({(node.path / name).stat().st_ino for name in NAMES}) == 1
    return node


@pytest.mark.parametrize("mode", ["back", "cache"])
def test_file_that_got_a_dead_one_s_id_is_another_file(cluster, mode):
    write_tree(cluster.backing, {"records/record": b"first record"})
    (cluster.backing / "archive").mkdir()
    (node,) = cluster.mount(1, mode, HELD | LONG_TTL)
    record = (node.path / "records/record").stat()
    # A node cannot tell this from a removal, after which the share gives the id to a new file.
    (node.plain / "records/record").rename(node.plain / "archive/module")
    write_tree(node.plain, {"archive/module": b"module", "records/record": b"second record"})
    os.link(node.plain / "archive/module", node.plain / "theirs")
    module = (node.path / "archive/module").stat()
    os.link(node.path / "archive/module", node.path / "ours")
    node.fs.flush()
    assert (cluster.backing / "ours").read_bytes() == b"module"
    assert (record.st_size, module.st_size) == (len(b"first record"), len(b"module"))


def test_names_of_a_file_that_was_edited_elsewhere_become_one_inode_again(cluster):
    write_tree(cluster.backing, {"a/f": b"old"})
    (cluster.backing / "b").mkdir()
    os.link(cluster.backing / "a/f", cluster.backing / "b/f")
    (node,) = cluster.mount(1, "back", HELD | {"cache.ttl": "50ms"})
    (node.path / "a/f").stat()
    (node.plain / "a/f").write_bytes(b"edited")
    assert (node.path / "b/f").read_bytes() == b"edited"
    wait_until(lambda: (node.path / "a/f").samefile(node.path / "b/f"), "one inode")
    assert (node.path / "a/f").read_bytes() == b"edited"


@pytest.mark.parametrize("change", [replace, os.unlink, remove_with_folder])
@pytest.mark.parametrize("source", NAMES[1:])
def test_queued_link_survives_the_loss_of_other_names(cluster, source, change):
    node = mount_with_links(cluster, "cache")
    os.link(node.path / source, node.path / "ours")
    for name in set(NAMES) - {source}:
        change(node.plain / name)
    cluster.settle()
    assert (cluster.backing / "ours").samefile(cluster.backing / source)


def test_queued_link_to_a_file_that_lost_every_name_is_reported(cluster):
    node = mount_with_links(cluster, "back")
    os.link(node.path / NAMES[1], node.path / "ours")
    os.link(node.plain / NAMES[0], node.plain / "keeps-its-id-taken")
    for name in NAMES:
        replace(node.plain / name)
    flush = node.try_flush()
    assert flush.returncode == 1
    assert "ours" in flush.stdout + flush.stderr
    assert names(cluster.backing) == ["a", "b", "c", "keeps-its-id-taken"]
