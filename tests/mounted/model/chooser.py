"""Chooses operations. It looks only at the reference, so a seed gives the same ones whatever the mount does."""

import itertools
import os
import stat

from mounted.model import operations as op
from mounted.system import ANA, BEN, TEAM

PLAIN_NAMES = (b"a", b"b", b"c", b"d", b"e")
ODD_NAMES = (b"\xff\xfe\x01", b"sp ace\n", b"-\\*?", "é漢".encode(), b".hidden", b"A", b"n" * 255)
RULE_NAMES = (b"site-packages", b"node_modules", b"__pycache__", b"checkpoint-1", b".locks", b"conda-meta")
NAMES = PLAIN_NAMES * 6 + ODD_NAMES + RULE_NAMES

FILE_MODES = (0o666,) * 5 + (0o644, 0o644, 0o664, 0o777, 0o755, 0o600, 0o444, 0o200, 0)
FOLDER_MODES = (0o777,) * 12 + (0o755, 0o775, 0o2777, 0o1777, 0o700, 0o555, 0o311, 0)
OPEN_FLAGS = (
    os.O_RDONLY,
    os.O_RDWR,
    os.O_RDWR,
    os.O_RDWR | os.O_CREAT,
    os.O_RDWR | os.O_CREAT | os.O_EXCL,
    os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    os.O_WRONLY | os.O_CREAT | os.O_APPEND,
)
XATTR_NAMES = ("user.a", "user.b", "user." + "x" * 40)
XATTR_OPERATIONS = ("setxattr", "getxattr", "listxattr", "removexattr")
MAX_DEPTH = 4
SLOTS = 3

# Operation: its weight, and the Chooser methods that give its arguments.
TABLE = {
    op.create: (70, "new file_mode data"),
    op.create_exclusive: (40, "new file_mode data"),
    op.append: (25, "file data"),
    op.pwrite: (25, "file offset data"),
    op.copy_range: (40, "file file offset offset length"),
    op.truncate: (20, "file offset"),
    op.read: (50, "file"),
    op.read_mapped: (10, "file"),
    op.write_mapped: (10, "file offset data"),
    op.fsync: (2, "any"),
    op.mkdir: (55, "new folder_mode"),
    op.rmdir: (25, "folder"),
    op.unlink: (55, "not_folder"),
    op.rename: (80, "any destination"),
    op.rename_noreplace: (15, "any destination"),
    op.link: (30, "not_folder new"),
    op.symlink: (15, "new target"),
    op.readlink: (8, "symlink"),
    op.mkfifo: (4, "new file_mode"),
    op.chmod: (35, "any file_mode folder_mode"),
    op.chown: (15, "any uid gid"),
    op.utimens: (25, "any time"),
    op.touch: (5, "any"),
    op.setxattr: (20, "any xattr_name xattr_value xattr_flags"),
    op.getxattr: (8, "any xattr_name"),
    op.listxattr: (8, "any"),
    op.removexattr: (8, "any xattr_name"),
    op.listdir: (30, "folder"),
    op.lstat: (50, "destination"),
    op.stat_target: (15, "any"),
    op.access: (8, "any access_mode"),
    op.unpack: (2, "new file_count xattr_value"),
    op.remove_tree: (10, "folder"),
    op.fd_open: (25, "open_flags file_mode"),
    op.fd_close: (10, ""),
    op.fd_write: (25, "data"),
    op.fd_pwrite: (15, "offset data"),
    op.fd_pread: (20, "offset length"),
    op.fd_truncate: (8, "offset"),
    op.fd_write_mapped: (5, "offset data"),
    op.fd_stat: (15, ""),
    op.fd_chmod: (4, "file_mode"),
    op.fd_utimens: (4, "time"),
    op.fd_sync: (1, ""),
}
OPERATION_NAMES = tuple(operation.__name__ for operation in TABLE)


