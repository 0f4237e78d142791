"""The operations. Each runs once on either side and returns something that both sides must agree on."""

import errno
import mmap
import os
import random
import stat
import zlib

from mounted.system import RENAME_NOREPLACE, renameat2

# A time that was set on purpose is older than this and comparable. One read from the clock is not.
SET_TIMES_END = 1_400_000_000 * 10**9
_NOISE = random.Random(0).randbytes(3 << 20)


def comparable_time(time_ns):
    return time_ns if time_ns is None or time_ns < SET_TIMES_END else "recent"


class Side:
    """The mount or the reference, as one process sees it."""

    def __init__(self, root, is_reference):
        self.root = os.fsencode(root) + b"/"
        self.is_reference = is_reference
        self.fds = {}


def attempt(operation, side, args):
    """Returns the name of the error, or None, and the result."""
    try:
        return None, operation(side, *args)
    except OSError as error:
        return errno.errorcode[error.errno], None


def _bytes(data):
    start, length = data
    return _NOISE[start : start + length]


def _summary(content):
    return len(content), zlib.crc32(content)


def _attributes(st):
    common = stat.filemode(st.st_mode), st.st_uid, st.st_gid
    if stat.S_ISDIR(st.st_mode):
        return common
    return *common, st.st_size, st.st_nlink, comparable_time(st.st_mtime_ns)


def _with_file(side, path, flags, mode, action):
    # A FIFO must not block the open.
    fd = os.open(side.root + path, flags | os.O_NONBLOCK, mode)
    try:
        return "a FIFO" if stat.S_ISFIFO(os.fstat(fd).st_mode) else action(fd)
    finally:
        os.close(fd)


def _sync(side, fd):
    if not side.is_reference:
        os.fsync(fd)


def _store_mapped(fd, position, data):
    size = os.fstat(fd).st_size
    if size == 0:
        return None
    with mmap.mmap(fd, size) as mapping:
        start = position % size
        content = _bytes(data)[: size - start]
        mapping[start : start + len(content)] = content
        return _summary(mapping[:])


def create(side, path, mode, data):
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    return _with_file(side, path, flags, mode, lambda fd: os.write(fd, _bytes(data)))


def create_exclusive(side, path, mode, data):
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    return _with_file(side, path, flags, mode, lambda fd: os.write(fd, _bytes(data)))


def append(side, path, data):
    return _with_file(side, path, os.O_WRONLY | os.O_APPEND, 0, lambda fd: os.write(fd, _bytes(data)))


def pwrite(side, path, offset, data):
    return _with_file(side, path, os.O_WRONLY, 0, lambda fd: os.pwrite(fd, _bytes(data), offset))


def copy_range(side, source, target, start, offset, length):
    def copy(reader, writer):
        if os.path.sameopenfile(reader, writer):
            return None
        done = 0
        while step := os.copy_file_range(reader, writer, length - done, start + done, offset + done):
            done += step
        return done

    # Filesystems differ on whether copying nothing sets the mtime.
    def copy_from(reader):
        if stat.S_ISREG(os.fstat(reader).st_mode) and length and start < os.fstat(reader).st_size:
            return _with_file(side, target, os.O_WRONLY, 0, lambda writer: copy(reader, writer))
        return None

    return _with_file(side, source, os.O_RDONLY, 0, copy_from)


def truncate(side, path, size):
    # Filesystems differ on whether truncating to the same size sets the mtime.
    os.truncate(side.root + path, size + (os.stat(side.root + path).st_size == size))


def read(side, path):
    return _with_file(side, path, os.O_RDONLY, 0, lambda fd: _summary(os.read(fd, os.fstat(fd).st_size + 1)))


def read_mapped(side, path):
    def action(fd):
        st = os.fstat(fd)
        if not stat.S_ISREG(st.st_mode) or st.st_size == 0:
            return None
        with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
            return _summary(mapping[:])

    return _with_file(side, path, os.O_RDONLY, 0, action)


def write_mapped(side, path, position, data):
    return _with_file(side, path, os.O_RDWR, 0, lambda fd: _store_mapped(fd, position, data))


