"""Watches the server's side of the share, as the fastest possible other node would."""

import os
import re
import struct

from mounted.system import checked, libc

IN_MODIFY, IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x2, 0x40, 0x80, 0x100, 0x200
_WORDS = {IN_MODIFY: "write", IN_MOVED_FROM: "go", IN_DELETE: "go", IN_MOVED_TO: "appear", IN_CREATE: "appear"}
_HIDDEN = re.compile(r"\.soakfs-[0-9a-f]{16}-\d+|\.nfs.*")


class Observer:
    """Records every change to a visible name in some folders, in order. inotify misses none, as polling would."""

    def __init__(self, rig, *folders):
        self._fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        rig.stack.callback(os.close, self._fd)
        self._folders = {
            checked(libc.inotify_add_watch(self._fd, os.fsencode(rig.backing / folder), sum(_WORDS))): folder
            for folder in folders or [""]
        }

    def events(self):
        """What happened since the last call, as ("appear" | "go" | "write", path)."""
        try:
            data = os.read(self._fd, 1 << 20)
        except BlockingIOError:
            return []
        found, offset = [], 0
        while offset < len(data):
            watch, mask, _, length = struct.unpack_from("iIII", data, offset)
            name = os.fsdecode(data[offset + 16 : offset + 16 + length].rstrip(b"\0"))
            offset += 16 + length
            if name and not _HIDDEN.fullmatch(name):
                found.append((_WORDS[mask & sum(_WORDS)], os.path.join(self._folders[watch], name)))
        return found
