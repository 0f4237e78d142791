"""Fast work on one node that another node acts on at once. Under the default config, the results are the share's."""

import contextlib
import errno
import fcntl
import multiprocessing
import os
import time

import pytest

from cluster import test_installs as real
from cluster.nodes import CLAIMS, results
from cluster.test_installs import SMALL, assert_complete, environment  # noqa: F401
from cluster.venvs import (
    IMPATIENT,
    PACKAGES,
    SITE,
    SLOW,
    VENV,
    LongInstall,
    install,
    make_venv,
    package,
    refused_file,
)
from harness.paths import soakfs_binary
from mounted.installers import NEW, OLD, pins
from mounted.rig import fails_with, names, opened, read_tree, run, write_tree
from mounted.system import ANA, BEN, OUTSIDER, TEAM, User, wait_until

pytestmark = pytest.mark.one_engine

SHARDS = {f"shard{index:03}": b"%d" % index for index in range(200)}
kinds = pytest.mark.parametrize("kind", ["plain", "soakfs"])
tools = pytest.mark.parametrize("tool", ["pip", "uv"])


@pytest.fixture
def first(cluster):
    return cluster.add("soakfs")


@pytest.fixture(params=["plain", "soakfs"])
def second(request, cluster, first):
    return cluster.add(request.param)


@pytest.fixture
def venv_at(environment):  # noqa: F811
    return environment


def write_synced(path, content):
    with opened(path) as fd:
        os.write(fd, content)
        os.fsync(fd)


def test_all_shards_are_listed_elsewhere(cluster, first, second):
    first.call(write_tree, cluster.path / "out", SHARDS)
    assert second.call(names, cluster.path / "out") == list(SHARDS)


def test_all_shards_move_with_a_folder_renamed_elsewhere(cluster, first, second):
    first.call(write_tree, cluster.path / "out", SHARDS)
    second.call(os.rename, cluster.path / "out", cluster.path / "done")
    # A listing makes the first node's client forget the old name.
    assert names(first.plain) == ["done"]
    cluster.settle()
    assert (names(cluster.backing), read_tree(cluster.backing / "done")) == (["done"], SHARDS)


def test_removal_does_not_reach_what_another_node_copies_afterwards(cluster, first, second):
    """Like rsync, this copy passes over the files that seem to be there already."""
    for folder in cluster.backing / "out", cluster.folder / "source":
        write_tree(folder, SHARDS)
    run("touch", "--date=2020-01-01", *cluster.backing.glob("out/*"), *cluster.folder.glob("source/*"))
    first.call(run, "rm", "-rf", cluster.path / "out")
    second.call(run, "cp", "-a", "--update", "-T", cluster.folder / "source", cluster.path / "out")
    cluster.settle()
    assert read_tree(cluster.backing / "out") == SHARDS


def test_overwritten_marker_shows_after_the_outputs(cluster, first, second):
    write_tree(cluster.backing, {"latest": b"old"})

    def write():
        write_tree(cluster.path / "out", SHARDS)
        (cluster.path / "latest").write_bytes(b"out")

    def read():
        wait_until(lambda: (cluster.path / "latest").read_bytes() == b"out", "the marker")
        return names(cluster.path / "out")

    assert results([second.start(read), first.start(write)])[0] == list(SHARDS)


@pytest.mark.parametrize("how", CLAIMS)
def test_no_task_is_claimed_twice(cluster, first, second, how):
    tasks = [f"{index:03}" for index in range(300)]
    write_tree(cluster.backing / "tasks", dict.fromkeys(tasks, b""))
    (cluster.backing / "claims").mkdir()
    barrier = multiprocessing.Barrier(2)

    def claim(order):
        won = []
        barrier.wait(20)
        for task in order:
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                CLAIMS[how](cluster.path / "tasks" / task, cluster.path / "claims" / task)
                won.append(task)
        return won

    # From opposite ends, each node has a long run of wins before they meet.
    assert sorted(sum(results([first.start(claim, tasks), second.start(claim, tasks[::-1])]), [])) == tasks
    cluster.settle()


