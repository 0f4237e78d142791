"""Runs one command as a shell would run a job, and times it."""

import os
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | Path]

_interrupted = threading.Event()

_POLL_SECONDS = 0.25
_OUTPUT_SHOWN = 2000


class BenchError(Exception):
    """A run that cannot start, fails, or leaves a wrong result."""


class TimeLimit(BenchError):
    pass


class Finished(NamedTuple):
    seconds: float
    output: str


def interrupt(*_: object) -> None:
    """A signal handler that unwinds every thread, and only once, so that a second signal cannot stop the cleanup."""
    if not _interrupted.is_set():
        _interrupted.set()
        raise KeyboardInterrupt


def clean_environment(home: Path) -> dict[str, str]:
    """None of the caller's settings for pip, uv, git or Python reach a workload."""
    return {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "PIP_CONFIG_FILE": os.devnull}


def program(name: str, source: str) -> Path:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if not found:
        raise BenchError(f"{name} is not on PATH. Install {source}.")
    return Path(found)


def run(command: Command, cwd: Path, environment: dict[str, str], limit: float) -> Finished:
    """Runs the command in a process group of its own, so that its children can be stopped with it."""
    with tempfile.TemporaryFile() as output:
        start = time.monotonic()
        process = subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
        try:
            finished = _wait(process.pid, start + limit)
            seconds = time.monotonic() - start
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        shown = shlex.join(map(str, command))[:200]
        if not finished:
            raise TimeLimit(f"{shown} was stopped after {seconds:.0f} s")
        output.seek(0)
        text = output.read().decode(errors="replace")
        if process.returncode != 0:
            raise BenchError(f"{shown} exited with {process.returncode}:\n{text[-_OUTPUT_SHOWN:]}")
        return Finished(seconds, text)


def _wait(pid: int, deadline: float) -> bool:
    # Popen.wait polls when it has a timeout, which would add up to 50 ms to a measurement.
    descriptor = os.pidfd_open(pid)
    try:
        while (left := deadline - time.monotonic()) > 0:
            if _interrupted.is_set():
                raise KeyboardInterrupt
            if select.select([descriptor], [], [], min(left, _POLL_SECONDS))[0]:
                return True
        return False
    finally:
        os.close(descriptor)
