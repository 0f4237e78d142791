"""fstab, the systemd unit and the node script."""

import errno
import os
import socket
import subprocess

import pytest

from deploy.examples import example
from deploy.node import HELD_CONFIG
from harness.paths import build_dir, soakfs_binary
from mounted.rig import read_tree
from mounted.system import mounts_below, wait_until

PLAIN, COVERED = ["fuse.simshare"], ["fuse.simshare", "fuse.soakfs"]
GENERATOR = "/usr/local/lib/systemd/system-generators/soakfs-generator"


def test_fstab_line_mounts_once_and_umount_publishes(node):
    node.file("/etc/held.conf").write_text(HELD_CONFIG)
    options = "config=/etc/held.conf,size=1G,_netdev,nofail,noatime,x-systemd.after=a.service"
    node.file("/etc/fstab").write_text(f"soakfs /mnt/vast soakfs {options} 0 0\n")
    node.sh("env -i /usr/bin/mount -a; env -i /usr/bin/mount /mnt/vast; mount -a; echo queued >/mnt/vast/f")
    assert (node.mounts(), node.status()["cache_limit"], read_tree(node.backing)) == (COVERED, 2**30, {})
    node.sh("umount -c /mnt/vast")
    assert (node.mounts(), read_tree(node.backing)) == (PLAIN, {"f": b"queued\n"})


@pytest.mark.parametrize(
    ("options", "code", "word"),
    [
        ("szie=1G", 32, "szie"),
        ("config=/absent", 32, "/absent"),
        ("ro", 1, "ro"),
        ("nofail,dir=/mnt/vast/c", 0, "inside"),
    ],
)
def test_share_stays_usable_if_soakfs_cannot_start(node, options, code, word):
    assert word in node.sh(f"mount -t soakfs -o {options} soakfs /mnt/vast", code=code).stderr
    node.sh("echo direct >/mnt/vast/f")
    assert (node.mounts(), read_tree(node.backing)) == (PLAIN, {"f": b"direct\n"})


@pytest.mark.parametrize(
    "line",
    [
        "soakfs /mnt/vast fuse.soakfs defaults,size=1G",
        "soakfs#/mnt/vast /mnt/vast fuse _netdev,size=1G",
        "soakfs# /mnt/vast fuse size=1G",
        "none /mnt/vast/ soakfs user,fsname=vast,user_id=0,group_id=0,allow_other,size=1G",
    ],
)
def test_usual_spellings_in_fstab(node, line):
    node.file("/etc/fstab").write_text(f"{line} 0 0\n")
    node.sh("mount -a; mount -a")
    assert (node.mounts(), node.status()["cache_limit"]) == (COVERED, 2**30)


def test_sloppy_mount_and_remount_with_no_line(node):
    assert "left out" in node.sh("mount -s -t soakfs -o intr soakfs /mnt/vast").stderr
    node.file("/etc/soakfs.conf").write_text("cache.size = 1G\n")
    node.sh("mount -o remount /mnt/vast")
    assert node.status()["cache_limit"] == 2**30


def test_empty_folder_of_a_missing_share_is_not_covered(node):
    node.file("/etc/fstab").write_text("nas:/other /mnt/other/ nfs noauto 0 0\n")
    for path in "/mnt/other", "/mnt/other/below":
        assert "is not mounted" in node.sh(f"mkdir {path}; soakfs mount {path}", code=1).stderr
        assert node.mounts(path) == []


def test_remount_reloads_and_a_bind_mount_goes_alone(node):
    node.mount_held()
    node.file("/etc/soakfs.conf").write_text("cache.size = 1G\n" + HELD_CONFIG)
    node.sh("mount.soakfs soakfs /mnt/vast -o remount; mkdir /mnt/b; mount --bind /mnt/vast /mnt/b; umount -c /mnt/b")
    assert (node.status()["cache_limit"], node.mounts("/mnt/b")) == (2**30, [])


def test_dead_mount_is_cleared_and_a_live_one_is_left(node):
    node.mount_held()
    node.sh("echo kept >/mnt/vast/f; soakfs vacate /mnt/vast", code=1)
    node.kill_soakfs()
    node.sh("soakfs vacate /mnt/vast")
    assert node.mounts() == PLAIN
    node.sh("soakfs-node start /mnt/vast; soakfs-node stop /mnt/vast")
    assert read_tree(node.backing) == {"f": b"kept\n"}


@pytest.mark.parametrize("rules", ["", "[path /data]\nmode = bypass\n"], ids=["plain", "bypass"])
def test_readiness_comes_from_the_main_process_once_all_is_mounted(rig, rules):
    (rig.backing / "data").mkdir()
    (rig.folder / "conf").write_text(rules)
    rig.start_share()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(rig.folder / "notify"))
        manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        command = [soakfs_binary(), "mount", rig.path, "--foreground", "--config", rig.folder / "conf"]
        with subprocess.Popen([*command, f"-odir={rig.cache}"], env={"NOTIFY_SOCKET": rig.folder / "notify"}) as main:
            try:
                state, ((_, _, sender),), _, _ = manager.recvmsg(100, 100)
                assert (state, memoryview(sender).cast("i")[0]) == (b"READY=1", main.pid)
                assert len(mounts_below(rig.path)) == (3 if rules else 2)
            finally:
                main.terminate()
    assert main.returncode == 0


