"""A cache disk that loses power. Until it is synced, any sector of a write and any change of a name may be lost."""

import contextlib
import os
import shutil
import struct
from pathlib import Path
from unittest import mock

from harness.paths import build_dir

SECTOR = 512
JOURNAL_MARK = 16  # its offset
EVENT = struct.Struct("IIQQ")


class File:
    def __init__(self, content=b""):
        self.content = bytearray(content)
        self.unsynced = []

    def put(self, offset, data):
        self.content.extend(bytes(max(offset + len(data) - len(self.content), 0)))
        self.content[offset : offset + len(data)] = data

    def sync(self):
        for write in self.unsynced:
            self.put(*write)
        self.unsynced = []

    def restore(self, path, rng):
        odds = rng.choice([0, 0.5, 0.9, 1])
        for offset, data in self.unsynced:
            if rng.random() < odds:
                self.put(offset, data)
            elif odds:
                for sector in range(offset // SECTOR * SECTOR, offset + len(data), SECTOR):
                    start = max(sector, offset)
                    if rng.random() < 0.5:
                        self.put(start, data[start - offset : sector + SECTOR - offset])
        path.write_bytes(self.content)


class Folder:
    def __init__(self, path=None):
        entries = path.iterdir() if path else []
        self.entries = {entry.name: Folder(entry) if entry.is_dir() else File(entry.read_bytes()) for entry in entries}
        self.synced = dict(self.entries)

    def sync(self):
        self.synced = dict(self.entries)

    def restore(self, path, rng):
        path.mkdir(0o700)
        for name in sorted(self.entries | self.synced):
            if entry := rng.choice([self.entries, self.synced]).get(name):
                entry.restore(path / name, rng)


class Disk:
    """Holds the folder `path`, which `recorder.c` watches."""

    def __init__(self, path):
        self.path = path
        self._log, self._boot = path.with_name("disk-log"), path.with_name("boot-id")
        path.mkdir(0o700)
        self._power_on()

    def _power_on(self):
        self._root = Folder(self.path)
        self._log.write_bytes(b"")
        self._boot.write_text(os.urandom(16).hex())

    @contextlib.contextmanager
    def recording(self, cut_at=0):
        """A daemon that starts in here is recorded, and dies in its sync number `cut_at`."""
        settings = {
            "LD_PRELOAD": build_dir() / "tests/durability/librecorder.so",
            "RECORDER_FOLDER": self.path,
            "RECORDER_LOG": self._log,
            "RECORDER_BOOT": self._boot,
            "RECORDER_CUT": cut_at,
        }
        with mock.patch.dict(os.environ, {name: str(value) for name, value in settings.items()}):
            yield

    def _events(self):
        log, at = self._log.read_bytes(), 0
        while at + EVENT.size <= len(log):
            kind, path_size, offset, size = EVENT.unpack_from(log, at)
            start = at + EVENT.size + path_size
            at = start + size
            if at <= len(log):
                yield chr(kind), Path(log[start - path_size : start].decode()), offset, log[start:at]

    def is_synced(self):
        """Whether every write has been synced, but for a journal's note of that and the figure for other caches."""
        last = {path: kind for kind, path, offset, _ in self._events() if (kind, offset) != ("W", JOURNAL_MARK)}
        return "W" not in (kind for path, kind in last.items() if path.name != "usage")

    def _find(self, path):
        return self._root if path == self.path else self._find(path.parent).entries.get(path.name, File())

    def cut_power(self, rng):
        """Once the daemon is dead, replaces the folder with one that the disk might really hold."""
        for kind, path, offset, data in self._events():
            if kind in "CF":
                self._find(path.parent).entries[path.name] = File() if kind == "C" else Folder()
            elif kind == "U":
                self._find(path.parent).entries.pop(path.name)
            elif kind == "W":
                self._find(path).unsynced.append((offset, data))
            elif kind == "D":
                self._find(path).put(offset, data)
            else:
                self._find(path).sync()
        shutil.rmtree(self.path)
        self._root.restore(self.path, rng)
        self._power_on()
