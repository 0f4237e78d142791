"""Promise 10: every access to the share is made as the caller."""

import errno
import json
import os
import resource
import shutil
import stat

import pytest

from harness.paths import soakfs_binary
from mounted import trees
from mounted.rig import fails_with, names, read_tree, run, write_tree
from mounted.system import ANA, BEN, OUTSIDER, ROOT, TEAM, User, acl, run_as

modes = pytest.mark.parametrize("mode", ["auto", "back"])


def owners(folder):
    return {entry.owner for entry in trees.snapshot(folder).values()}


def make_one_of_each(folder):
    write_tree(folder, {"top": b"1", "d/sub/f": b"2"})
    (folder / "symlink").symlink_to("top")
    os.link(folder / "top", folder / "d/link")
    os.mkfifo(folder / "d/fifo")


@modes
def test_work_is_published_as_its_user_where_root_is_squashed(rig, mode):
    homes = {ANA: rig.home("ana", ANA, 0o700), BEN: rig.home("ben", BEN, 0o700)}
    rig.start_share().set_root_squash(True)
    rig.mount(mode)
    for user, home in homes.items():
        run_as(user, make_one_of_each, home)
    rig.fs.flush()
    for user, home in homes.items():
        assert owners(rig.backing / home.name) == {(user.uid, user.gid)}
        assert not trees.share_differences(run_as(user, trees.snapshot, home), rig.backing / home.name)


@modes
def test_supplementary_groups_and_setgid_folders(rig, mode):
    project = rig.home("project", User(0, TEAM), 0o2770)
    rig.mount(mode)
    run_as(ANA, make_one_of_each, project)
    assert owners(project) == {(ANA.uid, TEAM)}
    rig.settle()
    assert (rig.backing / "project/d/sub").stat().st_mode & stat.S_ISGID


def test_credentials_survive_a_crash(rig):
    project = rig.home("project", User(0, TEAM), 0o770)
    rig.start_share().set_root_squash(True)
    rig.mount()
    run_as(ANA, make_one_of_each, project)
    rig.crash()
    rig.fs.flush()
    assert owners(rig.backing / "project") == {(ANA.uid, ANA.gid)}


def test_one_user_with_two_primary_groups(rig):
    home = rig.home("ana", ANA)
    rig.mount()
    run_as(ANA, write_tree, home, {"d/own": b""})
    run_as(User(ANA.uid, TEAM), write_tree, home, {"d/team": b""})
    rig.settle()
    assert [(rig.backing / "ana/d" / name).stat().st_gid for name in ("own", "team")] == [ANA.gid, TEAM]


def test_umask_is_the_callers(rig, mnt):
    def make(umask):
        os.umask(umask)
        write_tree(mnt, {f"{umask:o}/f": b""})

    for umask in 0, 0o077:
        run_as(ROOT, make, umask)
    rig.settle()
    modes = {path: entry.mode for path, entry in trees.snapshot(rig.backing).items()}
    assert modes == {b"0": "0o777", b"0/f": "0o666", b"77": "0o700", b"77/f": "0o600"}


def test_what_permissions_forbid_is_refused_at_the_call(rig, stage):
    home = rig.home("ana", ANA)
    rig.mount()

    def prepare():
        write_tree(home, {"open/secret": b"s", "closed/f": b"f", "sticky/f": b"f"})
        for name, mode in ("open/secret", 0o600), ("closed", 0o700), ("sticky", 0o1777):
            (home / name).chmod(mode)
        # What Ana's calls leave in the kernel's caches must not serve anyone else.
        return read_tree(home)

    files = run_as(ANA, prepare)
    stage.reach()
    for code, call, *args in (
        (errno.EACCES, (home / "open/secret").read_bytes),
        (errno.EACCES, (home / "closed/f").stat),
        (errno.EACCES, (home / "open/new").touch),
        (errno.EACCES, (home / "open/secret").unlink),
        (errno.EPERM, (home / "open/secret").chmod, 0o666),
        (errno.EPERM, (home / "sticky/f").unlink),
        (errno.EPERM, os.chown, home / "open", OUTSIDER.uid, -1),
    ):
        with fails_with(code):
            run_as(OUTSIDER, call, *args)
    stage.settle()
    assert read_tree(rig.backing / "ana") == files


def test_changing_another_users_queued_folder(rig, stage):
    project = rig.home("project", User(0, TEAM), 0o2770)
    rig.mount()

    def share_a_folder():
        os.umask(0o002)
        write_tree(project, {"d/edited": b"ana", "d/removed": b"ana"})

    run_as(ANA, share_a_folder)
    stage.reach()
    run_as(BEN, write_tree, project, {"d/edited": b"ben", "d/added": b"ben"})
    run_as(BEN, (project / "d/removed").unlink)
    stage.settle()
    found = {path: entry.owner[0] for path, entry in trees.snapshot(rig.backing / "project").items()}
    assert found == {b"d": ANA.uid, b"d/edited": ANA.uid, b"d/added": BEN.uid}


@pytest.mark.one_engine
def test_user_sees_and_flushes_only_their_own_queue(rig):
    ana, ben = rig.home("ana", ANA), rig.home("ben", BEN)
    mnt = rig.mount()
    # The build folder may be closed to other users.
    program = shutil.copy(soakfs_binary(), rig.folder / "soakfs")
    run_as(ANA, write_tree, ana, {"f": b"ana"})
    run_as(BEN, write_tree, ben, {"f": b"ben"})
    run(program, "flush", mnt, user=BEN)
    assert (names(rig.backing / "ana"), names(rig.backing / "ben")) == ([], ["f"])
    pending = [json.loads(run(program, "status", mnt, "--json", user=user))["pending_files"] for user in (ANA, BEN)]
    assert pending == [1, 0]


