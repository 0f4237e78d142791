"""Runs in the guest: Debian's automounter, nested exports, and a share that is mounted without locks."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from deploy.examples import example
from harness import mounts
from harness.paths import soakfs_binary
from mounted.rig import read_tree, run
from mounted.system import wait_until
from nfs.guest import EXPORT, MOUNT

TIMEOUT = 2
HELD = "-omode=back,delay=600s,max_delay=600s"
COVERED = ["nfs", "fuse.soakfs"]
HOME, DATA = Path("/run/home"), Path("/run/data")


def soakfs(*words):
    return run(soakfs_binary(), *words, timeout=120)


def await_types(path, types):
    wait_until(lambda: mounts.types_at(path) == types, f"{path} to be {types}", timeout=40)


@pytest.fixture
def cover(tmp_path):
    """Mounts with a cache of the test's own, and leaves nothing mounted."""

    def start(*words):
        with (tmp_path / "log").open("a") as log:
            subprocess.run([soakfs_binary(), "mount", *words, f"-odir={tmp_path}/cache"], stderr=log, check=True)

    yield start
    print((tmp_path / "log").read_text())
    soakfs("unmount", "--all")


@pytest.fixture
def homes(tmp_path):
    """The server's side of the folders that the automounter has under HOME, and of one at DATA."""
    served = EXPORT / tmp_path.name
    for name in "ana", "ben", "data":
        (served / name).mkdir(parents=True)
    options, usual = "-fstype=nfs,vers=3,port=2049,nosharecache", f"nobind --timeout={TIMEOUT}"
    (tmp_path / "homes").write_text(f"* {options} 127.0.0.1:{served}/&\n")
    (tmp_path / "direct").write_text(f"{DATA} {options} 127.0.0.1:{served}/data\n")
    (tmp_path / "master").write_text(f"{HOME} {tmp_path}/homes {usual}\n/- {tmp_path}/direct {usual}\n")
    run("modprobe", "-d", "/run/kernel", "autofs4")
    command = ["automount", "--foreground", "--dont-check-daemon", tmp_path / "master"]
    # It makes a trial mount in /tmp, which is the host's and read-only.
    run("mount", "-t", "tmpfs", "tmpfs", "/tmp")
    with subprocess.Popen(command, start_new_session=True) as automounter:
        try:
            for path in HOME, DATA:
                await_types(path, ["autofs"])
            mounts.detach_top(Path("/tmp"))
            yield served
        finally:
            automounter.terminate()


@contextlib.contextmanager
def in_use(path, types=COVERED):
    """Keeps the share from expiring until it is covered."""
    fd = os.open(path, os.O_RDONLY)
    try:
        await_types(path, types)
        yield
    finally:
        os.close(fd)


def test_homes_are_covered_as_they_appear_and_expire_once_published(homes, cover):
    with in_use(HOME / "ana", ["nfs"]):
        cover(HOME, HELD)
        assert mounts.types_at(HOME / "ana") == COVERED
        with in_use(HOME / "ben"):
            (HOME / "ben/f").write_text("queued")
            assert [found["mount"] for found in json.loads(soakfs("status", HOME, "--json"))] == [
                f"{HOME}/ana",
                f"{HOME}/ben",
            ]
    await_types(HOME / "ana", [])
    time.sleep(2 * TIMEOUT)
    assert (mounts.types_at(HOME / "ben"), read_tree(homes)) == (COVERED, {})
    soakfs("flush", HOME)
    await_types(HOME / "ben", [])
    with in_use(HOME / "ben"):
        assert (HOME / "ben/f").read_text() == "queued"
        (HOME / "ben/g").write_text("last")
    soakfs("unmount", HOME)
    assert read_tree(homes) == {"ben/f": b"queued", "ben/g": b"last"}
    with in_use(HOME / "ana", ["nfs"]):
        time.sleep(1)
        assert mounts.types_at(HOME / "ana") == ["nfs"]


@pytest.mark.parametrize(("path", "beneath"), [(HOME / "ana", []), (DATA, ["autofs"])], ids=["indirect", "direct"])
def test_one_automounted_folder_is_covered_again_when_it_comes_back(homes, cover, path, beneath):
    cover(path)
    assert mounts.types_at(path) == beneath + COVERED
    await_types(path, beneath)
    with in_use(path, beneath + COVERED):
        (path / "f").write_text("1")
    assert list(read_tree(homes).values()) == [b"1"]


def test_signal_ends_the_watching_and_publishes(homes, tmp_path):
    command = [soakfs_binary(), "mount", HOME, "--foreground", HELD, f"-odir={tmp_path}/cache"]
    with subprocess.Popen(command) as watcher:
        with in_use(HOME / "ana"):
            (HOME / "ana/f").write_text("queued")
        watcher.send_signal(signal.SIGTERM)
    assert (watcher.returncode, read_tree(homes)) == (0, {"ana/f": b"queued"})


def test_manual_example_of_automounted_homes(homes, tmp_path):
    text = example("fleets.md", "Automounted homes").replace("/home", str(HOME))
    text = text.replace("soakfs mount", f"soakfs mount -odir={tmp_path}/cache")
    run("sh", "-ec", text, env={"PATH": f"{soakfs_binary().parent}:/usr/bin"}, timeout=120)


@pytest.mark.parametrize("is_crossed_first", [True, False])
def test_nested_export_is_served_whenever_it_is_first_crossed(cover, tmp_path, is_crossed_first):
    nested = EXPORT / tmp_path.name
    nested.mkdir()
    run("mount", "-t", "tmpfs", "tmpfs", nested)
    run("exportfs", "-o", f"rw,no_root_squash,insecure,nohide,fsid={1 + is_crossed_first}", f"*:{nested}")
    (nested / "old").touch()
    if is_crossed_first:
        assert os.listdir(MOUNT / nested.name) == ["old"] and mounts.types_at(MOUNT / nested.name)
    cover(MOUNT)
    (MOUNT / nested.name / "new").touch()
    assert (MOUNT / nested.name).stat().st_dev == MOUNT.stat().st_dev
    assert sorted(os.listdir(nested)) == ["new", "old"]


def test_doctor_notices_locks_that_stay_on_the_node(tmp_path):
    (tmp_path / "share").mkdir()
    run("mount", "-t", "nfs", "-o", "vers=3,nolock,nosharecache", f"127.0.0.1:{EXPORT}", tmp_path / "share")
    assert "only on this node" in soakfs("doctor", tmp_path / "share", f"-odir={tmp_path}/cache")
