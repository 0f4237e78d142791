"""Runs soakfs on a terminal."""

import contextlib
import os
import re
import subprocess

from harness.paths import soakfs_binary


def on_terminal(*args, until=None):
    """Returns the exit code and all that was shown. The command is ended once that matches `until`."""
    ours, theirs = os.openpty()
    process = subprocess.Popen([soakfs_binary(), *args], stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            shown += more
            if until and re.search(until.encode(), shown):
                process.terminate()
    return process.wait(), shown.decode()
