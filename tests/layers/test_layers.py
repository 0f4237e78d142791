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
    found = list(includes())
    assert ("fs/ops.c", "cache/vfs/tree/tree.h") in found
    assert [pair for pair in found if breaks_rule(*pair)] == []
