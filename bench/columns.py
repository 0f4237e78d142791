"""The filesystems that are compared. Each run gets a new, empty one."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.process import BenchError, Command
from harness import mounts
from harness.mount import Soakfs
from harness.paths import build_dir
from harness.share import SimShare

LOCAL = "local"
PLAIN = "plain"
SOAKFS = "soakfs"
BACK = "soakfs-back"  # with mode = back
BASELINE = "baseline"  # soakfs as an earlier revision builds it
FLOOR = "floor"  # a FUSE filesystem in memory
RCLONE = "rclone"
OVERLAY = "fuse-overlayfs"
RSYNC = "rsync"
TAR = "tar"
ARCHIVE = "tar-archive"
PEERS = (RCLONE, OVERLAY, RSYNC, TAR, ARCHIVE)
THIS_BUILD = (SOAKFS, BACK)
ON_A_SHARE = (PLAIN, *THIS_BUILD, BASELINE, *PEERS)

_MOUNT_TIMEOUT = 30
_LOG_SHOWN = 2000


@dataclass(frozen=True)
class Filesystem:
    root: Path
    share: SimShare | None = None
    soakfs: Soakfs | None = None
    publish: Callable[[float], object] | None = None  # returns once the share has everything, within a time limit
    plain_files: bool = True  # whether the result ever is plain files on the share

    @property
    def published_root(self) -> Path:
        """Where the result can be seen without going through what is measured, if there is such a place."""
        return self.share.backing if self.share and self.plain_files else self.root


# Sets a filesystem up, given an empty scratch folder on local disk.
Column = Callable[[Path], AbstractContextManager[Filesystem]]


@contextmanager
def local_disk(scratch: Path) -> Iterator[Filesystem]:
    (scratch / "disk").mkdir()
    yield Filesystem(scratch / "disk")


@contextmanager
def plain_share(scratch: Path) -> Iterator[Filesystem]:
    with SimShare(scratch / "backing", scratch / "share") as share:
        yield Filesystem(share.mountpoint, share)


@contextmanager
def soakfs_over_share(scratch: Path, options: dict[str, str], binary: Path | None = None) -> Iterator[Filesystem]:
    with plain_share(scratch) as plain, unmounted_soakfs(plain.root, scratch, options, binary) as soakfs:
        soakfs.start()
        yield Filesystem(plain.root, plain.share, soakfs, lambda limit: soakfs.flush(timeout=limit))


@contextmanager
def unmounted_soakfs(
    path: Path, scratch: Path, options: dict[str, str], binary: Path | None, rules: str = ""
) -> Iterator[Soakfs]:
    """Ends by killing the daemon, since a clean exit would publish and pack what is about to be removed."""
    with contextlib.closing(Soakfs(path, scratch / "cache", rules, options=options, binary=binary)) as soakfs:
        try:
            yield soakfs
        finally:
            if log := soakfs.log():
                print(log[-_LOG_SHOWN:].rstrip(), flush=True)
            soakfs.kill()


@contextmanager
def mounted_folder(scratch: Path, folder: Path) -> Iterator[Filesystem]:
    root = Path(tempfile.mkdtemp(prefix="bench-", dir=folder.resolve()))
    try:
        yield Filesystem(root)
    finally:
        shutil.rmtree(root)


@contextmanager
def fuse_program(scratch: Path, template: str) -> Iterator[Filesystem]:
    """Runs a program that stays in the foreground and mounts on the folder that `{}` stands for."""
    with fuse_mount(scratch, shlex.split(template)) as root:
        yield Filesystem(root)


@contextmanager
def floor(scratch: Path) -> Iterator[Filesystem]:
    with fuse_mount(scratch, [build_dir() / "bench/floor", "{}"]) as root:
        yield Filesystem(root)


@contextmanager
def fuse_mount(scratch: Path, words: Command) -> Iterator[Path]:
    root = mounts.canonical(scratch / "mount")
    root.mkdir()
    command = [str(word).replace("{}", str(root)) for word in words]
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        deadline = time.monotonic() + _MOUNT_TIMEOUT
        while not mounts.types_at(root):
            if program.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{shlex.join(command)} did not mount {root} and stay in the foreground")
            time.sleep(0.01)
        yield root
    finally:
        # A plain unmount lets the program leave quietly. Force is for when that fails.
        subprocess.run(["umount", "--no-canonicalize", "--internal-only", root], stderr=subprocess.DEVNULL, check=False)
        for filesystem_type in mounts.types_at(root):
            mounts.detach(root, filesystem_type)
        with contextlib.suppress(subprocess.TimeoutExpired):
            program.wait(1)
        if program.returncode is None:
            os.killpg(program.pid, signal.SIGKILL)
            program.wait()
