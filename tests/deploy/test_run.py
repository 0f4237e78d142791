"""`soakfs run`, mostly as a user who is not root."""

import errno
import os

import pytest

from deploy import project
from mounted.rig import names, read_tree
from mounted.system import ANA, BEN, ROOT, TEAM, wait_until

HELD = "-o mode=back,delay=600s,max_delay=600s"


@pytest.fixture
def home(node):
    node.rig.home("ana", ANA)
    return node.backing / "ana"


def test_user_installs_under_a_mount_that_nobody_else_sees(node, home):
    project.provide(node, home)
    script = "cd /mnt/vast/ana; soakfs run /mnt/vast -- sh -c 'uv sync && soakfs status . && id -u'"
    output = node.sh(script, user=ANA, HOME="/mnt/vast/ana", **project.UV_ENVIRONMENT).stdout
    assert int(output.partition("changes:")[2].split()[0]) > 300 and output.endswith(f"\n{ANA.uid}\n")
    assert node.mounts() == ["fuse.simshare"]
    assert node.sh("pgrep -c soakfs", code=1).stdout == "0\n"
    assert project.IMPORTED in node.sh(f"/mnt/vast/ana/.venv/bin/python -c '{project.IMPORT}'", user=ANA).stdout
    assert (home / ".venv/pyvenv.cfg").stat().st_uid == ANA.uid


@pytest.mark.parametrize("user", [ANA, ROOT], ids=["user", "root"])
def test_exit_status_is_the_commands(node, home, user):
    run = f"cd /mnt/vast/ana; soakfs run . {HELD}"
    node.sh(f"{run} -- sh -c 'echo 1 >a; exit 7'", code=7, user=user)
    node.sh(f"{run} sh -c 'echo 2 >b; kill -KILL $$'", code=137, user=user)
    assert "absent" in node.sh(f"{run} -- absent", code=127, user=user).stderr
    node.sh(f"{run} -- ./a", code=126, user=user)
    node.sh(f"{run} --", code=2, user=user)
    assert (home / "a").read_text() + (home / "b").read_text() == "1\n2\n"


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_work_is_published_when_run_is_signalled(node, home, signal):
    script = "echo 1 >/mnt/vast/ana/f; echo $PPID >/var/tmp/pid; exec sleep 600"
    run = node.start(f"soakfs run /mnt/vast {HELD} -- sh -c '{script}'; exit $?", user=ANA)
    wait_until(lambda: node.file("/var/tmp/pid").exists() and node.file("/var/tmp/pid").read_text(), "the command")
    node.sh(f"soakfs run /mnt/vast -- touch /mnt/vast/ana/meanwhile; kill -{signal} $(cat /var/tmp/pid)", user=ANA)
    assert run.wait() == {"TERM": 143, "KILL": 137}[signal]
    wait_until(lambda: names(home) == ["f", "meanwhile"], "both runs' files")


def test_refused_work_fails_the_run_and_is_kept(node, home):
    node.rig.share.fail("create", errno.EDQUOT)
    result = node.sh(f"soakfs run /mnt/vast {HELD} -- sh -c 'echo 1 >/mnt/vast/ana/f'", code=1, user=ANA)
    assert "quota" in result.stderr
    node.rig.share.clear_faults()
    node.sh(result.stderr.rpartition("on this node: ")[2], user=ANA)
    assert read_tree(home) == {"f": b"1\n"}


def test_mounts_beneath_the_share_stay_in_sight(node, home):
    node.sh("mkdir /mnt/vast/inner; mount -t tmpfs tmpfs /mnt/vast/inner; echo 1 >/mnt/vast/inner/f")
    node.sh("soakfs run /mnt/vast -- cp /mnt/vast/inner/f /mnt/vast/ana", user=ANA)
    assert read_tree(home) == {"f": b"1\n"}


def test_team_folder_can_be_written(node):
    node.rig.home("team", BEN._replace(gid=TEAM), 0o2770)
    node.rig.home("private", BEN, 0o755)
    node.sh(f"cd /mnt/vast; soakfs run . {HELD} -- sh -c 'mkdir team/d; echo 1 >team/d/f; ! touch private/f'", user=ANA)
    assert (os.stat(node.backing / "team/d/f")[4:6], names(node.backing / "private")) == ((ANA.uid, TEAM), [])


def test_mount_that_is_there_is_used(node, home):
    node.mount_held()
    node.sh("soakfs run /mnt/vast/ana -- touch /mnt/vast/ana/f", user=ANA)
    assert (names(home), node.status()["absorbed"]) == (["f"], 1)


def test_without_fuse_the_tools_go_to_local_disk(node, home):
    project.provide(node, home)
    (home / "src").mkdir()
    node.sh("rm /dev/fuse")
    show = "soakfs run /mnt/vast -- sh -c 'uv sync -q; mktemp; printenv PIP_CACHE_DIR UV_PROJECT_ENVIRONMENT; exit 5'"
    first, second = (
        node.sh(f"cd /mnt/vast/ana/{below}; {show}", code=5, user=ANA, HOME="/mnt/vast/ana", **project.UV_ENVIRONMENT)
        for below in ("", "src")
    )
    temporary, pip, venv = first.stdout.split()
    assert "/dev/fuse" in first.stderr and venv in first.stderr and second.stdout.endswith(venv + "\n")
    assert all(place.startswith(f"/var/tmp/soakfs-{ANA.uid}/") for place in (temporary, pip, venv))
    assert project.IMPORTED in node.sh(f"{venv}/bin/python -c '{project.IMPORT}'", user=ANA).stdout
    assert names(home) == ["pyproject.toml", "src", "uv.lock"]


def test_without_fuse_a_folder_that_is_named_is_used(node):
    said = node.sh("rm /dev/fuse; soakfs run /mnt/vast -o cache.dir=/var/tmp/named -- printenv UV_CACHE_DIR").stdout
    assert said == "/var/tmp/named/uv\n"
