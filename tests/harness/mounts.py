"""The mount table, read and changed without a call on any mount, since one may be hung or dead."""

import ctypes
import os
import re
from pathlib import Path

_MNT_FORCE = 1
_MNT_DETACH = 2
_libc = ctypes.CDLL(None, use_errno=True)


def canonical(path: Path) -> Path:
    """The path as the mount table spells it. Its last part is not looked at, so it must not be a symlink."""
    path = path.absolute()
    return path.parent.resolve() / path.name


def types_at(path: Path) -> list[str]:
    """The types of the filesystems mounted at a canonical path, lowest first."""
    types = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        mountpoint = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), fields[4])
        if mountpoint == os.fsencode(path):
            types.append(fields[fields.index(b"-") + 1].decode())
    return types


def detach_top(path: Path) -> None:
    """Unmounts the top filesystem at path. Calls that wait on a FUSE daemon there fail at once."""
    if _libc.umount2(os.fsencode(path), _MNT_FORCE | _MNT_DETACH) != 0:
        error = ctypes.get_errno()
        raise OSError(error, os.strerror(error), str(path))


def detach(path: Path, filesystem_type: str) -> None:
    """Unmounts every filesystem of that type at path, and whatever covers it."""
    while filesystem_type in (before := types_at(path)):
        try:
            detach_top(path)
        except OSError:
            # A daemon that is exiting may have unmounted first.
            if types_at(path) == before:
                raise
