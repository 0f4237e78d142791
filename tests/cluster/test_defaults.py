"""The ways in which the nodes of a job tell each other things, under the default config."""

import contextlib
import fcntl
import importlib
import multiprocessing
import os
import random
import sys
import time

import pytest

from cluster.nodes import results
from mounted.rig import names, opened, read_tree, run, write_tree
from mounted.system import wait_until

pytestmark = pytest.mark.one_engine

MODULES = 40
# One is in an installer's tree and one is not.
PACKAGES = {"library": "venv/site-packages", "project": "source"}


@pytest.fixture(params=["idle", "after-import"])
def start(request, cluster):
    """Starts a function on a node, in one case straight after its process has written many .pyc files."""
    if request.param == "idle":
        yield lambda node, *call: node.start(*call)
        return
    for package, place in PACKAGES.items():
        files = {f"m{index}.py": b"" for index in range(MODULES)}
        files["__init__.py"] = "".join(f"from . import m{index}\n" for index in range(MODULES)).encode()
        write_tree(cluster.backing / place / package, files)

    def after_import(function, *args):
        sys.dont_write_bytecode = False
        for package, place in PACKAGES.items():
            sys.path.insert(0, str(cluster.path / place))
            importlib.import_module(package)
        return function(*args)

    yield lambda node, *call: node.start(after_import, *call)
    cluster.settle()
    assert len(list(cluster.backing.glob("*/**/__pycache__/*.pyc"))) == len(PACKAGES) * (MODULES + 1)


def test_lone_file_is_on_the_share_when_close_returns(cluster, start):
    def write(name):
        for folder in "", "source/project":
            (cluster.path / folder).mkdir(parents=True, exist_ok=True)
            (cluster.path / folder / name).write_text(name)
            assert (cluster.backing / folder / name).read_text() == name

    results(start(node, write, node.folder.name) for node in cluster.mount(2))


def test_mkdir_and_exclusive_create_have_one_winner(cluster, start):
    def create(path):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))

    locks = {f"{take.__name__}{index}": take for take in (os.mkdir, create) for index in range(10)}
    barrier = multiprocessing.Barrier(3)

    def race():
        won = []
        for name, take in locks.items():
            assert not (cluster.path / name).exists()
            barrier.wait()
            try:
                take(cluster.path / name)
                won.append(name)
            except FileExistsError:
                pass
        return won

    nodes = [*cluster.mount(2, latency_ms=1), cluster.plain_node()]
    assert sorted(sum(results(start(node, race) for node in nodes), [])) == sorted(locks)
    cluster.settle()


def test_edited_script_is_new_at_the_next_open_elsewhere(cluster, start):
    script = cluster.path / "job.sh"
    barrier = multiprocessing.Barrier(2)
    edits = list(enumerate(["in place", "in place", "rename", "rename", "remove", "in place"]))

    def edit():
        for version, how in edits:
            if how == "remove":
                script.unlink()
            target = script.with_suffix(".new") if how == "rename" else script
            target.write_text(f"#!/bin/sh\necho {version}\n")
            target.chmod(0o755)
            if how == "rename":
                target.rename(script)
            barrier.wait(20)
            barrier.wait(20)

    def execute():
        for version, how in edits:
            barrier.wait(20)
            assert run(script) == f"{version}\n", how
            barrier.wait(20)

    editor, worker = cluster.mount(2)
    results([start(worker, execute), start(editor, edit)])


def test_nodes_meet_through_a_locked_file(cluster, start):
    """The calls of torch.distributed's FileStore: it opens, locks, reads what is new, and appends."""
    store, world, rounds = cluster.path / "store", 3, 5

    def visit(how, line=None):
        with opened(store, os.O_RDWR | os.O_CREAT if line else os.O_RDONLY) as fd:
            fcntl.flock(fd, how)
            lines = os.pread(fd, os.lseek(fd, 0, os.SEEK_END), 0).decode().splitlines()
            if line:
                os.write(fd, f"{len(lines)} {line}\n".encode())
            fcntl.flock(fd, fcntl.LOCK_UN)
        return len(lines)

    def meet(rank):
        for meeting in range(1, rounds + 1):
            visit(fcntl.LOCK_EX, f"rank{rank}")
            while visit(fcntl.LOCK_SH) < meeting * world:
                time.sleep(0.01)

    results(start(node, meet, rank) for rank, node in enumerate(cluster.mount(world, latency_ms=1)))
    counts = [int(line.split()[0]) for line in (cluster.backing / "store").read_text().splitlines()]
    assert counts == list(range(world * rounds))


@pytest.mark.parametrize(
    ("draft", "shards", "synced"),
    [("step.tmp", 1, False), ("step.tmp", 40, True), ("tmp-checkpoint-5", 40, False)],
    ids=["lone", "synced", "named"],
)
def test_checkpoint_saved_by_two_nodes_loads_on_a_third(cluster, start, draft, shards, synced):
    """The calls of torch.distributed.checkpoint, and the final rename of transformers 28364."""
    files = [{f"{rank}-{index}": random.randbytes(70_000) for index in range(shards)} for rank in range(2)]
    written, renamed = multiprocessing.Barrier(2), multiprocessing.Barrier(2)

    def save(rank):
        (cluster.path / draft).mkdir(exist_ok=True)
        for name, content in files[rank].items():
            with opened(cluster.path / draft / name) as fd:
                os.write(fd, content)
                if synced:
                    os.fsync(fd)
        written.wait(30)
        if rank == 0:
            (cluster.path / draft).rename(cluster.path / "saved")
            if synced:
                with opened(cluster.path, os.O_RDONLY) as fd:
                    os.fsync(fd)
            renamed.wait(30)

    def load():
        renamed.wait(30)
        wait_until(lambda: "saved" in names(cluster.path), "the checkpoint")
        assert read_tree(cluster.path / "saved") == files[0] | files[1]

    nodes = cluster.mount(3)
    results([start(nodes[0], save, 0), start(nodes[1], save, 1), start(nodes[2], load)])
    cluster.settle()
    assert not (cluster.backing / draft).exists()


def test_nodes_download_into_one_cache(cluster, start):
    """The calls of huggingface_hub, which trusts any blob that exists."""
    blobs = {f"{index:02}": random.randbytes(50_000) for index in range(20)}
    model = cluster.path / "hub/model"

    def download():
        for name, content in blobs.items():
            blob, pointer = model / "blobs" / name, model / "snapshots/main" / name
            for folder in blob.parent, pointer.parent, cluster.path / "hub/.locks":
                folder.mkdir(parents=True, exist_ok=True)
            with opened(cluster.path / "hub/.locks" / name) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not blob.exists():
                    blob.with_suffix(".incomplete").write_bytes(content)
                    blob.with_suffix(".incomplete").rename(blob)
                with contextlib.suppress(FileExistsError):
                    pointer.symlink_to(f"../../blobs/{name}")
            assert pointer.read_bytes() == content

    results(start(node, download) for node in cluster.mount(2, latency_ms=1))
    cluster.settle()
    assert (
        read_tree(cluster.backing / "hub/model/snapshots/main")
        == read_tree(cluster.backing / "hub/model/blobs")
        == blobs
    )
