"""Stores a small cache, shipped batch and pack with this build. From tests/: python3 -m stored.store NAME.tar.xz"""

import contextlib
import os
import sys
import tarfile
import time
from pathlib import Path

from harness.mount import Soakfs
from mounted.rig import HELD, run, write_tree
from mounted.system import scratch_folder

SHIPPED = {f"tree/d{index % 3}/f{index}": b"%d " % index * index for index in range(20)}
SHIPPED["tree/big"] = b"big" * 500_000
QUEUED = {"queued": b"only in the journal"}


@contextlib.contextmanager
def new_share(path):
    """Every tmpfs looks like the same share to a cache."""
    path.mkdir()
    run("mount", "-t", "tmpfs", "tmpfs", path)
    try:
        yield path
    finally:
        run("umount", "--lazy", path)


def main(archive):
    with scratch_folder() as folder, new_share(folder / "share") as share:
        with Soakfs(share, folder / "cache", options=HELD | {"mode": "back", "flush.iops": "10"}) as fs:
            write_tree(share, SHIPPED)
            os.symlink("d0/f3", share / "tree/symlink")
            fs.run("pack", share / "tree", "--to", folder / "pack")
            fs.run("flush", share, "--durable")
            write_tree(share, QUEUED)
            # The daemon hears of a close only after it has returned. On another boot, an open file is set aside.
            time.sleep(1)
            fs.kill()
        with tarfile.open(Path(__file__).parent / archive, "w:xz") as out:
            for path in folder / "cache", folder / "pack", share / ".soakfs":
                out.add(path, path.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