def fsync(side, path):
    return _with_file(side, path, os.O_RDONLY, 0, lambda fd: _sync(side, fd))


def mkdir(side, path, mode):
    os.mkdir(side.root + path, mode)


def rmdir(side, path):
    os.rmdir(side.root + path)


def unlink(side, path):
    os.unlink(side.root + path)


def rename(side, old, new):
    os.rename(side.root + old, side.root + new)


def rename_noreplace(side, old, new):
    renameat2(side.root + old, side.root + new, RENAME_NOREPLACE)


def link(side, old, new):
    os.link(side.root + old, side.root + new, follow_symlinks=False)


def symlink(side, path, target):
    os.symlink(os.fsencode(target), side.root + path)


def readlink(side, path):
    return os.readlink(side.root + path)


def mkfifo(side, path, mode):
    os.mkfifo(side.root + path, mode)


def chmod(side, path, file_mode, folder_mode):
    is_folder = stat.S_ISDIR(os.stat(side.root + path).st_mode)
    os.chmod(side.root + path, folder_mode if is_folder else file_mode)


def chown(side, path, uid, gid):
    os.lchown(side.root + path, uid, gid)


def utimens(side, path, time_ns):
    os.utime(side.root + path, ns=(time_ns, time_ns), follow_symlinks=False)


def touch(side, path):
    os.utime(side.root + path)


def setxattr(side, path, name, data, flags):
    os.setxattr(side.root + path, name, _bytes(data), flags)


def getxattr(side, path, name):
    return os.getxattr(side.root + path, name)


def listxattr(side, path):
    return sorted(name for name in os.listxattr(side.root + path) if name.startswith("user."))


def removexattr(side, path, name):
    os.removexattr(side.root + path, name)


def listdir(side, path):
    with os.scandir(side.root + path) as entries:
        return sorted((entry.name, entry.is_dir(follow_symlinks=False), entry.is_symlink()) for entry in entries)


def lstat(side, path):
    return _attributes(os.lstat(side.root + path))


def stat_target(side, path):
    return _attributes(os.stat(side.root + path))


def access(side, path, how):
    return os.access(side.root + path, how)


def unpack(side, path, count, data):
    """Makes a small tree in one go, as an installer does."""
    os.mkdir(side.root + path)
    os.mkdir(side.root + path + b"/sub")
    for index in range(count):
        name = b"%s/%sf%d" % (path, b"sub/" if index % 2 else b"", index)
        create_exclusive(side, name, 0o666, (data[0] + index, data[1]))


def remove_tree(side, path):
    if not stat.S_ISDIR(os.lstat(side.root + path).st_mode):
        return unlink(side, path)
    for name in sorted(os.listdir(side.root + path)):
        remove_tree(side, path + b"/" + name)
    return rmdir(side, path)


# Long-lived descriptors. After the open, the path serves only to show which file the history means.


def fd_open(side, path, slot, flags, mode):
    fd = os.open(side.root + path, flags | os.O_NONBLOCK, mode)
    if stat.S_ISREG(os.fstat(fd).st_mode):
        side.fds[slot] = fd
    else:
        os.close(fd)
    return slot in side.fds


def fd_close(side, path, slot):
    os.close(side.fds.pop(slot))


def fd_write(side, path, slot, data):
    return os.write(side.fds[slot], _bytes(data))


def fd_pwrite(side, path, slot, offset, data):
    return os.pwrite(side.fds[slot], _bytes(data), offset)


def fd_pread(side, path, slot, offset, length):
    return _summary(os.pread(side.fds[slot], length, offset))


def fd_truncate(side, path, slot, size):
    os.ftruncate(side.fds[slot], size + (os.fstat(side.fds[slot]).st_size == size))


def fd_write_mapped(side, path, slot, position, data):
    return _store_mapped(side.fds[slot], position, data)


def fd_stat(side, path, slot):
    return _attributes(os.fstat(side.fds[slot]))


def fd_chmod(side, path, slot, mode):
    os.fchmod(side.fds[slot], mode)


def fd_utimens(side, path, slot, time_ns):
    os.utime(side.fds[slot], ns=(time_ns, time_ns))


def fd_sync(side, path, slot):
    _sync(side, side.fds[slot])
