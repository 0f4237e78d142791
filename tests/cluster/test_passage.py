"""While an import runs, the kernel keeps the way into its tree. Other processes still see every install."""

import os
import time

import pytest

from cluster.nodes import simulated
from mounted.rig import run, write_tree

pytestmark = [pytest.mark.one_engine, simulated]
SITE = "venv/lib/site-packages"
MODULES = {f"{SITE}/package/__pycache__/m{number}.pyc": b"1" for number in range(50)}
# After a change, the way stays closed for a second.
REOPENED = 1.5


@pytest.fixture
def node(cluster):
    write_tree(cluster.backing, MODULES | {f"{SITE}/other/version": b"0"})
    write_tree(cluster.backing, {"venv/pyvenv.cfg": b""})
    os.link(cluster.backing / SITE / "other/version", cluster.backing / "cached")
    return cluster.mount(1)[0]


def import_once(node):
    for name in MODULES:
        (node.path / name).read_bytes()


def test_import_makes_no_request_for_each_path(node):
    def work(opens):
        for _ in range(10):
            if opens:
                import_once(node)
            for name in list(MODULES) * 10:
                (node.path / name).stat()

    import_once(node)
    time.sleep(REOPENED)
    counts = []
    for opens in False, True:
        before = node.fs.status()["requests"]
        work(opens)
        counts.append(node.fs.status()["requests"] - before)
    assert counts[0] >= 100 * len(MODULES) > counts[1]


def test_new_process_opens_what_was_installed_during_anothers_import(cluster, node):
    def import_for_ever():
        while True:
            import_once(node)
            (node.path / SITE / "other/version").stat()
            (node.path / SITE / "other/new").exists()

    other = cluster.backing / SITE / "other"
    importer = node.child(import_for_ever)
    for version, first in ("1", "version"), ("2", "new"), ("3", "version"):
        time.sleep(REOPENED)
        # The old file lives on in a cache, so only its name shows that it was replaced.
        os.link(other / "version", cluster.backing / f"cached{version}")
        (other / "version").unlink()
        write_tree(other, dict.fromkeys({"version", first}, version.encode()))
        os.utime(cluster.backing / "venv")
        assert run("cat", node.path / SITE / "other" / first) == version
    assert not importer.done()
