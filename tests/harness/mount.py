"""A soakfs daemon, run as a child process."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

from harness import mounts
from harness.paths import soakfs_binary

_TYPE = "fuse.soakfs"
_START_TIMEOUT = 60
_COMMAND_TIMEOUT = 180
_EXIT_TIMEOUT = 30
_CLOSE_GRACE = 10
_CRASH = re.compile(r"(ERROR|WARNING|FATAL|SUMMARY): \w+Sanitizer|: runtime error: |has died: (?!Killed)")


class CommandError(subprocess.CalledProcessError):
    """A failed soakfs command, shown with what it printed."""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.stderr or ''}"


class Soakfs:
    """soakfs mounted over `path`. Changes to `config` and `options` take effect at the next `start`."""

    def __init__(
        self,
        path: Path,
        cache_dir: Path,
        config: str = "",
        options: dict[str, str] | None = None,
        binary: Path | None = None,
    ) -> None:
        self.binary = binary  # another release's program, instead of this build's
        self.path = mounts.canonical(path)
        self.cache_dir = cache_dir.absolute()
        self.config = config
        self.options = dict(options or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._own_dir: Path | None = None  # holds the config and the log
        self._closed_log = ""
        self.config_file = Path()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """The supervisor's. `status` gives the daemon's."""
        if not self._process:
            raise RuntimeError(f"soakfs is not running on {self.path}")
        return self._process.pid

    def start(self) -> None:
        """Mounts, and returns once the daemon answers. Does nothing if it is already running."""
        if self._process and self._process.poll() is None:
            return
        first_start = self._own_dir is None
        self._own_dir = self._own_dir or Path(tempfile.mkdtemp(prefix="soakfs-harness-"))
        config_file = self.config_file = self._own_dir / "soakfs.conf"
        config_file.write_text(self.config)
        command: list[str | Path] = [self._program(), "mount", self.path, "--foreground", "--config", config_file]
        folders = {"cache.dir": str(self.cache_dir), "cache.failover_dir": str(self._own_dir / "failover")}
        if self.binary:
            del folders["cache.failover_dir"]
        for key, value in (folders | self.options).items():
            command += ["-o", f"{key}={value}"]
        try:
            with (self._own_dir / "log").open("ab") as log:
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            self._wait_until_serving(self._process)
        except BaseException:
            self.kill()
            if first_start:
                self._remove_own_dir()
            raise

    def flush(self, path: Path | None = None, timeout: float = 120) -> None:
        """Waits until what is queued under `path`, by default the whole mount, is published."""
        self.run("flush", path or self.path, timeout=timeout)

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.run("status", self.path, "--json").stdout)
        return status

    def unmount(self) -> None:
        """Publishes everything, unmounts, and checks that the daemon exits cleanly."""
        self.run("unmount", self.path)
        if self._process:
            code = self._process.wait(_EXIT_TIMEOUT)
            self._process = None
            if code != 0:
                raise RuntimeError(f"soakfs exited with {code} at unmount:\n{self.log()}")

    def kill(self) -> None:
        """Kills the daemon and its supervisor. The dead mount stays, for the next `start` to clear."""
        if not self._process:
            return
        self._signal_group(signal.SIGKILL)
        try:
            self._process.wait(_CLOSE_GRACE)
        except subprocess.TimeoutExpired:
            # A thread that waits in the kernel on its own mount dies only once the connection is aborted.
            mounts.detach(self.path, _TYPE)
            self._process.wait(_EXIT_TIMEOUT)
        self._wait_for_cache()
        self._process = None

    def kill_daemon(self) -> None:
        """Kills the daemon alone, and returns once its supervisor has started another."""
        old = self.status()["pid"]
        os.kill(old, signal.SIGKILL)
        deadline = time.monotonic() + _START_TIMEOUT
        while json.loads(self.run("status", self.path, "--json", check=False).stdout or "{}").get("pid", old) == old:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no other daemon serves {self.path}:\n{self.log()}")

    def log(self) -> str:
        """What the daemon has printed, over all its starts."""
        if not self._own_dir:
            return self._closed_log
        return (self._own_dir / "log").read_text(errors="replace")

    def run(self, *args: str | Path, check: bool = True, **subprocess_kw: Any) -> subprocess.CompletedProcess[Any]:
        """Runs `soakfs ARGS`. By default its output is captured as text, and it has a timeout."""
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": _COMMAND_TIMEOUT}
        subprocess_kw.pop("capture_output", None)
        keywords: dict[str, Any] = defaults | subprocess_kw
        result = subprocess.run([self._program(), *args], check=False, **keywords)
        if isinstance(result.stderr, str):
            _refuse_crash(result.stderr)
        if check and result.returncode != 0:
            raise CommandError(result.returncode, result.args, result.stdout, result.stderr)
        return result

    def close(self) -> None:
        """Leaves no mount and no process. Raises if a daemon crashed or a sanitizer reported anything."""
        try:
            if self._process and self._process.poll() is None:
                # Only a clean exit lets LeakSanitizer speak.
                self._process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_CLOSE_GRACE)
        finally:
            self.kill()
            mounts.detach(self.path, _TYPE)
            self._remove_own_dir()
        _refuse_crash(self.log())

    def _program(self) -> Path:
        return self.binary or soakfs_binary()

    def _wait_for_cache(self) -> None:
        # The daemon is no child of this process, but holds its cache's lock to the end.
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            folder = os.open(self.cache_dir, os.O_RDONLY)
            stack.callback(os.close, folder)
            start = time.monotonic()
            while time.monotonic() < start + _CLOSE_GRACE:
                with contextlib.suppress(BlockingIOError):
                    return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                time.sleep(0.002)

    def _signal_group(self, number: signal.Signals) -> None:
        # Once the child is reaped, its id may be somebody else's.
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _wait_until_serving(self, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while process.poll() is None:
            if _TYPE in mounts.types_at(self.path):
                answer = self.run("status", self.path, "--json", check=False, timeout=_START_TIMEOUT)
                if answer.stdout.lstrip().startswith("{") and process.poll() is None:
                    return
            if time.monotonic() > deadline:
                raise TimeoutError(f"soakfs did not serve {self.path} within {_START_TIMEOUT} s:\n{self.log()}")
            time.sleep(0.01)
        raise RuntimeError(f"soakfs exited with {process.returncode} instead of serving {self.path}:\n{self.log()}")

    def _remove_own_dir(self) -> None:
        if self._own_dir:
            with contextlib.suppress(FileNotFoundError):
                self._closed_log = self.log()
            shutil.rmtree(self._own_dir)
            self._own_dir = None


def _refuse_crash(output: str) -> None:
    if _CRASH.search(output):
        raise AssertionError(f"soakfs has crashed, or a sanitizer has reported an error:\n{output}")
