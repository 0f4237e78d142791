"""A node with several shares: one config, one cache root, one budget and one metrics port."""

import json
import re

import pytest

from deploy.node import HELD_CONFIG
from mounted.rig import read_tree, write_tree
from mounted.system import ANA, BEN, wait_until

MIB = 2**20
BOTH = "[share /mnt/vast]\n[share /mnt/other]\n"
KEPT = "[path /]\ncache_data = yes\n"


@pytest.fixture
def other(node):
    return node.add_share("other")


def mount_all(node, config):
    node.file("/etc/soakfs.conf").write_text(config)
    node.sh("soakfs mount; soakfs mount")


def statuses(node):
    return {status["mount"]: status for status in json.loads(node.sh("soakfs status --json").stdout)}


def disk_use(node):
    return int(node.sh("du -s --block-size=1 /var/lib/soakfs | cut -f 1", code=None).stdout)


def test_each_share_has_its_own_settings_and_commands_reach_them_all(node, other):
    mount_all(node, "[share /mnt/vast/]\n[share /mnt/other]\nmode = through\n" + HELD_CONFIG)
    node.sh("echo 1 >/mnt/vast/a; echo 2 >/mnt/other/b")
    assert (read_tree(node.backing), read_tree(other)) == ({}, {"b": b"2\n"})
    assert {path: found["pending_files"] for path, found in statuses(node).items()} == {"/mnt/other": 0, "/mnt/vast": 1}
    assert re.findall(r"^/.*", node.sh("soakfs status").stdout, re.M) == ["/mnt/other", "/mnt/vast"]
    node.sh("soakfs reload; soakfs restart; soakfs flush")
    assert read_tree(node.backing) == {"a": b"1\n"}
    node.sh("soakfs unmount --all")
    assert statuses(node) == {}


def test_share_that_is_missing_keeps_no_other_from_being_covered(node):
    node.file("/etc/soakfs.conf").write_text("[share /mnt/gone]\n[share /mnt/vast]\n")
    assert "on no share" in node.sh("mkdir /mnt/gone; soakfs mount", code=1).stderr
    assert list(statuses(node)) == ["/mnt/vast"]


def test_shares_keep_their_own_caches_in_one_dir_in_any_order(node, other):
    mount_all(node, "cache.dir = /var/tmp/cache\n[path /scratch]\nmode = local\n" + BOTH)
    node.sh("for name in vast other; do mkdir /mnt/$name/scratch; echo $name >/mnt/$name/scratch/f; done")
    node.sh("soakfs unmount --all; soakfs mount /mnt/other; soakfs mount /mnt/vast; soakfs reload")
    assert node.sh("cat /mnt/{vast,other}/scratch/f").stdout.split() == ["vast", "other"]


def test_share_that_moves_to_another_path_keeps_its_queue(node):
    node.file("/etc/soakfs.conf").write_text("cache.dir = /var/lib/soakfs/mnt-vast\n" + HELD_CONFIG)
    node.sh("soakfs mount /mnt/vast; echo queued >/mnt/vast/f")
    node.kill_soakfs()
    node.sh("soakfs vacate /mnt/vast; mkdir /mnt/new; mount --move /mnt/vast /mnt/new")
    node.sh("soakfs mount /mnt/new; soakfs flush")
    assert read_tree(node.backing) == {"f": b"queued\n"}


def test_another_share_at_the_same_path_starts_with_an_empty_cache(node):
    write_tree(node.backing, {"f": b"x" * MIB})
    node.sh("soakfs mount /mnt/vast; soakfs warm /mnt/vast; soakfs unmount /mnt/vast")
    assert disk_use(node) > MIB
    node.sh("mount -t tmpfs tmpfs /mnt/vast; soakfs mount /mnt/vast; test ! -e /mnt/vast/f")
    assert disk_use(node) < MIB


def test_one_budget_is_lent_out_and_taken_back(node, other):
    for backing in node.backing, other:
        write_tree(backing, {str(number): bytes([number]) * MIB for number in range(80)})
    mount_all(node, "cache.size = 64M\n" + KEPT + BOTH)
    node.sh("cat /mnt/vast/* >/dev/null")
    assert statuses(node)["/mnt/vast"]["cache_bytes"] > 36 * MIB

    def is_shared_out():
        node.sh("cat /mnt/other/* >/dev/null")
        used = [status["cache_bytes"] for status in statuses(node).values()]
        return min(used) > 16 * MIB and sum(used) <= 64 * MIB and disk_use(node) <= 64 * MIB

    wait_until(is_shared_out, "each cache to have its part")


