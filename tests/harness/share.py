"""The simulated share: a mount that costs what NFS costs, and fails on request."""

import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import Self

from harness import mounts
from harness.paths import simshare_binary

_TIMEOUT = 30
_UNLIMITED = -1


class SimShare:
    """One node's mount of `backing`. Two of them over one folder are two nodes."""

    def __init__(self, backing: Path, mountpoint: Path, latency_ms: float = 0, iops: int = 0) -> None:
        self.backing = backing.absolute()
        self.mountpoint = mounts.canonical(mountpoint)
        self._latency_ms = latency_ms
        self._iops = iops
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._control_lock = threading.Lock()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Mounts, making both folders if need be. Does nothing if already started."""
        if self._process:
            return
        self.backing.mkdir(parents=True, exist_ok=True)
        self.mountpoint.mkdir(parents=True, exist_ok=True)
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [simshare_binary(), self.backing, self.mountpoint, f"--control-fd={theirs.fileno()}"],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ctrl-C must not take the share away while what is mounted on it is being cleaned up.
                start_new_session=True,
            )
        ours.settimeout(_TIMEOUT)
        self._control = ours
        try:
            _read_line(ours)
            self.set_latency(self._latency_ms)
            self.set_iops(self._iops)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Unmounts, even if hung, busy or covered by another mount."""
        if not self._process or not self._control:
            return
        process, control = self._process, self._control
        self._process = self._control = None
        try:
            mounts.detach(self.mountpoint, "fuse.simshare")
        finally:
            process.kill()
            control.close()
            process.wait(_TIMEOUT)

    def set_latency(self, ms: float) -> None:
        self._command("latency", round(ms * 1_000_000))
        self._latency_ms = ms

    def set_iops(self, n: int) -> None:
        """Caps the round trips a second; 0 lifts the cap."""
        self._command("iops", n)
        self._iops = n

    def round_trips(self) -> int:
        return sum(self.counts().values())

    def await_quiet(self, quiet: float, limit: float) -> None:
        """Waits until there has been no round trip for `quiet` seconds, but no longer than `limit`."""
        deadline = time.monotonic() + limit
        seen = -1
        while seen != (seen := self.round_trips()) and time.monotonic() < deadline:
            time.sleep(quiet)

    def counts(self) -> dict[str, int]:
        """Round trips by kind: those that `fail` lists, zeros included."""
        return self._command("counts")

    def bytes_read(self) -> int:
        return self._command("bytes")["read"]

    def bytes_written(self) -> int:
        return self._command("bytes")["written"]

    def reset_counts(self) -> None:
        self._command("reset-counts")

    def hang(self) -> None:
        """Holds every new round trip until `resume`. As on a hard mount, only a fatal signal frees the caller."""
        self._command("hang", 1)

    def resume(self) -> None:
        self._command("hang", 0)

    def fail(self, kind: str, errno_: int, *, uid: int | None = None, times: int | None = None, after: int = 0) -> None:
        """Makes round trips of a kind fail: those of one `uid`, only `times` of them, once `after` have passed.

        The kinds are lookup, getattr, setattr, create, mkdir, symlink, link, unlink, rmdir, rename, open, read,
        write, readdir, xattr, lock, readlink, statfs and any. What a client has cached makes no round trip and
        cannot fail. A write fails late, at close or fsync or after a MiB, and what it had appended is lost.
        """
        self._command(
            "fail", kind, errno_, _UNLIMITED if uid is None else uid, _UNLIMITED if times is None else times, after
        )

    def clear_faults(self) -> None:
        self._command("clear-faults")

    def refuse_flock(self, on: bool) -> None:
        """Makes flock answer ENOLCK. fcntl locks still work."""
        self._command("refuse-flock", int(on))

    def set_link_limit(self, n: int) -> None:
        """Makes link answer EMLINK for a file that has n names; 0 lifts the limit."""
        self._command("link-limit", n)

    def set_root_squash(self, on: bool) -> None:
        """Makes root act as uid and gid 65534."""
        self._command("root-squash", int(on))

    def _command(self, *words: str | int) -> dict[str, int]:
        if not self._control:
            raise RuntimeError(f"the share at {self.mountpoint} is not started")
        line = " ".join(map(str, words))
        with self._control_lock:
            self._control.sendall(f"{line}\n".encode())
            verdict, *pairs = _read_line(self._control).split()
        if verdict != "ok":
            raise ValueError(f"simshare does not understand: {line}")
        return {name: int(number) for name, number in (pair.split("=") for pair in pairs)}


def _read_line(control: socket.socket) -> str:
    line = b""
    while not line.endswith(b"\n"):
        more = control.recv(4096)
        if not more:
            raise RuntimeError("simshare has exited; its standard error says why")
        line += more
    return line.decode()
