"""`pack --to` and `unpack`, which need neither a mount nor root."""

import os
import random
import shutil
import subprocess

import pytest

from harness.paths import soakfs_binary
from mounted import trees
from mounted.rig import opened, run, sample_tree, write_tree
from mounted.system import ANA, ROOT, run_as

pytestmark = pytest.mark.one_engine


def make_tree(tree):
    write_tree(tree, sample_tree(3, 20) | {"large": random.Random(1).randbytes(20 << 20), "empty": b""})
    write_tree(tree, {os.fsdecode(b"odd \n\xff"): b"odd", "shut/inside": b"inside"})
    with opened(tree / "sparse") as fd:
        os.pwrite(fd, b"middle", 30 << 20)
        os.ftruncate(fd, 60 << 20)
    os.link(tree / "d0/f1", tree / "d2/link")
    os.symlink("d0/f1", tree / "symlink")
    os.mkfifo(tree / "fifo")
    os.chmod(tree / "large", 0o4755)
    os.chmod(tree / "shut", 0o500)


@pytest.fixture
def soakfs(folder):
    os.chown(folder, ANA.uid, ANA.gid)
    return shutil.copy(soakfs_binary(), folder)


@pytest.mark.parametrize("user", [ROOT, ANA], ids=["root", "user"])
def test_tree_comes_back_as_it_was(folder, soakfs, user):
    run_as(ANA, make_tree, folder / "tree")
    run(soakfs, "pack", folder / "tree", "--to", folder / "stored", user=user)
    run(soakfs, "unpack", folder / "stored", folder / "copy", user=user)
    before, after = trees.snapshot(folder / "tree"), trees.snapshot(folder / "copy")
    assert not trees.differences(before, after, (*trees.SHAPE, "nlink", "mtime"), ("the tree", "its copy"))
    assert (folder / "stored").stat().st_size < 22 << 20 and (folder / "copy/sparse").stat().st_blocks < 1000


def fails(*command, **kwargs):
    result = subprocess.run(command, capture_output=True, text=True, **kwargs)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize(("at", "cause"), [(0, "damaged"), (12, "newer"), (5000, "damaged"), (-9, "damaged")])
def test_damaged_file_leaves_no_half_tree(folder, soakfs, at, cause):
    write_tree(folder / "tree", sample_tree(3, 20))
    run(soakfs, "pack", folder / "tree", "--to", folder / "stored")
    with opened(folder / "stored") as fd:
        os.pwrite(fd, b"\x7f", at % os.fstat(fd).st_size)
    assert cause in fails(soakfs, "unpack", folder / "stored", folder / "copy")
    assert not (folder / "copy").exists()


def test_nothing_is_overwritten_by_a_failure(folder, soakfs):
    write_tree(folder, {"tree/secret": b"secret", "full/f": b"kept"})
    run(soakfs, "pack", folder / "tree", "--to", folder / "stored")
    stored = (folder / "stored").read_bytes()
    os.chmod(folder / "tree/secret", 0o600)
    assert "tree/secret" in fails(soakfs, "pack", folder / "tree", "--to", folder / "stored", user=ANA.uid)
    assert (folder / "stored").read_bytes() == stored and not list(folder.glob("*.part"))
    assert "not empty" in fails(soakfs, "unpack", folder / "stored", folder / "full")
    assert os.listdir(folder / "full") == ["f"]
