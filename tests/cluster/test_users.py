"""Promise 10 between nodes and users, on a share that squashes root."""

import errno
import json
import os
import stat
import subprocess

import pytest

from cluster.nodes import NFS_VERSION, leftovers
from mounted.rig import HELD, fails_with, names, read_tree, run, sample_tree, write_tree
from mounted.system import ANA, BEN, OUTSIDER, ROOT, TEAM, User, acl, run_as, wait_until
from mounted.test_users import make_one_of_each
from mounted.trees import snapshot

TTL = 0.1
SHORT_TTL = {"cache.ttl": f"{TTL}s", "cache.package_ttl": f"{TTL}s"}
OWNER, NAMED_USER, GROUP, MASK, OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20

modes = pytest.mark.parametrize("mode", ["auto", "package"])
# NFSv4 has ACLs of its own.
needs_posix_acls = pytest.mark.skipif(NFS_VERSION not in (None, "3"), reason="the share has no POSIX ACLs")


def refused(user, call, *args):
    with fails_with(errno.EACCES):
        run_as(user, call, *args)


@modes
@pytest.mark.one_engine
def test_private_files_stay_private_cached_or_not(cluster, mode):
    cluster.home("ana", ANA)
    nodes = cluster.mount(2, mode, HELD)
    cluster.squash_root()
    files = {"secret": b"1", "closed/f": b"2", "unlisted/f": b"3"}

    def write(home):
        write_tree(home, files)
        for name, rights in ("secret", 0o600), ("closed", 0o700), ("unlisted", 0o711):
            (home / name).chmod(rights)

    def check(home):
        for call in (home / "secret").read_bytes, (home / "closed/f").read_bytes, (home / "closed/f").stat:
            refused(BEN, call)
        refused(BEN, (home / "closed/missing").stat)
        for name in "closed", "unlisted":
            refused(BEN, os.listdir, home / name)
        assert run_as(BEN, (home / "unlisted/f").read_bytes) == b"3"
        # Ben's refusals must not stick to the files, and Ana's reading must not open them.
        assert run_as(ANA, read_tree, home) == files

    run_as(ANA, write, nodes[0].path / "ana")
    check(nodes[0].path / "ana")
    nodes[0].fs.flush()
    for node in nodes[0], nodes[1], nodes[1]:
        check(node.path / "ana")


@modes
@pytest.mark.one_engine
def test_rights_that_another_node_takes_away_go_within_ttl(cluster, mode):
    write_tree(cluster.backing, {"file": b"1", "folder/f": b"2", "open/f": b"3"})
    (cluster.backing / "open").chmod(0o777)
    (node,) = cluster.mount(1, mode, HELD | SHORT_TTL)
    assert len(run_as(BEN, read_tree, node.path)) == 3
    run_as(BEN, (node.path / "open/first").touch)
    node.fs.flush()
    for name, rights in ("file", 0o600), ("folder", 0o700), ("open", 0o755):
        (cluster.backing / name).chmod(rights)
    node.catch_up(TTL)
    for call in (node.path / "file").read_bytes, (node.path / "folder/f").read_bytes, (node.path / "open/new").touch:
        refused(BEN, call)


@modes
def test_groups_setgid_and_umask_act_as_on_the_plain_share(cluster, mode):
    for top in "covered", "plain":
        cluster.home(top, User(0, TEAM), 0o770)
        cluster.home(f"{top}/setgid", User(0, TEAM), 0o2770)
    (covered,), plain = cluster.mount(1, mode, HELD), cluster.plain_node()
    cluster.squash_root()

    def work(top, umask):
        os.umask(umask)
        for folder in top / f"{umask:o}", top / f"setgid/{umask:o}":
            make_one_of_each(folder)
            os.chown(folder / "d/sub/f", -1, TEAM)
            (folder / "d/sub/f").chmod(0o2750)
            if not os.path.exists("/proc/self/syscall"):
                # On such a kernel, soakfs has to take a stat of a FIFO for an open.
                (folder / "d/fifo").chmod(0o666)

    for top in covered.path / "covered", plain.path / "plain":
        for user, umask in (ANA, 0o002), (BEN, 0o027):
            run_as(user, work, top, umask)
        run_as(BEN, write_tree, top / "setgid/2", {"top": b"edited", "d/added": b"ben"})
        refused(ANA, (top / "setgid/27/new").touch)
        refused(OUTSIDER, (top / "new").touch)

    def rights(tree):
        return {path: (entry.mode, entry.owner, entry.content) for path, entry in tree.items()}

    shown = run_as(BEN, snapshot, covered.path / "covered")
    cluster.settle()
    assert rights(shown) == rights(snapshot(cluster.backing / "covered")) == rights(snapshot(cluster.backing / "plain"))