@pytest.mark.parametrize("has_local_files", [False, True])
def test_cache_that_is_not_mounted_makes_room_unless_it_has_the_only_copy(node, other, has_local_files):
    for backing in node.backing, other:
        write_tree(backing, {str(number): bytes([number]) * MIB for number in range(40)})
    mount_all(node, "cache.size = 64M\n[path /scratch]\nmode = local\n" + KEPT + BOTH)
    node.sh(
        "cat /mnt/other/* >/dev/null" + "; mkdir /mnt/other/scratch; echo 1 >/mnt/other/scratch/f" * has_local_files
    )
    wait_until(lambda: statuses(node)["/mnt/vast"]["cache_limit"] < 48 * MIB, "the other cache to count")
    node.sh("soakfs unmount /mnt/other; cat /mnt/vast/* >/dev/null")
    if has_local_files:
        wait_until(lambda: node.status()["cache_limit"] < 32 * MIB, "the mounted cache to make do")
        node.sh("sleep 2; soakfs mount; test -s /mnt/other/scratch/f")
    else:
        wait_until(lambda: node.status()["cache_limit"] == 64 * MIB, "the other cache to go")
        assert not node.file("/var/lib/soakfs/mnt-other/store").exists()


def test_cache_leaves_room_on_its_disk_as_others_fill_it(node):
    write_tree(node.backing, {str(number): bytes([number]) * MIB for number in range(60)})
    node.sh("mount -t tmpfs -o size=128M,mode=755 tmpfs /var/lib/soakfs")
    mount_all(node, "[cache]\nsize = 1G\nmin_free = 40M\n" + KEPT + "[share /mnt/vast]\n")
    node.sh("cat /mnt/vast/* >/dev/null")
    assert node.status()["cache_bytes"] > 50 * MIB
    node.sh("fallocate -l 56M /var/lib/soakfs/.other")
    available = "df --block-size=1 --output=avail /var/lib/soakfs | tail -n 1"
    wait_until(lambda: int(node.sh(available).stdout) >= 40 * MIB, "the cache to shrink")


def test_one_users_local_files_leave_room_for_another_and_are_reported(node):
    node.backing.chmod(0o1777)
    node.file("/etc/soakfs.conf").write_text("cache.size = 64M\n" + HELD_CONFIG + "[path scratch]\nmode = local\n")
    node.sh("soakfs mount /mnt/vast 2>/run/log")
    fill = "mkdir /mnt/vast/scratch; head -c 100M /dev/urandom >/mnt/vast/scratch/all"
    assert "No space" in node.sh(fill, code=1, user=ANA).stderr
    node.sh("for number in $(seq 50); do head -c 64K /dev/urandom >/mnt/vast/$number; done", user=BEN)
    status = node.status()
    users = {user["uid"]: user for user in status["users"]}
    assert users[BEN.uid]["pending_files"] == 50 and 32 * MIB < users[ANA.uid]["local_bytes"] <= 48 * MIB
    assert [warning["uid"] for warning in status["warnings"]] == [ANA.uid]
    assert f"uid {ANA.uid}" in node.file("/run/log").read_text()
    node.sh("rm /mnt/vast/scratch/all; head -c 20M /dev/urandom >/mnt/vast/scratch/less", user=ANA)
    wait_until(lambda: node.status()["warnings"] == [], "the warning to go")


def test_one_port_has_the_metrics_of_every_mount(node, other):
    def scrape():
        return node.sh("curl --silent http://127.0.0.1:9477/metrics", code=None).stdout

    def await_mounts(*paths):
        pattern = r'^soakfs_queue_files\{mount="(.*)"'
        wait_until(lambda: sorted(re.findall(pattern, scrape(), re.M)) == list(paths), f"the metrics of {paths}")

    mount_all(node, "metrics.listen = 9477\n" + BOTH)
    await_mounts("/mnt/other", "/mnt/vast")
    assert scrape().count("# TYPE soakfs_queue_files") == 1
    node.sh("soakfs reload")
    await_mounts("/mnt/other", "/mnt/vast")
    for gone, left in ("vast", "other"), ("other", "vast"):
        node.sh(f"soakfs mount; soakfs unmount /mnt/{gone}")
        await_mounts(f"/mnt/{left}")


def test_shell_that_was_on_the_share_before_the_cover_finds_what_it_installs(node):
    (node.backing / "site-packages").mkdir()
    node.sh("cd /mnt/vast; soakfs mount /mnt/vast; echo 1 >/mnt/vast/site-packages/a.py; test -s site-packages/a.py")
    assert node.status()["absorbed"] == 0
    node.sh("cd /mnt/vast; echo 1 >/mnt/vast/site-packages/b.py")
    assert node.status()["absorbed"] == 1


@pytest.mark.parametrize("call", ["openat2", "mount_setattr"])
def test_kernel_that_lacks_a_call_is_named_at_the_start(node, call):
    result = node.sh(f"strace -f -o /dev/null -e inject={call}:error=ENOSYS soakfs mount /mnt/vast", code=1)
    assert call in result.stderr and "5.15" in result.stderr and node.mounts() == ["fuse.simshare"]
