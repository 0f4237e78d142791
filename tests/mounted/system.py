"""Processes, deadlines, and the system calls that Python lacks."""

import contextlib
import ctypes
import os
import pickle
import re
import select
import signal
import struct
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple

libc = ctypes.CDLL(None, use_errno=True)

AT_FDCWD = -100
RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
MNT_FORCE = 1
MNT_DETACH = 2
CLONE_NEWNS = 0x20000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
PR_SET_PDEATHSIG = 1
SYS_IO_URING_SETUP = 425  # the same on every architecture


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...] = ()


TEAM = 4200
ROOT = User(0, 0)
ANA = User(4201, 4201, (TEAM,))
BEN = User(4202, 4202, (TEAM,))
OUTSIDER = User(4203, 4203)


def with_user_database(folder, *command):
    """Wraps a command so that it finds these users, and their groups, in /etc."""
    users = ANA, BEN, OUTSIDER
    (folder / "passwd").write_text("".join(f"u{user.uid}:x:{user.uid}:{user.gid}::/:\n" for user in (ROOT, *users)))
    (folder / "group").write_text(f"team:x:{TEAM}:{','.join(f'u{user.uid}' for user in users if user.groups)}\n")
    script = 'mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/group" /etc/group && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, folder, *command]


def checked(result):
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def renameat2(old, new, flags):
    checked(libc.renameat2(AT_FDCWD, os.fsencode(old), AT_FDCWD, os.fsencode(new), flags))


def bind(source, target):
    checked(libc.mount(os.fsencode(source), os.fsencode(target), None, MS_BIND, None))


def acl(*entries):
    """The xattr form of a POSIX ACL, from entries of tag, permission bits and id."""
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def io_uring_works():
    fd = libc.syscall(SYS_IO_URING_SETUP, 1, ctypes.create_string_buffer(120))
    if fd >= 0:
        os.close(fd)
    return fd >= 0


def become(user):
    os.setgroups(user.groups)
    os.setgid(user.gid)
    os.setuid(user.uid)


def die_with_parent():
    """Call after `become`: a change of credentials clears the setting."""
    checked(libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))


def close_all_but(*keep):
    """A forked child that kept its parent's files would hold their locks and keep their mounts busy."""
    low = 3
    for fd in sorted(keep):
        os.closerange(low, fd)
        low = fd + 1
    os.closerange(low, os.sysconf("SC_OPEN_MAX"))


class Child:
    """Runs a function in a forked process, with a process group of its own."""

    def __init__(self, function, *args, user=ROOT):
        self._pipe, write_end = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                close_all_but(write_end)
                try:
                    os.setpgid(0, 0)
                    become(user)
                    die_with_parent()
                    outcome = pickle.dumps((function(*args), None))
                except BaseException as error:
                    sent = error if isinstance(error, OSError) else AssertionError(traceback.format_exc())
                    outcome = pickle.dumps((None, sent))
                with open(write_end, "wb") as pipe:
                    pipe.write(outcome)
            finally:
                os._exit(0)
        os.close(write_end)

    def done(self, within=0.0):
        return bool(select.select([self._pipe], [], [], within)[0])

    def result(self):
        """Waits, then returns what the function returned or raises what it raised."""
        with open(self._pipe, "rb", closefd=False) as pipe:
            outcome = pipe.read()
        status = self._reap()
        assert outcome, f"the child ended with wait status {status:#x}"
        value, error = pickle.loads(outcome)
        if error:
            raise error
        return value

    def kill(self):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            self._reap()

    def _reap(self):
        status = os.waitpid(self.pid, 0)[1]
        self.pid = None
        os.close(self._pipe)
        return status


def run_as(user, function, *args):
    return Child(function, *args, user=user).result()


def wait_until(condition, what, timeout=20):
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"waited {timeout} s for {what}"
        time.sleep(0.005)
    return value


def mounts_below(folder):
    """The mount points at or below `folder`, oldest first, once for each mount. Touches none of them."""
    points = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), line.split()[4])
        points.append(Path(os.fsdecode(point)))
    return [point for point in points if point.is_relative_to(folder)]


def abort_mounts(folder):
    """A forced unmount fails every FUSE request in flight, which frees callers that no signal can."""
    for point in reversed(mounts_below(folder)):
        libc.umount2(os.fsencode(point), MNT_FORCE | MNT_DETACH)


class DeadlineExceeded(BaseException):
    """Not an Exception, so that code which expects errors does not swallow it."""


class Watchdog:
    """Aborts the mounts below a folder and interrupts the main thread, unless fed or stopped in time.

    It is a process because a thread that faults on a hung mapping holds the interpreter's lock.
    """

    def __init__(self, folder, seconds):
        self._seconds = seconds
        self._old_handler = signal.signal(signal.SIGALRM, self._expired)
        read_end, self._pipe = os.pipe()
        parent = os.getpid()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                close_all_but(read_end)
                while True:
                    if not select.select([read_end], [], [], seconds)[0]:
                        os.kill(parent, signal.SIGALRM)
                        abort_mounts(folder)
                    elif not os.read(read_end, 4096):
                        abort_mounts(folder)
                        break
            finally:
                os._exit(0)
        os.close(read_end)

    def _expired(self, *_):
        raise DeadlineExceeded(f"no progress in {self._seconds} s")

    def feed(self):
        os.write(self._pipe, b".")

    def stop(self):
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._pipe)
        signal.signal(signal.SIGALRM, self._old_handler)


@contextlib.contextmanager
def scratch_folder(keep=False):
    """A new folder that every user can reach. It goes afterwards, with any mounts left in it."""
    folder = Path(tempfile.mkdtemp(prefix="soakfs-test-")).resolve()
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        abort_mounts(folder)
        if not keep:
            os.spawnlp(os.P_WAIT, "rm", "rm", "-rf", "--one-file-system", str(folder))


def sanitizer_report(log):
    """The part of a daemon's log from its first sanitizer report on, or ''."""
    match = re.search(r"^.*(Sanitizer|runtime error:)", log, re.MULTILINE)
    return log[match.start() :] if match else ""