def test_name_lock_taken_again_and_again_has_one_holder(cluster, first, second):
    """claude-swap 372"""
    lock, holders = cluster.path / "lock", multiprocessing.RawArray("b", 2)
    turns = multiprocessing.RawArray("i", 2)

    def contend(rank):
        for _ in range(120):
            with contextlib.suppress(FileExistsError):
                lock.mkdir()
                holders[rank] = True
                time.sleep(0.004)
                assert not holders[1 - rank]
                holders[rank] = False
                lock.rmdir()
                turns[rank] += 1
            time.sleep(0.004)

    early = first.start(contend, 0)
    wait_until(lambda: turns[0] >= 40 or early.done(), "the first node's turns")
    results([second.start(contend, 1), early])
    cluster.settle()
    assert names(cluster.backing) == []


def test_link_as_a_lock_has_one_winner_during_an_install(cluster, first, second):
    """funflow 46"""
    make_venv(cluster.backing / VENV)
    write_tree(cluster.backing, {"project/owner": b""})
    installer = LongInstall(first, cluster.path / SITE)
    link = os.link, cluster.path / "project/owner", cluster.path / "project/lock"
    first.call(*link)
    with fails_with(errno.EEXIST):
        second.call(*link)
    installer.finish()
    cluster.settle()


@pytest.mark.parametrize("top", ["work", "torchinductor_ana"])
def test_lock_in_a_folder_that_both_nodes_make_has_one_holder(cluster, first, second, top):
    write_tree(first.path / top, SHARDS)
    for node in first, second:
        (node.path / top / "d").mkdir(parents=True, exist_ok=True)
    with opened(first.path / top / "d/lock") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert (cluster.backing / top / "d/lock").exists()
        with opened(second.path / top / "d/lock") as fd, fails_with(errno.EWOULDBLOCK):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    cluster.settle()


def test_edit_during_an_install_is_read_elsewhere(cluster, first, second):
    make_venv(cluster.backing / VENV)
    write_tree(cluster.backing, {"project/train.py": b"rate = 1\n"})
    script = cluster.path / "project/train.py"
    assert second.call(script.read_text) == "rate = 1\n"
    installer = LongInstall(first, cluster.path / SITE)
    first.call(run, "sed", "-i", "s/1/2/", script)
    assert second.call(script.read_text) == "rate = 2\n"
    installer.finish()
    cluster.settle()


def test_finished_job_outlives_its_node(cluster, first, second):
    first.call(write_tree, cluster.path / "out", SHARDS)
    first.die()
    assert second.call(read_tree, cluster.path / "out") == SHARDS


@kinds
def test_synced_file_in_a_tree_outlives_its_node_with_all_before_it(cluster, kind):
    make_venv(cluster.backing / VENV)
    holder, reader = cluster.add("soakfs", SLOW | IMPATIENT), cluster.add(kind, IMPATIENT)

    def write():
        install(cluster.path / SITE, modules=50)
        write_synced(cluster.path / SITE / "synced.py", b"synced")

    holder.call(write)
    holder.die()
    if kind == "plain":
        run(soakfs_binary(), "recover", reader.path, "--older-than", "0")
    assert reader.call(read_tree, cluster.path / SITE) == package(modules=50) | {"synced.py": b"synced"}


def test_closed_folder_hides_what_is_written_afterwards(cluster, first, second):
    project = cluster.path / cluster.home("project", ANA).name
    first.call(write_tree, project, {"token": b""}, user=ANA)
    first.fs.flush()

    def write():
        write_tree(project, SHARDS)
        project.chmod(0o700)
        (project / "token").write_bytes(b"secret")

    first.call(write, user=ANA)
    with fails_with(errno.EACCES):
        second.call((project / "token").read_bytes, user=OUTSIDER)


def test_folder_named_as_in_uvs_cache_makes_no_cache(cluster, first, second):
    def write():
        write_tree(cluster.path / "project", {"archive-v2/old": b"old"})
        write_synced(cluster.path / "project/result", b"result")

    first.call(write)
    first.die()
    assert second.call(read_tree, cluster.path / "project") == {"archive-v2/old": b"old", "result": b"result"}


@tools
@pytest.mark.heavy
@pytest.mark.deadline(180)
def test_install_is_imported_elsewhere_at_once(cluster, venv_at, tool):
    installer, reader = cluster.mount(2, latency_ms=1)
    installer.call(lambda: real.install(venv_at("venv", tool=tool)))
    reader.call(lambda: venv_at("venv").assert_imports(SMALL))
    cluster.settle()
    assert_complete(cluster.backing, "venv")