@modes
@needs_posix_acls
def test_acls_hold_on_every_node(cluster, mode):
    cluster.home("ana", ANA)
    nodes = cluster.mount(2, mode, HELD | SHORT_TTL)
    cluster.squash_root()
    for_ben = acl((OWNER, 7, -1), (NAMED_USER, 5, BEN.uid), (GROUP, 0, -1), (MASK, 5, -1), (OTHERS, 0, -1))
    not_for_ben = acl((OWNER, 6, -1), (NAMED_USER, 0, BEN.uid), (GROUP, 4, -1), (MASK, 4, -1), (OTHERS, 4, -1))

    def write(home):
        write_tree(home, {"denied": b"1", "later": b"2"})
        os.setxattr(home / "denied", "system.posix_acl_access", not_for_ben)
        (home / "d").mkdir()
        os.setxattr(home / "d", "system.posix_acl_default", for_ben)
        write_tree(home, {"d/sub/granted": b"3"})

    def check(home):
        assert run_as(OUTSIDER, (home / "denied").read_bytes) == b"1"
        refused(BEN, (home / "denied").read_bytes)
        assert [run_as(BEN, (home / name).read_bytes) for name in ("later", "d/sub/granted")] == [b"2", b"3"]
        refused(OUTSIDER, (home / "d/sub/granted").read_bytes)

    run_as(ANA, write, nodes[0].path / "ana")
    check(nodes[0].path / "ana")
    cluster.settle()
    for node in nodes:
        check(node.path / "ana")
    assert stat.S_IMODE((cluster.backing / "ana/d/sub/granted").stat().st_mode) == 0o640

    # This leaves the mode bits as they were.
    os.setxattr(cluster.backing / "ana/later", "system.posix_acl_access", not_for_ben)
    for node in nodes:
        wait_until(lambda n=node: not run_as(BEN, os.access, n.path / "ana/later", os.R_OK), "the ACL to hold")


@pytest.mark.parametrize("target", ["relative", "absolute"])
@pytest.mark.parametrize("swapped", ["folder", "parent", "prepared"])
def test_symlink_swap_does_not_steer_a_flush(cluster, swapped, target):
    """Root has queued work in a folder that a user can move, and may write wherever the link leads."""
    before = {"a/d/removed": b"same", "a/d/renamed": b"same", "a/d/replaced": b"same"}
    victim = cluster.backing / "victim" if target == "relative" else cluster.folder / "victim"
    for root in cluster.backing, victim:
        write_tree(root, before)
    (node,) = cluster.mount(1, "back", HELD | {"flush.iops": "500"})
    folder = node.path / "a/d"
    (folder / "removed").unlink()
    (folder / "renamed").rename(folder / "other")
    write_tree(folder, {"new": b"ours", **{f"tree/{name}": data for name, data in sample_tree(2, 10).items()}})
    (folder / "new").rename(folder / "replaced")
    folder.chmod(0o700)
    untouched = snapshot(victim)

    place = cluster.backing / ("a" if swapped == "parent" else "a/d")
    leads_to = victim / place.relative_to(cluster.backing)
    if swapped == "prepared":
        flush = node.start_flush()
        wait_until(lambda: list(place.glob(".soakfs-*/")) or flush.poll() is not None, "a hidden folder")
        place = next((path for path in place.glob(".soakfs-*") if path.is_dir()), place)
    try:
        place.rename(cluster.backing / "away")
        place.symlink_to(os.path.relpath(leads_to, place.parent) if target == "relative" else leads_to)
    except (FileNotFoundError, FileExistsError):
        assert swapped == "prepared", "only the publisher can have been quicker"
    node.try_flush()
    assert snapshot(victim) == untouched
    assert b"ours" in cluster.files().values()


@pytest.mark.one_engine
def test_cache_files_are_private_to_the_daemon(cluster):
    write_tree(cluster.backing, {"read": b"secret"})
    node = cluster.plain_node()
    node.cache.mkdir(0o755)
    os.umask(0)
    node.mount("package", HELD | {"flush.iops": "20"})
    write_tree(node.path, {"small": (node.path / "read").read_bytes(), "large": bytes(1 << 20)})
    node.try_flush("--timeout=0")
    wait_until(lambda: leftovers(cluster.backing), "a batch to be saved")
    paths = [path for path in node.cache.rglob("*") if not path.is_symlink()]
    assert len(paths) > 3
    assert run_as(OUTSIDER, lambda: [path for path in paths if any(os.access(path, how) for how in (2, 4))]) == []


@pytest.mark.one_engine
def test_control_channel_checks_its_caller(cluster):
    cluster.home("ana", ANA, 0o700)
    (node,) = cluster.mount(1, "back", HELD)
    program = cluster.program()
    run_as(ANA, write_tree, node.path / "ana", {"private-name": b"ours"})
    write_tree(cluster.backing, {"ana/private-name": b"theirs"})
    assert node.try_flush().returncode == 1
    run_as(ANA, write_tree, node.path / "ana", {"queued": b""})

    def status(user):
        return run(program, "status", node.path, "--json", user=user)

    assert ["private-name" in status(user) for user in (ROOT, ANA, BEN)] == [True, True, False]
    for verb, *args in ("status", "--user", str(ANA.uid)), ("flush", "--user", str(ANA.uid)), ("unmount",):
        result = subprocess.run([program, verb, node.path, *args], user=BEN.uid, capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert json.loads(status(ANA))["pending_files"] == 1
    assert "queued" not in names(cluster.backing / "ana")
