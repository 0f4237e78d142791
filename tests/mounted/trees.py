"""Snapshots of whole trees, and their differences."""

import errno
import hashlib
import os
import stat
import time
from typing import NamedTuple

# What any two copies of a tree have in common.
SHAPE = ("kind", "mode", "owner", "size", "content", "first_name", "xattrs")
# What publishing and remounting leave alone on one node.
IDENTITY = ("ino", "mtime", "ctime")
STATE_FOLDER = b".soakfs"


class Entry(NamedTuple):
    """One name. Fields that no promise covers for a folder are None."""

    kind: str
    mode: str
    owner: tuple[int, int]
    size: int | None
    content: str | bytes | None
    first_name: bytes  # the lowest name of the same inode, which makes link structure comparable
    xattrs: dict[str, bytes]
    nlink: int | None
    ino: int | None
    mtime: int | None
    ctime: int | None


class Difference(NamedTuple):
    path: bytes
    text: str

    def __str__(self):
        return f"{self.path!r}: {self.text}"


def xattrs_of(path):
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(path, name, follow_symlinks=False) for name in names if name.startswith("user.")}


def _content(path, mode):
    if stat.S_ISLNK(mode):
        return os.readlink(path)
    if stat.S_ISREG(mode):
        with open(path, "rb", buffering=0) as file:
            return hashlib.sha1(file.readall()).hexdigest()
    return None


def snapshot(root, skip=lambda name: False):
    """Maps each path below `root`, as bytes relative to it, to its Entry."""
    root = os.fsencode(root) + b"/"
    tree = {}
    first_names = {}

    def visit(folder):
        for name in sorted(os.listdir(root + folder)):
            if skip(name) or folder + name == STATE_FOLDER:
                continue
            path = folder + name
            if path in tree:
                raise AssertionError(f"{root + path!r} is listed twice")
            st = os.lstat(root + path)
            is_folder = stat.S_ISDIR(st.st_mode)
            tree[path] = Entry(
                stat.filemode(st.st_mode)[0],
                oct(stat.S_IMODE(st.st_mode)),
                (st.st_uid, st.st_gid),
                None if is_folder else st.st_size,
                _content(root + path, st.st_mode),
                first_names.setdefault(st.st_ino, path),
                xattrs_of(root + path),
                *((None,) * 4 if is_folder else (st.st_nlink, st.st_ino, st.st_mtime_ns, st.st_ctime_ns)),
            )
            if is_folder:
                visit(path + b"/")

    visit(b"")
    return tree


def differences(left, right, fields, labels):
    """Lists where two snapshots differ in their names or in `fields`. `labels` names the two sides."""
    found = [Difference(path, f"only in {labels[0]}") for path in left.keys() - right.keys()]
    found += [Difference(path, f"only in {labels[1]}") for path in right.keys() - left.keys()]
    for path in left.keys() & right.keys():
        for field in fields:
            ours, theirs = getattr(left[path], field), getattr(right[path], field)
            if ours != theirs:
                found.append(Difference(path, f"{field} is {ours!r} in {labels[0]}, {theirs!r} in {labels[1]}"))
    return sorted(found)


def is_silly_name(name):
    return name.startswith(b".nfs")


def share_differences(mount_tree, backing, files_open=False):
    """Lists where the folder behind the share breaks promise 2, given a snapshot of the flushed mount.

    NFS keeps a removed file under a .nfs name until its last descriptor goes, and the kernel tells a FUSE daemon
    of that close some time after the call has returned.
    """
    labels = ("the mount", "the share")
    give_up = time.monotonic() + 5
    while True:
        try:
            if files_open:
                return differences(mount_tree, snapshot(backing, is_silly_name), (*SHAPE, "mtime"), labels)
            share_tree = snapshot(backing)
            if not any(is_silly_name(os.path.basename(path)) for path in share_tree) or time.monotonic() > give_up:
                return differences(mount_tree, share_tree, (*SHAPE, "mtime", "nlink"), labels)
        except FileNotFoundError as error:
            if not is_silly_name(os.path.basename(error.filename)):
                raise
        time.sleep(0.02)


def describe(found, limit=20):
    lines = [str(difference) for difference in found[:limit]]
    if len(found) > limit:
        lines.append(f"and {len(found) - limit} more")
    return "\n".join(lines)
