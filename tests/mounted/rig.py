"""One test's share and mount."""

import contextlib
import os
import subprocess
import threading

import pytest

from harness.mount import Soakfs
from harness.paths import soakfs_binary
from harness.share import SimShare
from mounted import trees
from mounted.system import MNT_DETACH, ROOT, Child, bind, libc, wait_until

ENGINES = os.environ.get("SOAKFS_ENGINES", "io_uring threads").split()

# Nothing is published until something asks for it.
HELD = {"flush.delay": "600s", "flush.max_delay": "600s"}
EAGER = {"flush.delay": "20ms", "flush.max_delay": "100ms"}
LONG_TTL = {"cache.ttl": "600s", "cache.package_ttl": "600s"}
CHANGES = ("create", "mkdir", "symlink", "link", "unlink", "rmdir", "rename", "setattr", "write")


def cannot_run(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"cannot run: {reason}", pytrace=False)
    pytest.skip(reason)


def names(folder):
    return sorted(set(os.listdir(folder)) - {".soakfs"})


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def read_tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def sample_tree(folders, files_each):
    return {
        f"d{folder}/f{file}": f"{folder}/{file} ".encode() * (1 + file * 97 % 1500)
        for folder in range(folders)
        for file in range(files_each)
    }


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR | os.O_CREAT, mode=0o666):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def fails_with(*codes):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in codes


def run(*command, user=ROOT, **kwargs):
    """Runs a program that must succeed, in a process group of its own, and returns its output."""
    result = subprocess.run(
        command,
        user=user.uid,
        group=user.gid,
        extra_groups=user.groups,
        process_group=0,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        **kwargs,
    )
    assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout


class Rig:
    """`path` is where the share, and soakfs over it, are mounted. `backing` is the server's side of the share.

    What is put in `backing` before `mount` is the share's earlier content, and afterwards another node's work.
    """

    def __init__(self, folder, engine, stack):
        self.folder = folder
        self.engine = engine
        self.path, self.backing, self.cache = folder / "mount", folder / "backing", folder / "cache"
        self.path.mkdir()
        self.backing.mkdir()
        self.share = None
        self.is_local = False
        self.fs = None
        self.stack = stack

    def start_share(self):
        if not self.share and not self.is_local:
            self.share = self.stack.enter_context(SimShare(self.backing, self.path))
        return self.share

    def use_local_share(self):
        """Makes the share a filesystem of the kernel's own, with no controls. Writes pass through only to those."""
        self.is_local = True
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", self.backing)
        self.stack.callback(libc.umount2, os.fsencode(self.backing), MNT_DETACH)
        self._bind(self.backing, self.path)

    def _bind(self, source, target):
        bind(source, target)
        self.stack.callback(libc.umount2, os.fsencode(target), MNT_DETACH)

    def mount(self, mode="back", options=HELD, rules=""):
        """Mounts soakfs, the first time with the share beneath it. A `mode` of None leaves the default."""
        self.start_share()
        config = (f"[path /]\nmode = {mode}\n" if mode else "") + rules
        self.fs = Soakfs(self.path, self.cache, config, {"flush.engine": self.engine, **options})
        self.stack.callback(self._close, self.fs)
        self.fs.start()
        return self.path

    def _close(self, fs):
        # Past the deadline, the share is gone.
        with contextlib.suppress(OSError, RuntimeError):
            if self.share:
                self.share.resume()
                self.share.clear_faults()
                self.share.set_latency(0)
                self.share.set_iops(0)
        print(fs.log())
        fs.close()

    def remount(self):
        self.fs.unmount()
        self.fs.start()

    def crash(self):
        self.fs.kill()
        self.fs.start()

    def home(self, name, user, mode=0o755):
        """Gives `user` a folder on the share, and returns its path in the mount."""
        (self.backing / name).mkdir()
        os.chown(self.backing / name, user.uid, user.gid)
        os.chmod(self.backing / name, mode)
        return self.path / name

    def other_node(self):
        """Another client of the same share, without soakfs."""
        path = self.folder / "other-node"
        path.mkdir()
        self.stack.enter_context(SimShare(self.backing, path))
        return path

    def on_share(self, path):
        return os.path.lexists(self.backing / path.relative_to(self.path))

    def child(self, function, *args, user=ROOT):
        child = Child(function, *args, user=user)
        self.stack.callback(child.kill)
        return child

    def try_flush(self, *args, path=None):
        return self.fs.run("flush", str(path or self.path), *args, check=False)

    def start_flush(self, *args):
        process = subprocess.Popen([soakfs_binary(), "flush", self.path, *args])
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def changes(self):
        """How many round trips have changed the share."""
        counts = self.share.counts()
        return sum(counts.get(kind, 0) for kind in CHANGES)

    def start_publishing(self, latency_ms):
        """Slows the share, starts a flush, and returns its process once the share has begun to change."""
        self.share.set_latency(latency_ms)
        before = self.changes()
        flush = self.start_flush()
        wait_until(lambda: self.changes() > before or flush.poll() is not None, "publishing to start")
        return flush

    def assert_plain(self, files_open=False):
        found = trees.share_differences(trees.snapshot(self.path), self.backing, files_open)
        assert not found, trees.describe(found)

    def settle(self, files_open=False):
        """Flushes, and checks that the share then holds what the mount shows and that nothing went wrong."""
        if self.share:
            self.share.set_latency(0)
        self.fs.flush()
        status = self.fs.status()
        assert (status["errors"], status["conflicts"]) == ([], [])
        assert files_open or (status["pending_files"], status["pending_bytes"]) == (0, 0)
        self.assert_plain(files_open)


class Stage:
    """Brings the work done so far to one point of its life: queued, publishing or published."""

    NAMES = ("queued", "publishing", "published")

    def __init__(self, rig, name):
        self.rig = rig
        self.name = name
        self._flush = None

    def reach(self):
        if self.name == "published":
            self.rig.fs.flush()
        elif self.name == "publishing":
            self._flush = self.rig.start_publishing(latency_ms=15)
            # A test that makes many calls would take too long if the share stayed slow.
            self._timer = threading.Timer(0.3, self.rig.share.set_latency, [0])
            self._timer.start()
            self.rig.stack.callback(self._timer.cancel)

    def settle(self, files_open=False):
        if self._flush:
            self._timer.cancel()
            self._timer.join()
            self.rig.share.set_latency(0)
            assert self._flush.wait() == 0
        self.rig.settle(files_open)