def test_default_acl_is_inherited_and_outranks_the_umask(rig, stage):
    owner, named_user, group, mask, others = 0x01, 0x02, 0x04, 0x10, 0x20
    home = rig.home("ana", ANA)
    default = acl((owner, 7, -1), (named_user, 7, BEN.uid), (group, 0, -1), (mask, 7, -1), (others, 0, -1))
    os.setxattr(rig.backing / "ana", "system.posix_acl_default", default)
    rig.mount()
    run_as(ANA, write_tree, home, {"d/f": b"for ben"})
    stage.reach()
    assert run_as(BEN, (home / "d/f").read_bytes) == b"for ben"
    with fails_with(errno.EACCES):
        run_as(OUTSIDER, (home / "d/f").read_bytes)
    stage.settle()
    assert os.getxattr(rig.backing / "ana/d", "system.posix_acl_default") == default
    assert stat.S_IMODE((rig.backing / "ana/d/f").stat().st_mode) == 0o660


def test_link_to_a_file_that_also_has_a_name_in_a_private_folder(rig):
    private, home = rig.home("ana", ANA, 0o700), rig.home("ben", BEN)
    (rig.backing / "ana/f").write_bytes(b"shared")
    os.chown(rig.backing / "ana/f", BEN.uid, BEN.gid)
    os.link(rig.backing / "ana/f", rig.backing / "ben/f")
    rig.mount()
    os.stat(private / "f")
    run_as(BEN, os.link, home / "f", home / "link")
    rig.settle()


def test_waiting_for_another_users_folder_keeps_their_order(rig):
    home = rig.home("ana", ANA, 0o777)
    rig.mount()
    run_as(ANA, write_tree, home, {"data": b"data"})
    run_as(ANA, write_tree, home, {"out/done": b""})
    run_as(ANA, os.chmod, home / "out", 0o777)
    run_as(BEN, write_tree, home, {"out/bens": b""})
    assert rig.on_share(home / "out/done") and rig.on_share(home / "data")


def test_read_only_folder_inherits_setgid_of_a_group_that_is_not_the_users(rig):
    home = rig.home("open", ANA, 0o2777)
    rig.mount()
    run_as(BEN, os.mkdir, home / "d", 0o555)
    rig.settle()
    assert stat.S_IMODE((rig.backing / "open/d").stat().st_mode) == 0o2555


@pytest.mark.parametrize("change", ["move", "link", "move folder", "chgrp", "chmod"])
def test_group_that_is_not_the_users_is_kept(rig, change):
    """The user could not set it, so only making the file in its first folder gives it."""
    lender, home = rig.home("open", ANA, 0o2777), rig.home("ben", BEN)
    rig.mount()

    def work():
        write_tree(lender, {"d/sub/f": b""})
        if change == "chgrp":
            os.chown(lender / "d", -1, BEN.gid)
        elif change == "chmod":
            os.chmod(lender / "d", 0o755)
        elif change == "move folder":
            os.rename(lender / "d", home / "d")
        elif change == "move":
            os.rename(lender / "d/sub/f", home / "f")
        else:
            os.link(lender / "d/sub/f", home / "f")
            os.unlink(lender / "d/sub/f")

    run_as(BEN, work)
    rig.settle()
    assert [path.stat().st_gid for path in rig.backing.rglob("f")] == [ANA.gid]


def test_link_is_published_before_its_sources_folder_is_shut(rig):
    home = rig.home("ana", ANA)
    rig.mount()

    def work():
        write_tree(home, {"d/f": b"linked"})
        os.link(home / "d/f", home / "link")
        os.chmod(home / "d", 0o600)

    run_as(ANA, work)
    rig.fs.flush()
    assert (rig.backing / "ana/link").read_bytes() == b"linked"


@pytest.mark.parametrize("is_published", [False, True])
def test_nothing_is_queued_below_a_folder_that_shuts_its_owner_out(rig, is_published):
    """The publisher starts from the top of the share, so it could never get there."""
    home = rig.home("ana", ANA)
    rig.mount()
    run_as(ANA, write_tree, home, {"d/sub/f": b""})
    if is_published:
        rig.fs.flush()

    def work():
        os.chdir(home / "d/sub")
        os.mkdir("before")
        os.chmod(home / "d", 0o600)
        os.mkdir("after")

    run_as(ANA, work)
    assert names(rig.backing / "ana/d/sub") == ["after", "before", "f"]


@pytest.mark.parametrize("give", [os.rename, os.link])
def test_file_that_is_brought_out_of_a_private_folder_can_be_read_at_once(rig, give):
    home = rig.home("ana", ANA)
    rig.mount()
    run_as(ANA, os.mkdir, home / "private", 0o700)
    run_as(ANA, write_tree, home, {"private/f": b"for all"})
    rig.fs.flush()
    run_as(ANA, give, home / "private/f", home / "f")
    assert run_as(BEN, (home / "f").read_bytes) == b"for all"
    rig.settle()


def test_one_user_cannot_take_all_descriptors(rig):
    def hoard():
        with fails_with(errno.ENFILE):
            for _ in range(1000):
                os.open(mnt / "f", os.O_RDONLY)
        return run("setpriv", f"--reuid={BEN.uid}", "cat", mnt / "f")

    write_tree(rig.backing, {"f": b"text"})
    mnt = rig.mount(None)
    resource.prlimit(rig.fs.status()["pid"], resource.RLIMIT_NOFILE, (512, 512))
    assert rig.child(hoard).result() == "text"
