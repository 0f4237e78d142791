"""What an admin reaches for when something is wrong: status, absorb, trace, and messages that name the cause."""

import json
import re
import subprocess
import time

import pytest

from harness.paths import soakfs_binary
from mounted.rig import read_tree, write_tree
from mounted.system import ANA, run_as, wait_until


def status(rig, path):
    return json.loads(rig.fs.run("status", path, "--json").stdout)


def test_status_lists_what_is_queued_under_its_path(rig):
    write_tree(rig.backing, {"a/old": b"", "b/old": b"", "c/old": b""})
    mnt = rig.mount()
    write_tree(mnt, {"a/new": b"123", **{f"b/{number}": b"1" for number in range(50)}})
    (mnt / "a/old").unlink()
    found = status(rig, mnt / "a")
    assert (found["pending_files"], found["pending_bytes"]) == (2, 3)
    assert [(entry["path"], entry["cause"]) for entry in found["queued"]] == [
        (f"{mnt}/a/new", "new"),
        (f"{mnt}/a/old", "removed"),
    ]
    assert f"{mnt}/a/new" in rig.fs.run("status", mnt / "a").stdout
    assert [(status(rig, mnt / name)["pending_files"], len(status(rig, mnt / name)["queued"])) for name in "bc"] == [
        (50, 20),
        (0, 0),
    ]
    assert [(user["uid"], user["pending_files"]) for user in found["users"]] == [(0, 52)]
    theirs = run_as(ANA, status, rig, mnt)
    assert (theirs["queued"], theirs["users"]) == ([], [])


def test_status_lists_packs(rig, mnt):
    write_tree(mnt, {"tree/f": b"1", "other/f": b"1"})
    rig.fs.flush()
    rig.fs.run("pack", mnt / "tree")
    assert [entry["path"] for entry in status(rig, mnt)["packs"]] == [str(mnt / "tree")]
    assert status(rig, mnt / "other")["packs"] == []


def test_queue_keeps_its_age_across_a_reload(rig, mnt):
    write_tree(mnt, {"f": b""})
    time.sleep(1.5)
    rig.fs.run("reload", mnt)
    assert 1500 <= rig.fs.status()["oldest_pending_ms"] < 60_000


def test_absorbing_is_turned_off_and_on(node):
    node.mount_held()
    node.sh("echo 1 >/mnt/vast/queued; soakfs absorb off; soakfs reload; echo 2 >/mnt/vast/through")
    assert sorted(read_tree(node.backing)) == ["queued", "through"]
    assert "absorbing: off" in node.sh("soakfs status").stdout
    assert "only root" in node.sh("soakfs absorb on /mnt/vast", code=1, user=ANA).stderr
    node.sh("soakfs absorb on /mnt/vast; echo 3 >/mnt/vast/held")
    assert "held" not in read_tree(node.backing)
    node.sh("soakfs absorb off; soakfs unmount --all; soakfs mount /mnt/vast")
    assert node.status()["absorbing"] is True


@pytest.mark.parametrize("options", [[], ["--slower-than", "40ms"], ["--user", str(ANA.uid)]])
def test_trace_shows_calls_with_their_times(rig, options):
    mnt = rig.mount("through")
    rig.share.set_latency(50)
    with subprocess.Popen([soakfs_binary(), "trace", mnt, *options], stdout=subprocess.PIPE, text=True) as trace:
        try:
            assert trace.stdout.readline().split()[-1] == "PATH"
            (mnt / "a\nb").mkdir()
            assert not (mnt / ".soakfs-lease").exists()
            with pytest.raises(PermissionError):
                run_as(ANA, (mnt / "last").mkdir)
            lines = []
            while not lines or lines[-1][5:] != ["mkdir", "EACCES", f"{mnt}/last"]:
                lines.append(trace.stdout.readline().split())
        finally:
            trace.kill()
    made = [line for line in lines if line[5:] == ["mkdir", "ok", f"{mnt}/a\\x0ab"]]
    assert [(float(line[1]) >= 50, int(line[2]) > 0) for line in made] == [(True, True)] * ("--user" not in options)
    assert any(line[-1].endswith(".soakfs-lease") for line in lines) == (not options)


def test_user_traces_only_their_own_calls(node):
    node.mount_held()
    busy = node.start("while [ ! -e /run/done ]; do test -e /mnt/vast/secret || sleep 0.01; done")
    shown = node.sh("(sleep 0.5; test -e /mnt/vast/own) & soakfs trace /mnt/vast --timeout 2s", user=ANA).stdout
    node.file("/run/done").touch()
    busy.wait()
    assert "/mnt/vast/own" in shown and "secret" not in shown
    node.sh("soakfs trace /mnt/vast --user root", user=ANA, code=1)


def test_dead_client_of_the_share_is_named_and_the_advice_works(node):
    backing = node.add_share("other")
    node.sh("soakfs mount /mnt/other -o mode=back,delay=600s,max_delay=600s; echo kept >/mnt/other/f")
    node.sh("mkdir /mnt/other/d; pkill -KILL -x simshare; sleep 1.1")
    said = node.sh("soakfs status /mnt/other/missing", code=1).stderr
    assert "own client" in said and "already mounted" in node.sh("soakfs vacate /mnt/other", code=1).stderr
    advised = re.search(r"`(.*)` twice", said)[1]
    node.sh(f"{advised}; {advised}; flock /var/lib/soakfs/mnt-other true; rmdir /mnt/other")
    node.add_share("other")
    node.sh("soakfs mount /mnt/other; soakfs flush")
    assert read_tree(backing) == {"f": b"kept\n"}


def test_df_does_not_take_the_share_for_a_local_disk(node):
    node.mount_held()
    assert "soakfs" not in node.sh("df -l --output=fstype", code=None).stdout
    assert "soakfs" in node.sh("df --output=fstype /mnt/vast").stdout


@pytest.mark.parametrize("has_helper", [True, False])
def test_plain_umount_returns_once_all_is_published(node, has_helper):
    node.mount_held()
    node.sh("for number in $(seq 30); do echo 1 >/mnt/vast/$number; done")
    node.sh("true" if has_helper else "rm /usr/sbin/umount.fuse.soakfs")
    node.rig.share.set_latency(20)
    node.sh("umount /mnt/vast")
    assert len([name for name in read_tree(node.backing) if name.isdigit()]) == 30
    wait_until(lambda: node.mounts() == ["fuse.simshare"], "the share")
