"""Gives each run the same start on a virtual machine."""

import mmap
import os

# Well short of all, so that none of the page cache is pushed out.
_SHARE_OF_FREE = 0.75


def wake(size: int) -> None:
    """Touches free memory. A host takes idle memory from its guest, and whichever run needs it next waits for it."""
    free = os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE
    mmap.mmap(-1, max(min(size, int(free * _SHARE_OF_FREE)), 1), mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
