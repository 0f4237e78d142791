"""Runs in the guest of tests/nfs: plays some of the week, and prints each task's NFS calls and FUSE requests."""

import contextlib
import re
import sys
import time
from pathlib import Path

from bench import everyday
from bench.columns import SOAKFS
from bench.wheels import SETS
from bench.workloads import Site
from harness.mount import Soakfs

TASKS = ("idle-sync", "idle-import", "warm-import", "git-status", "du", "upgrade", "rm-venv", "new-venv", "first-epoch")
_EXPORT, _MOUNT, _LOCAL = Path("/run/export"), Path("/run/share"), Path("/run/local")


def _calls() -> int:
    """As the server counts them, so those of every client."""
    return int(re.findall(r"^rpc (\d+)", Path("/proc/net/rpc/nfsd").read_text(), re.MULTILINE)[0])


def _settle(soakfs: Soakfs | None) -> None:
    if soakfs:
        soakfs.flush(timeout=600)
    before = None
    while before != (before := _calls()):
        time.sleep(everyday.PACKING_PAUSE if soakfs else everyday.PAUSE)


def main() -> None:
    site = Site(_MOUNT, _LOCAL, SETS["demo"])
    with contextlib.ExitStack() as stack:
        soakfs = stack.enter_context(Soakfs(_MOUNT, _LOCAL / "cache")) if sys.argv[1] == SOAKFS else None
        everyday.move_in(site, _EXPORT)
        _settle(soakfs)
        for task in everyday.tasks(site, everyday.Programs()):
            if task.name not in TASKS:
                continue
            calls, before = _calls(), soakfs.status()["requests"] if soakfs else 0
            site.run(task.command)
            after = soakfs.status()["requests"] if soakfs else 0
            _settle(soakfs)
            print("counted", task.name, _calls() - calls, after - before, flush=True)


if __name__ == "__main__":
    main()
