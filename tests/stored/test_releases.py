import os
import shutil
import tarfile
from pathlib import Path

import pytest

from harness.mount import Soakfs
from harness.paths import soakfs_binary
from mounted.rig import names, read_tree, run
from stored.store import QUEUED, SHIPPED, new_share

pytestmark = pytest.mark.one_engine


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def stored(request, folder):
    with tarfile.open(request.param) as archive:
        archive.extractall(folder)
    return folder


def assert_holds(root, files):
    assert read_tree(root) == files | {"tree/symlink": SHIPPED["tree/d0/f3"]}
    assert os.readlink(root / "tree/symlink") == "d0/f3"


def test_cache_is_published(stored):
    with new_share(stored / "share") as share, Soakfs(share, stored / "cache") as fs:
        fs.unmount()
        assert_holds(share, SHIPPED | QUEUED)


def test_batch_is_recovered(stored):
    with new_share(stored / "share") as share:
        shutil.move(stored / ".soakfs", share)
        run(soakfs_binary(), "recover", share, "--older-than", "0")
        assert names(share) == ["tree"]
        assert_holds(share, SHIPPED)


def test_pack_is_unpacked(stored):
    (stored / "local").mkdir()
    run(soakfs_binary(), "unpack", stored / "pack", stored / "local/tree")
    assert_holds(stored / "local", SHIPPED)
