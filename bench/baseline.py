"""An earlier soakfs to compare with, built from this repository's history."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from bench import inputs, process
from bench.process import BenchError, Command
from harness.paths import REPOSITORY

DEFAULT = "d320553"  # the last revision without leases


def _git() -> Command:
    return [process.program("git", "Debian's git"), "-C", REPOSITORY]


@functools.cache
def commit_of(revision: str) -> str:
    """Asked once, so that a branch which moves during a run does not change the baseline."""
    command = [*_git(), "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        cause = answer.stderr.strip() or "Fetch the whole history, or name another with --baseline."
        raise BenchError(f"git finds no revision {revision} in {REPOSITORY}. {cause}")
    return answer.stdout.strip()


def program(revision: str) -> Path:
    """With meson's default options. The work tree is neither read nor changed."""
    commit = commit_of(revision)

    def make(folder: Path) -> None:
        print(f"Building {revision} as the baseline", flush=True)
        steps: list[Command] = [
            ["tar", "--extract", "--file=source.tar"],
            [process.program("meson", "Debian's meson"), "setup", "build", "-Dtests=false"],
            [process.program("ninja", "Debian's ninja-build"), "-C", "build", "soakfs"],
        ]
        with tempfile.TemporaryDirectory(dir=folder) as source:
            for step in ([*_git(), "archive", f"--output={source}/source.tar", commit], *steps):
                process.run(step, Path(source), dict(os.environ), inputs.LIMIT)
            shutil.copy(Path(source, "build", "soakfs"), folder)

    return inputs.made_once(f"baseline-{commit}", make) / "soakfs"
