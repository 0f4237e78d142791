"""The memory and CPU time that the soakfs daemon uses during a run."""

import os
import re
import threading
from pathlib import Path
from typing import Self

_SAMPLE_SECONDS = 0.05


class DaemonWatch:
    """Its figures are final once the `with` block ends.

    The kernel keeps a peak only for all resident memory, which includes mapped files such as the index. The peak of
    anonymous memory, the daemon's own, has to be sampled.
    """

    def __init__(self, pid: int) -> None:
        self.peak_anonymous_mib = 0.0
        self.peak_resident_mib = 0.0
        self.cpu_seconds = 0.0
        self._proc = Path("/proc", str(pid))
        self._cpu_at_start = self._read_cpu_seconds()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        last = False
        while not last:
            last = self._done.wait(_SAMPLE_SECONDS)
            try:
                kib = dict(re.findall(r"(\w+):\s+(\d+) kB", (self._proc / "status").read_text()))
                self.peak_anonymous_mib = max(self.peak_anonymous_mib, int(kib["RssAnon"]) / 1024)
                self.peak_resident_mib = int(kib["VmHWM"]) / 1024
                if last:
                    self.cpu_seconds = self._read_cpu_seconds() - self._cpu_at_start
            except (OSError, KeyError):
                # The daemon has died, which fails the run by itself.
                return

    def _read_cpu_seconds(self) -> float:
        user, system = (self._proc / "stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
