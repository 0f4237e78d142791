"""One machine of a cluster, as the experiments drive it."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import columns
from bench.plan import set_profile
from bench.wheels import WheelSet
from bench.workloads import Site
from harness.mount import Soakfs
from harness.share import SimShare

_UNMOUNT_TIMEOUT = 1800
_DROP_CACHES = Path("/proc/sys/vm/drop_caches")


@dataclass(frozen=True)
class Node:
    """It sees the plain share until `soakfs.start`."""

    scratch: Path
    share: SimShare
    soakfs: Soakfs

    @property
    def root(self) -> Path:
        return self.share.mountpoint

    def site(self, wheel_set: WheelSet) -> Site:
        return Site(self.root, self.scratch / "local", wheel_set)

    def set_profile(self, name: str | None) -> None:
        set_profile(self.share, name)

    def unmount(self) -> None:
        self.soakfs.run("unmount", self.root, timeout=_UNMOUNT_TIMEOUT)
        self.soakfs.kill()


@contextlib.contextmanager
def new_node(
    scratch: Path, backing: Path, settings: dict[str, str], binary: Path | None = None, rules: str = ""
) -> Iterator[Node]:
    """With an empty cache, and a new mount of the share that has nothing in the page cache and no latency yet."""
    (scratch / "local").mkdir(parents=True, exist_ok=True)
    with SimShare(backing, scratch / "share") as share:
        with columns.unmounted_soakfs(share.mountpoint, scratch, settings, binary, rules) as soakfs:
            yield Node(scratch, share, soakfs)


def drop_caches() -> None:
    """Pages, names and inodes, of every filesystem on this machine."""
    os.sync()
    _DROP_CACHES.write_text("3")


def drop_names() -> None:
    """Makes the kernel ask each filesystem again for the names and inodes that it had cached."""
    _DROP_CACHES.write_text("2")
