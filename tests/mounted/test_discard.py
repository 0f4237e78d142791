"""Giving up a queue that cannot be published."""

import errno
import os

import pytest

from mounted.rig import HELD, LONG_TTL, names, read_tree, sample_tree, write_tree
from mounted.system import ANA, BEN, run_as, wait_until

pytestmark = pytest.mark.one_engine
OLD = {"a/b/kept": b"kept", "replaced": b"old", "removed": b"removed"}


@pytest.mark.parametrize("is_refused", [False, True])
def test_queue_is_saved_and_the_mount_shows_the_share_again(rig, is_refused):
    write_tree(rig.backing, OLD)
    mnt = rig.mount(options=HELD | LONG_TTL)
    new = {f"new/{name}": content for name, content in sample_tree(4, 20).items()} | {"replaced": b"new"}
    os.unlink(mnt / "replaced")
    write_tree(mnt, new)
    os.symlink("target", mnt / "new/link")
    os.unlink(mnt / "removed")
    os.rename(mnt / "a/b", mnt / "b")
    os.rename(mnt / "a", mnt / "b/a")
    if is_refused:
        rig.share.fail("mkdir", errno.EACCES, after=3)
        assert rig.try_flush().returncode == 1
        rig.share.clear_faults()
    saved = rig.folder / "saved"
    rig.fs.run("discard", mnt, "--export", saved)

    files = read_tree(saved)
    assert b"0\tremove\tremoved\n" in files.pop("SOAKFS-CHANGES.txt")
    assert files == new and os.readlink(saved / "new/link") == "target"
    wait_until(lambda: not (mnt / "new").exists() and (mnt / "removed").exists(), "the kernel to hear of it")
    assert read_tree(mnt) == read_tree(rig.backing) == OLD
    write_tree(mnt, {"new/again": b"again"})
    rig.settle()


def test_user_discards_only_their_own_queue(rig):
    homes = {user: rig.home(str(user.uid), user) for user in (ANA, BEN)}
    mnt = rig.mount()
    for user, home in homes.items():
        run_as(user, write_tree, home, {"f": b"mine"})
    saved = rig.folder / "saved"
    saved.mkdir()
    os.chown(saved, ANA.uid, ANA.gid)
    rig.fs.run("discard", mnt, "--export", saved, user=ANA.uid, group=ANA.gid)
    assert names(saved) == [str(ANA.uid), "SOAKFS-CHANGES.txt"]
    rig.fs.flush()
    assert read_tree(rig.backing) == {f"{BEN.uid}/f": b"mine"}


@pytest.mark.parametrize("place", ["mount/saved", "full", "missing/saved"])
def test_nothing_is_dropped_unless_it_is_saved(rig, mnt, place):
    write_tree(rig.folder, {"full/f": b""})
    write_tree(mnt, {"f": b"only copy"})
    result = rig.fs.run("discard", mnt, "--export", rig.folder / place, check=False)
    assert result.returncode == 1 and "local disk" in result.stderr
    rig.settle()
    assert read_tree(rig.backing) == {"f": b"only copy"}
