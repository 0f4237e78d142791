"""What only a real server decides. These run in the guest alone."""

import errno
import os
from pathlib import Path

import pytest

from cluster.nodes import NFS_VERSION
from mounted.rig import HELD, fails_with, names, read_tree, sample_tree, write_tree
from mounted.system import ANA, ROOT, TEAM, User, run_as
from mounted.trees import snapshot

modes = pytest.mark.parametrize("mode", ["auto", "back"])


def assert_refused(cluster, user, folder, *codes):
    for call, *args in (
        ((folder / "new").touch,),
        ((folder / "new").mkdir,),
        ((folder / "new").symlink_to, "f"),
        ((folder / "f").rename, folder / "new"),
        ((folder / "f").unlink,),
    ):
        with fails_with(*codes):
            run_as(user, call, *args)
    cluster.settle()
    assert names(cluster.backing / folder.name) == ["f"]


@modes
def test_squashed_root_is_refused_at_the_call(cluster, mode):
    write_tree(cluster.backing, {"d/f": b""})
    cluster.squash_root()
    assert_refused(cluster, ROOT, cluster.mount(1, mode, HELD)[0].path / "d", errno.EACCES)


@modes
def test_group_that_does_not_reach_the_server_is_refused_at_the_call(cluster, mode):
    """AUTH_SYS carries the lowest 16 groups."""
    cluster.home("d", User(0, TEAM), 0o775)
    write_tree(cluster.backing, {"d/f": b""})
    user = User(ANA.uid, ANA.gid, (*range(100, 116), TEAM))
    assert_refused(cluster, user, cluster.mount(1, mode, HELD)[0].path / "d", errno.EACCES)


@modes
def test_read_only_export_is_refused_at_the_call(cluster, mode):
    write_tree(cluster.backing, {"d/f": b""})
    cluster.export("ro,no_root_squash")
    assert_refused(cluster, ROOT, cluster.mount(1, mode, HELD)[0].path / "d", errno.EROFS, errno.EACCES)


def test_squashed_root_publishes_as_nobody(cluster):
    cluster.home("open", ANA, 0o777)
    cluster.squash_root()
    (node,) = cluster.mount(1, "back", HELD)
    write_tree(node.path / "open", sample_tree(2, 2))
    cluster.settle()
    assert read_tree(cluster.backing / "open") == read_tree(node.path / "open") == sample_tree(2, 2)
    assert {entry.owner for entry in snapshot(cluster.backing / "open").values()} == {(65534, 65534)}


def test_clients_are_distinct(cluster):
    """An NFSv4 server recalls a delegation only for another client, so one client mounted twice would prove less."""
    nodes = [cluster.plain_node() for _ in range(3)]
    assert len({os.stat(node.path).st_dev for node in nodes}) == 3
    assert NFS_VERSION == "3" or len(names(Path("/proc/fs/nfsd/clients"))) == 3
