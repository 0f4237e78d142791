"""A folder includes only those of lower layers, and no other folder's internal headers."""

import re

from harness.paths import REPOSITORY

# From the bottom. Folders on one line know nothing of each other.
LAYERS = [
    ["cache/util"],
    ["cache/config", "cache/db"],
    ["cache/share"],
    ["cache/batch", "cache/lease"],
    ["cache/publish", "cache/pack"],
    ["cache/inode"],
    ["cache/remote"],
    ["cache/queue"],
    ["cache/prefetch"],
    ["cache/vfs"],
    ["cache/admin"],
    ["fs"],
    ["tools"],
]
RANKS = {folder: rank for rank, folders in enumerate(LAYERS) for folder in folders}

# What still breaks the rule. Take a line out when it is mended, and add none.
EXCEPTIONS = {
    ("cache/admin/cache.c", "cache/vfs/tree/internal.h"),
    ("cache/admin/check.c", "cache/queue/internal.h"),
    ("cache/admin/trim.c", "cache/vfs/tree/internal.h"),
    ("cache/inode/anchor.c", "cache/remote/gate.h"),
    ("cache/inode/state.c", "cache/prefetch/ahead.h"),
    ("cache/inode/state.c", "cache/queue/queue.h"),
    ("cache/prefetch/nearby.c", "cache/vfs/file/handle.h"),
    ("cache/queue/hooks.c", "cache/vfs/file/handle.h"),
    ("cache/queue/hooks.c", "cache/vfs/file/lock.h"),
    ("cache/queue/lane.c", "cache/prefetch/ahead.h"),
    ("cache/queue/lane.c", "cache/vfs/file/lock.h"),
    ("cache/queue/report.c", "cache/vfs/file/lock.h"),
    ("cache/remote/inodes.c", "cache/prefetch/ahead.h"),
    ("cache/remote/inodes.c", "cache/queue/queue.h"),
    ("cache/remote/inodes.c", "cache/vfs/file/handle.h"),
    ("cache/remote/listings.c", "cache/prefetch/ahead.h"),
    ("cache/remote/observe.c", "cache/queue/queue.h"),
    ("cache/remote/reach.c", "cache/queue/queue.h"),
    ("cache/remote/rights.c", "cache/queue/queue.h"),
    ("cache/remote/watch.c", "cache/queue/lease.h"),
}


def folder_of(path):
    (folder,) = (folder for folder in RANKS if path.startswith(folder + "/"))
    return folder


def includes():
    for top in "cache", "fs", "tools":
        for path in (REPOSITORY / top).rglob("*.[ch]"):
            for header in re.findall(r'^#include "(.+/.+)"', path.read_text(), re.MULTILINE):
                yield str(path.relative_to(REPOSITORY)), header


def breaks_rule(source, header):
    ours, theirs = folder_of(source), folder_of(header)
    return ours != theirs and (RANKS[theirs] >= RANKS[ours] or header.endswith("internal.h"))


def test_includes_point_down():
    assert {pair for pair in includes() if breaks_rule(*pair)} == EXCEPTIONS