@tools
@pytest.mark.heavy
@pytest.mark.deadline(180)
def test_replaced_version_never_runs_elsewhere(cluster, first, second, venv_at, tool):
    code = "try:\n import idna; print(idna.__version__)\nexcept Exception:\n print('not there yet')"

    def version():
        return second.call(lambda: venv_at("venv").evaluate(code))

    first.call(lambda: real.install(venv_at("venv", tool=tool), {"idna": OLD["idna"]}))
    cluster.settle()
    assert version() == OLD["idna"]
    cluster.settle()
    first.call(lambda: venv_at("venv", tool=tool).install(*pins({"idna": NEW["idna"]})))
    assert version() in ([NEW["idna"]] if second.fs else [NEW["idna"], "not there yet"])
    cluster.settle()
    assert [path.name for path in cluster.backing.glob("venv/lib/*/site-packages/*.dist-info")] == [
        f"idna-{NEW['idna']}.dist-info"
    ]


@kinds
@pytest.mark.heavy
@pytest.mark.deadline(180)
def test_install_moves_with_a_project_renamed_elsewhere(cluster, venv_at, kind):
    cluster.home("project", User(0, TEAM), 0o2770)
    (installer,), second = cluster.mount(1, latency_ms=3), cluster.add(kind)
    installer.call(lambda: real.install(venv_at("project/venv")))
    second.call(os.rename, cluster.path / "project", cluster.path / "renamed")
    assert "project" not in names(installer.plain)
    cluster.settle()
    assert names(cluster.backing) == ["renamed", "uv-cache"]
    assert_complete(cluster.backing, "renamed/venv")


@pytest.mark.heavy
@pytest.mark.deadline(180)
def test_venv_removed_elsewhere_stays_gone(cluster, venv_at):
    (installer,), remover = cluster.mount(1, latency_ms=3), cluster.add("soakfs")
    installer.call(lambda: real.install(venv_at("venv")))
    remover.call(run, "rm", "-rf", cluster.path / "venv")
    cluster.settle()
    assert names(cluster.backing) == ["uv-cache"]


def test_refusal_holds_up_only_its_own_tree(cluster, first):
    others = {"ana": ANA, "ben": BEN}
    make_venv(cluster.backing / VENV, ANA)
    for home, user in others.items():
        make_venv(cluster.backing / home / "venv", user)
    with refused_file(cluster, first, ANA) as refused:
        for home, user in others.items():
            first.call(write_tree, cluster.path / home / "out", SHARDS, user=user)
            assert read_tree(cluster.backing / home / "out") == SHARDS
            first.call(install, cluster.path / home / "venv" / PACKAGES, user=user)
            first.fs.flush(first.path / home)
            assert read_tree(cluster.backing / home / "venv" / PACKAGES) == package()
        assert {str(VENV) in error["path"] for error in first.fs.status()["errors"]} == {True}
    cluster.settle()
    assert read_tree(cluster.backing / SITE) == refused


def test_save_does_not_wait_for_a_teammates_queue(cluster, first, second):
    cluster.home("team", User(0, TEAM), 0o2775)
    cluster.home("team/own", BEN)
    make_venv(cluster.backing / "team" / VENV, ANA)
    with refused_file(cluster, first, ANA, "team" / SITE):
        first.call(os.utime, cluster.path / "team", user=ANA)
        first.call(write_synced, cluster.path / "team/own/notes", b"saved", user=BEN)
        assert second.call(read_tree, cluster.path / "team/own", user=BEN) == {"notes": b"saved"}
    cluster.settle()


def test_module_edited_in_place_elsewhere_is_new_at_the_next_open(cluster, first, second):
    make_venv(cluster.backing / VENV)
    first.call(install, cluster.path / SITE)
    first.fs.flush()
    module = SITE / "pkg/m0.py"
    for version in 2, 3:
        assert (first.path / module).read_text() == f"version = {version - 1}\n"
        with opened(second.path / module, os.O_WRONLY) as fd:
            os.write(fd, f"version = {version}\n".encode())
        assert (first.path / module).read_text() == f"version = {version}\n"
    cluster.settle()
