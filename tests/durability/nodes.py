"""Nodes that ship batches, get lost, and recover each other's."""

import errno
import os
import shutil
import subprocess

from harness.paths import soakfs_binary
from mounted import trees
from mounted.rig import Rig
from mounted.system import wait_until

PHASES = ("queued", "shipping", "preparing", "revealing")


def add_node(rig, name):
    (rig.folder / name).mkdir()
    node = Rig(rig.folder / name, rig.engine, rig.stack)
    node.backing = rig.backing
    node.start_share()
    return node


def depot(rig, pattern="*"):
    """What the users' parts of the state folder hold."""
    return sorted(rig.backing.glob(f".soakfs/*/{pattern}"))


def hidden_names(rig):
    # Unlike a glob, a walk passes over a folder that has just gone.
    return [name for _, folders, files in os.walk(rig.backing) for name in folders + files if ".soakfs-" in name]


def phase(rig):
    """How far the share shows a batch to have come, as an index into PHASES."""
    found = depot(rig)
    marks = [path.stem.split("-")[5] for path in found if path.suffix == ".batch"]
    return 3 if "1" in marks else 2 if marks else 1 if found else 0


def ship_only(rig, refused="symlink", code=errno.EIO):
    """Ships the queue, and stalls its publishing at the first call of a kind that shipping does not make."""
    rig.share.fail(refused, code)
    rig.fs.run("flush", rig.path, "--durable")
    wait_until(lambda: rig.fs.status()["errors"], "publishing to stall")
    assert depot(rig, "*.batch")


def lose(rig):
    """Takes the node down. Its cache stays, in case it comes back."""
    rig.fs.kill()
    rig.share.clear_faults()
    rig.share.set_latency(0)


def destroy(rig):
    lose(rig)
    shutil.rmtree(rig.cache)


def recover_command(node, older_than="0"):
    return [soakfs_binary(), "recover", node.path, "--older-than", older_than]


def recover(node, older_than="0", code=0, wrap=lambda *command: command, **kwargs):
    """Returns what it printed."""
    result = subprocess.run(wrap(*recover_command(node, older_than)), capture_output=True, text=True, **kwargs)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def start_recovery(node, older_than="0"):
    process = subprocess.Popen(recover_command(node, older_than))
    node.stack.callback(process.wait)
    node.stack.callback(process.kill)
    return process


def assert_recovered(rig, tree):
    """The share holds exactly this snapshot, and no batch."""
    found = trees.share_differences(tree, rig.backing)
    assert not found, trees.describe(found)
    assert [path for path in depot(rig) if path.suffix != ".done"] == []


def come_back(rig, tree):
    """The node mounts again, and ends up agreeing with the share on this snapshot."""
    rig.fs.start()
    rig.settle()
    assert_recovered(rig, tree)


def flip(path, offset, mask=0x10):
    with open(path, "r+b") as file:
        offset %= os.path.getsize(path)
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ mask]), offset)


def seeds(variable, quick):
    """`range(quick)`, unless the environment variable gives another as FIRST:END."""
    return range(*map(int, os.environ.get(variable, f"0:{quick}").split(":")))
