"""One run of a test's steps, on the plain share or through soakfs."""

import contextlib
import errno
import inspect
import os
import pickle
import signal
import socket
import subprocess
import time
import traceback

import pytest

from cluster.nodes import NFS_VERSION
from mounted.system import (
    ANA,
    MNT_DETACH,
    ROOT,
    TEAM,
    acl,
    become,
    close_all_but,
    die_with_parent,
    libc,
    wait_until,
)
from nfs import guest

# Where the steps are made, beneath a folder of their own.
PLACES = {"auto": "work", "tree": "site-packages"}
# Longer than soakfs, the kernel and MooseFS's client together keep an answer.
STALENESS = 2.2
MOOSEFS = bool(os.environ.get("MOOSEFS"))

needs_checking_client = pytest.mark.skipif(MOOSEFS, reason="MooseFS's client checks no rights for this")
needs_nfs = pytest.mark.skipif(not NFS_VERSION, reason="needs an NFS server")
needs_nfs4 = pytest.mark.skipif(NFS_VERSION in (None, "3"), reason="needs NFSv4")


def outcome(function, *args):
    """What a call returns, or the name of its error."""
    try:
        return function(*args)
    except OSError as error:
        return errno.errorcode[error.errno]


def acl_with(mode, uid, bits, group=None):
    """A POSIX ACL that adds one user to a mode. The NFS server shows it to NFSv4 clients as one of theirs."""
    group = mode >> 3 & 7 if group is None else group
    return acl((1, mode >> 6, -1), (2, bits, uid), (4, group, -1), (16, group | bits, -1), (32, mode & 7, -1))


class Actor:
    """A process of one user that runs a generator, so that it keeps its files and its folder between steps."""

    def __init__(self, user, steps):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._pid = os.fork()
        if self._pid == 0:
            try:
                close_all_but(theirs.fileno())
                become(user)
                die_with_parent()
                while theirs.recv(1):
                    try:
                        theirs.send(pickle.dumps((outcome(next, steps, "ended"), None)))
                    except Exception:
                        theirs.send(pickle.dumps((None, traceback.format_exc())))
            finally:
                os._exit(0)
        theirs.close()

    def step(self):
        self._socket.send(b".")
        value, failure = pickle.loads(self._socket.recv(1 << 16))
        assert not failure, failure
        return value

    def stop(self):
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._socket.close()
        self._pid = None


class Side(contextlib.ExitStack):
    """`a` and `b` are one folder on two nodes, and `server` is that folder on the share itself. It is Ana's."""

    def __init__(self, cluster, kind, place):
        super().__init__()
        self.cluster, self.kind, self.seen = cluster, kind, []
        self._relative = f"{kind}/{PLACES[place]}"
        self.server = cluster.backing / self._relative
        self.a, self.b = ((node.plain if kind == "plain" else node.path) / self._relative for node in cluster.nodes)
        self.server.mkdir(parents=True)
        self.give("", ANA, 0o755)

    def ask_the_server(self):
        """MooseFS's client shows every user what one has looked up, so the judge is a client with no cache."""
        if MOOSEFS and self.kind == "plain":
            self.a = self.b = self.server

    def give(self, name, user, mode, content=None, group=None):
        """Makes a file or, with no content, a folder on the server."""
        path = self.server / name
        if content is None:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(content)
        os.chown(path, user.uid, group or user.gid)
        path.chmod(mode)
        return path

    def give_team(self, name, mode=0o2770):
        return self.give(name, ANA, mode, group=TEAM)

    def note(self, value):
        """Records an observation, under the line of the test that made it."""
        line = next(
            line
            for frame, line in traceback.walk_stack(inspect.currentframe())
            if frame.f_code.co_name.startswith("test_")
        )
        self.seen.append((f"line {line}", value))
        return value

    def actor(self, user, steps):
        actor = Actor(user, steps)
        self.callback(actor.stop)
        return actor

    def do(self, user, function, *args):
        """Makes a call as a user, in a new process, and records its outcome."""
        actor = self.actor(user, (function(*args) for _ in [None]))
        value = actor.step()
        actor.stop()
        return self.note(value)

    def step(self, actor):
        return self.note(actor.step())

    def run(self, user, *command, cwd=None):
        """Records a program's exit status and output."""

        def finish():
            result = subprocess.run(command, cwd=cwd, capture_output=True, env={"PATH": os.environ["PATH"]})
            return result.returncode, result.stdout

        return self.do(user, finish)

    def publish(self):
        if self.kind == "soakfs":
            for node in self.cluster.nodes:
                node.fs.flush()
                assert node.fs.status()["errors"] == []

    def let_expire(self):
        time.sleep(STALENESS)

    def eventually(self, wanted, user, function, *args):
        """Records an outcome that caches may delay."""
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self._forget(self.do(user, function, *args)) == wanted, "a change to show", timeout=8)
        return self.do(user, function, *args)

    def _forget(self, value):
        self.seen.pop()
        time.sleep(0.05)
        return value

    def export(self, options):
        guest.export(options)
        self.callback(guest.export, os.environ["NFS_EXPORT_OPTIONS"])

    def squash_root(self):
        if NFS_VERSION:
            self.export("rw,root_squash")
        elif MOOSEFS:
            pytest.skip("the MooseFS export cannot change")
        for node in self.cluster.nodes:
            if node.share:
                node.share.set_root_squash(True)
                self.callback(node.share.set_root_squash, False)

    def nest(self, name, size="8m"):
        """Makes a folder of the server's a filesystem of its own, and so a nested export."""
        path = self.give(name, ROOT, 0o755)
        options = f"size={size},uid={ANA.uid},gid={ANA.gid},mode=755"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)
        self.callback(libc.umount2, os.fsencode(path), MNT_DETACH)
        fsid = path.stat().st_dev
        subprocess.run(["exportfs", "-o", f"rw,insecure,no_root_squash,fsid={fsid},nohide", f"*:{path}"], check=True)
        self.callback(subprocess.run, ["exportfs", "-u", f"*:{path}"])
        return path
