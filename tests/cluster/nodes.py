"""Several nodes, each with its own client of one share and its own soakfs."""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest

from harness.paths import soakfs_binary
from harness.share import SimShare
from harness.tools import uv
from mounted import trees
from mounted.installers import wheels
from mounted.rig import Rig, names
from mounted.system import (
    CLONE_NEWNS,
    MNT_DETACH,
    MS_PRIVATE,
    MS_REC,
    ROOT,
    become,
    bind,
    checked,
    die_with_parent,
    libc,
    mounts_below,
    wait_until,
)
from nfs import guest

# Set only in the guest.
NFS_VERSION = os.environ.get("NFS_VERSION")
# Its server and its clients are at the guest's paths.
IS_REAL = bool(NFS_VERSION or os.environ.get("MOOSEFS"))
simulated = pytest.mark.skipif(IS_REAL, reason="needs the simulated share's controls, or many clients")


def differences(root, backing):
    return trees.differences(trees.snapshot(root), trees.snapshot(backing), trees.SHAPE, (root.name, "the share"))


def leftovers(root):
    """Hidden names, conflict files and .nfs files."""
    found = []
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".soakfs"]
        found += [Path(folder, name) for name in folders + files if ".soakfs-" in name or name.startswith(".nfs")]
    return found


def results(children):
    return [child.result() for child in list(children)]


def claim_by_rename(task, claim):
    """Each process needs a target of its own: a client that remembers the task sees one file, and reports success."""
    task.rename(f"{claim}.{os.getpid()}").rename(claim)


# Ways to claim a task. All but the winner get FileExistsError or FileNotFoundError.
CLAIMS = {
    "create": lambda task, claim: claim.touch(exist_ok=False),
    "mkdir": lambda task, claim: claim.mkdir(),
    "link": os.link,
    "rename": claim_by_rename,
}


class Node(Rig):
    """`path` is this node's soakfs, and `plain` the client of the share that lies beneath it."""

    def __init__(self, cluster, number):
        folder = cluster.folder / f"node{number}"
        folder.mkdir()
        super().__init__(folder, cluster.engine, cluster.stack)
        self.backing, self.plain, self._common_path = cluster.backing, folder / "plain", cluster.path
        self.is_dead = False
        for name in "plain", "tmp":
            (folder / name).mkdir()
        (folder / "tmp").chmod(0o1777)
        if IS_REAL:
            self._bind(guest.CLIENTS[number] / self.backing.name, self.plain)
        else:
            self.share = self.stack.enter_context(SimShare(self.backing, self.plain))
        self._bind(self.plain, self.path)

    def start_share(self):
        return self.share

    def _close(self, fs):
        print(fs.log())
        fs.close()

    def start(self, function, *args, user=ROOT):
        """Calls a function in a process for which `Cluster.path` is this node's mount."""

        def enter():
            checked(libc.unshare(CLONE_NEWNS))
            checked(libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
            bind(self.path, self._common_path)
            # Copies of other tests' mounts would keep their daemons from exiting.
            for point in reversed(mounts_below(self._common_path.parents[1])):
                if "soakfs-test-" in str(point) and not point.is_relative_to(self._common_path.parent):
                    libc.umount2(os.fsencode(point), MNT_DETACH)
            tempfile.tempdir = str(self.folder / "tmp")
            become(user)
            die_with_parent()
            return function(*args)

        return self.child(enter)

    def call(self, function, *args, user=ROOT):
        return self.start(function, *args, user=user).result()

    def die(self):
        """Takes soakfs down with no chance to publish. Its cache stays, in case the node comes back."""
        self.fs.kill()
        self.is_dead = True

    def come_back(self):
        self.fs.start()
        self.is_dead = False

    @contextlib.contextmanager
    def stalled(self):
        """Stops the daemon for the length of the block."""
        pid = self.fs.status()["pid"]
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def catch_up(self, ttl):
        """Waits until this node's own client shows the share as it is, and then for `ttl` seconds."""

        def is_current():
            try:
                return not differences(self.plain, self.backing)
            except OSError:
                return False

        wait_until(is_current, "the share's client to catch up", timeout=45)
        # The kernel rounds its timeouts up to ticks.
        time.sleep(ttl + 0.03)

    def assert_current(self):
        found = differences(self.path, self.backing)
        assert not found, trees.describe(found)


class Cluster:
    """`backing` is the server's side of the share. `path` is where a node's own processes see it."""

    def __init__(self, folder, engine, stack):
        self.folder, self.engine, self.stack = folder, engine, stack
        self.path = folder / "share"
        self.backing = guest.EXPORT / folder.name if IS_REAL else folder / "backing"
        self.path.mkdir()
        self.backing.mkdir()
        if IS_REAL:
            stack.callback(shutil.rmtree, self.backing)
        self.nodes = []

    home = Rig.home

    def plain_node(self):
        """Adds a node without soakfs."""
        self.nodes.append(Node(self, len(self.nodes)))
        return self.nodes[-1]

    def mount(self, count, mode=None, options=(), latency_ms=0):
        """Adds nodes, by default with the default config. Only the simulated share has a latency."""
        nodes = [self.plain_node() for _ in range(count)]
        for node in nodes:
            node.mount(mode, dict(options))
            if node.share:
                node.share.set_latency(latency_ms)
        return nodes

    def add(self, kind, options=()):
        """Adds one node of a kind, "plain" or "soakfs"."""
        return self.plain_node() if kind == "plain" else self.mount(1, options=options)[0]

    def squash_root(self):
        if NFS_VERSION:
            self.export("rw,root_squash")
        for node in self.nodes:
            if node.share:
                node.share.set_root_squash(True)

    def export(self, options):
        guest.export(options)
        self.stack.callback(guest.export, os.environ["NFS_EXPORT_OPTIONS"])

    def settle(self):
        """Flushes every live node, and checks that nothing went wrong and that nothing is left over."""
        for node in self.nodes:
            if node.fs and not node.is_dead:
                node.fs.flush()
                status = node.fs.status()
                assert (status["errors"], status["conflicts"], status["pending_files"]) == ([], [], 0)
        assert not [path for path in leftovers(self.backing) if not path.name.startswith(".nfs")]
        wait_until(lambda: not leftovers(self.backing), "the .nfs names to go")

    def files(self):
        """The content of each file on the share, outside the state folder."""
        tops = [self.backing / name for name in names(self.backing)]
        paths = tops + [path for top in tops for path in top.rglob("*")]
        return {str(path.relative_to(self.backing)): path.read_bytes() for path in paths if path.is_file()}

    def program(self):
        """A copy of soakfs, since the build folder may be closed to other users."""
        return shutil.copy(soakfs_binary(), self.folder)

    def installers(self):
        """Copies of the wheels and of uv that every user can reach, as `Environment` takes them."""
        known = (os.environ["SOAKFS_WHEELS"], os.environ["SOAKFS_UV"]) if NFS_VERSION else (wheels(), uv())
        return shutil.copytree(known[0], self.folder / "wheels"), shutil.copy(known[1], self.folder)
