"""Other ways to keep small files off a share, as columns."""

import http.client
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from bench import checks, columns, conda, process
from bench.columns import Column, Filesystem, fuse_mount, plain_share
from bench.process import TimeLimit

_RCLONE_OPTIONS = [
    "--vfs-cache-mode=full",
    "--links",  # symlinks are refused without it
    "--file-perms=0777",  # it keeps no modes, so otherwise nothing could be run
    "--vfs-write-back=1s",  # as soakfs's delay; the default is 5 s
    "--transfers=32",  # the manual's lever for many small files; the default is 4
    "--inplace",  # spares each upload a rename
    "--log-level=ERROR",
]
_POLL_SECONDS = 0.2

# The workarounds copy the project alone, and leave the installers' caches on local disk.
_COPY = {
    columns.RSYNC: 'rsync --archive --hard-links --whole-file --inplace --delete --relative home/project "$1"',
    columns.TAR: 'tar --create home/project | tar --extract --skip-old-files --no-same-owner --directory "$1"',
    columns.ARCHIVE: 'tar --create --blocking-factor=2048 --file "$1/project.tar" home/project',
}


def _rclone_uploads(control: Path) -> int:
    """Those that are queued or under way."""
    with closing(http.client.HTTPConnection("rclone")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(control))
        connection.request("POST", "/vfs/stats")
        cache = json.load(connection.getresponse())["diskCache"]
    return int(cache["uploadsQueued"] + cache["uploadsInProgress"])


@contextmanager
def rclone(scratch: Path) -> Iterator[Filesystem]:
    control = scratch / "rc"

    def publish(limit: float) -> None:
        deadline = time.monotonic() + limit
        while uploads := _rclone_uploads(control):
            if time.monotonic() > deadline:
                raise TimeLimit(f"rclone still had {uploads} files to upload")
            time.sleep(_POLL_SECONDS)

    program = conda.RCLONE.packages() / "env/bin/rclone"
    own = [f"--cache-dir={scratch}/cache", f"--log-file={scratch}/log", f"--config={os.devnull}"]
    own += ["--rc", "--rc-no-auth", f"--rc-addr=unix://{control}"]
    with plain_share(scratch) as plain:
        with fuse_mount(scratch, [program, "mount", plain.root, "{}", *_RCLONE_OPTIONS, *own]) as root:
            yield Filesystem(root, plain.share, publish=publish)


@contextmanager
def overlay(scratch: Path) -> Iterator[Filesystem]:
    """The share is the lower layer, and changes stay on local disk. The manual advises static_nlink for NFS."""
    program = process.program("fuse-overlayfs", "Debian's fuse-overlayfs")
    for name in ("upper", "work"):
        (scratch / name).mkdir()
    with plain_share(scratch) as plain:
        options = f"lowerdir={plain.root},upperdir={scratch}/upper,workdir={scratch}/work,static_nlink,noacl"
        with fuse_mount(scratch, [program, "-f", "-o", options, "{}"]) as root:
            yield Filesystem(root, plain.share, plain_files=False)


@contextmanager
def local_then_copy(scratch: Path, script: str, plain_files: bool) -> Iterator[Filesystem]:
    tool = script.split()[0]
    process.program(tool, f"Debian's {tool}")
    environment = process.clean_environment(scratch)
    with columns.local_disk(scratch) as local, plain_share(scratch) as plain:
        command = ["bash", "-o", "pipefail", "-c", script, "bash", str(plain.root)]
        publish = partial(process.run, command, local.root, environment)
        yield Filesystem(local.root, plain.share, publish=publish, plain_files=plain_files)
        if not plain_files:
            listing = ["tar", "--list", "--file", str(plain.published_root / "project.tar")]
            stored = process.run(listing, scratch, environment, 600).output.splitlines()
            if len(stored) != len(checks.names_under(local.root / "home/project")) + 1:
                raise process.BenchError("the archive does not hold the whole project")


COLUMNS: dict[str, Column] = {
    columns.RCLONE: rclone,
    columns.OVERLAY: overlay,
    **{
        name: partial(local_then_copy, script=text, plain_files=name != columns.ARCHIVE) for name, text in _COPY.items()
    },
}