def test_unit_and_generated_drop_in_pass_systemd_analyze(node):
    odd = "/mnt/my\\040data"
    lines = (
        f"nas:/b {odd}/ nfs defaults 0 0\nsoakfs {odd} soakfs noauto,x-systemd.requires=/mnt/vast,config=/a\\040%b\n"
    )
    node.file("/etc/fstab").write_text(example("install.md", "With fstab") + lines + "soakfs /mnt/alone soakfs rw\n")
    node.sh(f"mkdir -p /run/systemd/system; env -i {GENERATOR} /run/systemd/system")
    units = node.file("/run/systemd/system")
    assert os.listdir(units / "multi-user.target.wants") == ["soakfs@mnt-vast.service"]
    assert len(os.listdir(units)) == 3, "systemd itself takes a line that covers no other"
    drop_in = (units / "soakfs@mnt-my\\x20data.service.d/fstab.conf").read_text()
    assert "After=mnt-vast.mount" in drop_in and "config=/a\\x20%%b" in drop_in
    result = node.sh("systemd-analyze verify soakfs@mnt-vast.service soakfs@mnt-other.service soakfs.service")
    assert result.stdout + result.stderr == ""


def test_node_script_with_an_empty_environment(node):
    node.file("/etc/soakfs.conf").write_text(HELD_CONFIG)
    script = "env -i /usr/local/bin/soakfs-node"
    assert "going on" in node.sh(f"{script} start /mnt/vast szie=1G").stderr
    node.sh(f"{script} start /mnt/vast; {script} start /mnt/vast; echo 1 >/mnt/vast/a")
    assert (node.mounts(), read_tree(node.backing)) == (COVERED, {})
    node.sh(f"{script} drain /mnt/vast; echo 2 >/mnt/vast/b")
    assert list(read_tree(node.backing)) == ["a"]
    node.sh(f"{script} stop /mnt/vast; {script} stop /mnt/vast")
    assert (node.mounts(), sorted(read_tree(node.backing))) == (PLAIN, ["a", "b"])
    node.sh(f"{script} stop /mnt/vast soon", code=2)
    node.sh(f"{script} begin /mnt/vast", code=2)


def test_node_script_does_not_stop_while_work_is_refused(node):
    node.mount_held()
    node.sh("echo precious >/mnt/vast/f")
    node.rig.share.fail("create", errno.EDQUOT)
    assert "quota" in node.sh("soakfs-node stop /mnt/vast 20", code=1).stderr
    assert node.mounts() == COVERED


def test_preemption_notice_drains(node):
    node.mount_held()
    node.start("cd /var/tmp; exec python3 -m http.server --bind 127.0.0.1 8080 2>/run/requests")
    node.sh(example("install.md", "On a node that may be preempted"), NOTICE_URL="http://127.0.0.1:8080/notice")
    node.sh("echo late >/mnt/vast/f")
    asked = node.file("/run/requests")
    wait_until(lambda: asked.exists() and "404" in asked.read_text(), "the watcher to ask")
    assert read_tree(node.backing) == {}
    node.file("/var/tmp/notice").touch()
    wait_until(lambda: (node.backing / "f").exists(), "the drain")


def test_flush_and_status_in_a_container(node):
    node.mount_held()
    node.sh("mkdir -m 777 /mnt/vast/pod; soakfs flush /mnt/vast; mkdir /run/root")
    inside = (
        "echo 1 >/data/f; soakfs status /data --json; " + example("install.md", "In a pod") + "soakfs flush /data/f"
    )
    node.file("/run/inside").write_text(inside)
    node.file("/run/container").write_text("""
        mount -t tmpfs -o mode=755 tmpfs /run/root
        cd /run/root
        mkdir usr data proc
        ln -s usr/lib usr/lib64 usr/bin .
        cp /run/inside .
        mount --rbind /usr usr
        mount --bind /mnt/vast/pod data
        mount -t proc proc proc
        exec chroot --userspec=4201:4201 . bash -e /inside
    """)
    assert '"pending_files": 1,' in node.sh("unshare --mount --pid --net --fork bash -e /run/container").stdout
    assert (node.backing / "pod/f").stat().st_uid == 4201


def test_destdir_gets_all_and_is_named_nowhere(bare_node):
    bare_node.sh(f"meson install -C {build_dir()} --no-rebuild --quiet", DESTDIR="/var/tmp/staged")
    assert not bare_node.file("/usr/local/bin/soakfs").exists()
    assert bare_node.file("/var/tmp/staged/usr/sbin/mount.soakfs").readlink().as_posix() == "/usr/local/bin/soakfs"
    bare_node.sh("grep -rIE 'staged|@[a-z]+dir@' /var/tmp/staged/usr/local/{bin,lib,share/soakfs}", code=1)