class Chooser:
    """Chooses operations below `base`. With a `suffix`, it keeps to the names in `base` that end so."""

    def __init__(self, rng, reference, base, suffix, without):
        self.rng = rng
        self.reference = reference
        self.base = base
        self.suffix = suffix
        self.names = [name[: 255 - len(suffix)] + suffix for name in NAMES]
        self.opened_as = {}
        self.operations = [operation for operation in TABLE if operation.__name__ not in without]
        self.weights = list(itertools.accumulate(TABLE[operation][0] for operation in self.operations))
        self.sources = {
            operation: [getattr(self, "_" + word) for word in TABLE[operation][1].split()] for operation in TABLE
        }

    def choose(self):
        """Returns an operation and its arguments. Paths, and nothing else, are bytes."""
        while True:
            operation = self.rng.choices(self.operations, cum_weights=self.weights)[0]
            args = [source() for source in self.sources[operation]]
            if not operation.__name__.startswith("fd_"):
                return operation, args
            slot = (self.base.decode(), self.rng.randrange(SLOTS))
            is_open = slot in self.reference.fds
            if operation is op.fd_open and not is_open:
                self.opened_as[slot] = self._new() if args[0] & os.O_CREAT else self._file()
            elif operation is op.fd_open or not is_open:
                continue
            return operation, [self.opened_as[slot], slot, *args]

    def _existing(self):
        """Some path that exists and its type, or None."""
        path, found = self.base, None
        while True:
            try:
                names = os.listdir(self.reference.root + path)
                if path == self.base and self.suffix:
                    names = [name for name in names if name.endswith(self.suffix)]
                if not names:
                    return found
                names.sort()
                path += b"/" + self.rng.choice(names)
                found = path, stat.S_IFMT(os.lstat(self.reference.root + path).st_mode)
            except PermissionError:
                return found
            if found[1] != stat.S_IFDIR or self.rng.random() < 0.35:
                return found

    def _of_type(self, *types):
        """Mostly a path of one of these types, and sometimes one that should be refused."""
        if self.rng.random() < 0.93:
            for _ in range(4):
                found = self._existing()
                if found and found[1] in types:
                    return found[0]
        return self._new()

    def _new(self):
        found = self._existing()
        parent = self.base
        if found:
            path, kind = found
            below = kind == stat.S_IFDIR or self.rng.random() < (0.3 if kind == stat.S_IFLNK else 0.02)
            parent = path if below and path.count(b"/") < MAX_DEPTH else os.path.dirname(path)
        return parent + b"/" + self.rng.choice(self.names)

    def _any(self):
        return self._of_type(stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)

    def _file(self):
        return self._of_type(stat.S_IFREG)

    def _folder(self):
        return self._of_type(stat.S_IFDIR)

    def _symlink(self):
        return self._of_type(stat.S_IFLNK)

    def _not_folder(self):
        return self._of_type(stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO)

    def _destination(self):
        return self._any() if self.rng.random() < 0.3 else self._new()

    def _target(self):
        # No "..", and no absolute path that exists: wherever the link is moved, it cannot lead out.
        if self.rng.random() < 0.1:
            return "/nonexistent/soakfs/target"
        return os.fsdecode(b"/".join(self.rng.choices(self.names, k=self.rng.choice((1, 1, 2)))))

    def _length(self):
        draw = self.rng.random()
        if draw < 0.1:
            return self.rng.choice((0, 0, 0, 1, 4095, 4096, 4097, 65536))
        return self.rng.randrange(
            300 if draw < 0.7 else 10_000 if draw < 0.98 else 200_000 if draw < 0.998 else 2 << 20
        )

    _offset = _length

    def _data(self):
        return self.rng.randrange(1 << 19), self._length()

    def _xattr_value(self):
        return self.rng.randrange(1 << 19), self.rng.randrange(60)

    def _xattr_name(self):
        return self.rng.choice(XATTR_NAMES)

    def _xattr_flags(self):
        return self.rng.choice((0, 0, 0, os.XATTR_CREATE, os.XATTR_REPLACE))

    def _file_mode(self):
        return self.rng.choice(FILE_MODES)

    def _folder_mode(self):
        return self.rng.choice(FOLDER_MODES)

    def _open_flags(self):
        return self.rng.choice(OPEN_FLAGS)

    def _access_mode(self):
        return self.rng.choice((os.R_OK, os.W_OK, os.X_OK))

    def _file_count(self):
        return self.rng.choice((3, 8, 40))

    def _uid(self):
        return self.rng.choice((-1, -1, 0, ANA.uid, BEN.uid))

    def _gid(self):
        return self.rng.choice((-1, 0, TEAM, TEAM, ANA.gid, BEN.gid))

    def _time(self):
        return self.rng.randrange(10**9, op.SET_TIMES_END)
