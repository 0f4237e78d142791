"""`rm -r` of a tree returns before its removals are published, and nobody can tell."""

import errno
import os
import shutil
import time

import pytest

from cluster.nodes import simulated
from mounted.rig import fails_with, names, read_tree, run, write_tree
from mounted.system import ANA, BEN, run_as

pytestmark = pytest.mark.one_engine
PACKAGES = {f"lib/python3/site-packages/p{number // 20}/m{number}.py": b"1" for number in range(200)}
VENV = PACKAGES | {"pyvenv.cfg": b"", "bin/python": b""}
# Publishing the removals then takes several seconds.
SLOW = {"flush.iops": "100"}


@pytest.fixture
def project(cluster):
    cluster.home("project", ANA)
    run_as(ANA, write_tree, cluster.backing / "project/venv", VENV)
    run("mkdir", "-m", "1777", cluster.backing / ".soakfs")
    # A version that is a moment old proves nothing on some shares, and such a file's removal goes through.
    for path in (cluster.backing / "project").rglob("*"):
        os.utime(path, (1e9, 1e9))
    return cluster.backing / "project"


def trash(cluster):
    return list(cluster.backing.glob(".soakfs/*/*.trash*"))


def remove(node):
    run("rm", "-r", node.path / "project/venv", user=ANA)


def empty(node):
    run("find", node.path / "project/venv", "-mindepth", "1", "-delete", user=ANA)


def test_removed_tree_has_left_the_share_at_once(cluster, project):
    (node,) = cluster.mount(1, options=SLOW)
    remove(node)
    assert names(project) == names(node.path / "project") == []
    assert len(trash(cluster)) == 1
    run_as(ANA, write_tree, node.path / "project/venv", {"site-packages/new": b"new"})
    cluster.settle()
    assert (read_tree(project), trash(cluster)) == ({"venv/site-packages/new": b"new"}, [])


@pytest.mark.parametrize("kind", ["soakfs", "plain", "same"])
def test_project_can_be_removed_right_after(cluster, project, kind):
    os.chown(cluster.backing, ANA.uid, ANA.gid)
    (node,) = cluster.mount(1, options=SLOW)
    other = node if kind == "same" else cluster.add(kind)
    remove(node)
    run_as(ANA, os.rmdir, other.path / "project")
    assert trash(cluster)
    cluster.settle()
    assert (names(cluster.backing), trash(cluster)) == ([], [])


def test_removal_fails_if_another_node_has_just_added_a_file(cluster, project):
    (node,) = cluster.mount(1, options=SLOW)
    empty(node)
    run_as(ANA, write_tree, project, {"venv/notes": b"theirs"})
    with fails_with(errno.ENOTEMPTY):
        run_as(ANA, os.rmdir, node.path / "project/venv")
    cluster.settle()
    assert read_tree(project) == {"venv/notes": b"theirs"}


def test_removal_needs_the_right_to_it(cluster, project):
    os.chown(project, BEN.uid, BEN.gid)
    (node,) = cluster.mount(1, options=SLOW)
    empty(node)
    with fails_with(errno.EACCES):
        run_as(ANA, os.rmdir, node.path / "project/venv")
    cluster.settle()
    assert (names(project), trash(cluster)) == (["venv"], [])


@simulated
@pytest.mark.parametrize("is_name_taken", [False, True], ids=["free", "taken"])
def test_another_nodes_edit_is_not_thrown_away(cluster, project, is_name_taken):
    (node,) = cluster.mount(1, options=SLOW)
    empty(node)
    with node.stalled():
        edited = [path for path in project.rglob("*.py") if path.write_bytes(b"theirs")]
    run_as(ANA, os.rmdir, node.path / "project/venv")
    if is_name_taken:
        run_as(ANA, write_tree, node.path / "project", {"venv/new": b"new"})
    assert node.try_flush().returncode == 1
    kept = trash(cluster)[0] if is_name_taken else project / "venv"
    # The publisher may have checked a few just before it was stalled.
    assert set(read_tree(kept).values()) == {b"theirs"} and len(read_tree(kept)) > len(edited) - 32
    assert str(node.path / kept.relative_to(cluster.backing)) in [c["path"] for c in node.fs.status()["conflicts"]]
    assert read_tree(node.path / "project") == read_tree(project)


@pytest.mark.parametrize("end", ["kill_daemon", "crash"])
def test_next_daemon_finishes_the_removal(cluster, project, end):
    (node,) = cluster.mount(1, options=SLOW)
    remove(node)
    assert trash(cluster)
    node.crash() if end == "crash" else node.fs.kill_daemon()
    cluster.settle()
    assert (names(project), trash(cluster)) == ([], [])


@simulated
def test_recover_removes_the_trash_of_a_node_that_is_long_gone(cluster, project):
    (node,) = cluster.mount(1, options=SLOW)
    remove(node)
    node.die()
    other = cluster.mount(1)[0]
    (left,) = trash(cluster)
    other.fs.run("recover", other.path, check=False)
    assert left.exists()
    os.utime(left, (time.time() - 2 * 86400,) * 2)
    other = cluster.mount(1)[0]
    other.fs.run("recover", other.path, check=False)
    assert trash(cluster) == []


def test_without_a_state_folder_the_removal_waits(cluster, project):
    shutil.rmtree(cluster.backing / ".soakfs")
    (cluster.backing / ".soakfs").touch()
    (node,) = cluster.mount(1)
    remove(node)
    assert names(project) == []
    cluster.settle()
