"""Promise 11, by simulated power cuts. SOAKFS_CUTS=FIRST:END chooses the seeds, and each seed is one test."""

import contextlib
import os
import random
import re

import pytest

from durability.disk import Disk
from durability.nodes import seeds
from durability.workload import BALLAST, Workload, read_state, write
from harness.mount import Soakfs
from mounted.rig import HELD, opened, read_tree, write_tree
from mounted.system import wait_until

pytestmark = pytest.mark.one_engine
STEPS = 120
ASIDE = ".soakfs-unfinished"


def boot(rig, disk, cut_at=0):
    """Returns whether the mount came up before the power failed."""
    with disk.recording(cut_at):
        try:
            rig.fs.start()
        except RuntimeError as error:
            if not cut_at or "exited with -9" not in str(error):
                raise
            return False
    return True


def cut_power(rig, disk, rng):
    rig.fs.kill()
    disk.cut_power(rng)
    # The share's client goes down with its node.
    rig.share.stop()
    rig.share.start()


def set_up(rig, options):
    """In `package`, fsync is durable on the cache disk and publishes nothing."""
    rig.start_share()
    rig.fs = rig.stack.enter_context(
        contextlib.closing(Soakfs(rig.path, rig.cache, "[path /]\nmode = package", options))
    )
    rig.stack.callback(lambda: print(rig.fs.log()))
    return Disk(rig.cache)


def overfill_cache(rig):
    """Reads more than fits, so that queued content is moved, the index is committed, and segments are removed."""
    with contextlib.suppress(OSError):
        read_tree(rig.path / BALLAST)


def without_numbers(state):
    return {re.sub(rf"{ASIDE}-\d+$", ASIDE, path): value for path, value in state.items()}


@pytest.mark.parametrize("seed", seeds("SOAKFS_CUTS", 20))
def test_cut_loses_nothing_synced_and_damages_nothing(rig, seed):
    rng = random.Random(seed)
    work = Workload(rng, STEPS, sync_odds=0.15)
    disk = set_up(rig, HELD | {"cache.size": "16M"})
    write_tree(rig.backing / BALLAST, {str(index): b"x" * 1_000_000 for index in range(18)})
    synced = 0
    if boot(rig, disk, cut_at=rng.randrange(1, 70)):
        for end in sorted(rng.sample(range(STEPS), 4)) + [STEPS]:
            # A dead supervisor leaves its mount in place, so no call reaches the share instead.
            if rig.child(work.run, rig.path, end).result() or end == STEPS:
                break
            if rng.random() < 0.15:
                overfill_cache(rig)
            elif rig.try_flush(*rng.choice([[], ["--durable"]])).returncode == 0:
                synced = end
    cut_power(rig, disk, rng)
    assert not work.partial_files(rig.backing)
    if rng.random() < 0.5:
        boot(rig, disk, cut_at=rng.randrange(1, 16))
        cut_power(rig, disk, rng)

    boot(rig, disk)
    state = read_state(rig.path)
    steps = enumerate(work.steps[: work.done], 1)
    synced = max([synced] + [number for number, step in steps if step[0] is write and step[3]])
    numbers = range(synced, min(work.done + 1, STEPS) + 1)
    is_kept = any(work.is_within(without_numbers(state), number, lambda path: path + ASIDE) for number in numbers)
    assert is_kept, f"{synced} steps were synced; {work.describe(state, work.done)}"
    reports = rig.try_flush().stderr.splitlines()
    aside = [os.path.basename(path) for path in state if ASIDE in path]
    assert len(rig.fs.status()["conflicts"]) == len(aside), reports
    assert all(name in "".join(reports) for name in aside)
    assert rig.fs.status()["pending_files"] == 0
    assert read_state(rig.backing) == state
    rig.fs.unmount()
    rig.fs.run("check", rig.path, "-o", f"cache.dir={rig.cache}")


def test_file_that_was_neither_closed_nor_synced_is_set_aside(rig):
    disk = set_up(rig, HELD)
    boot(rig, disk)
    write_tree(rig.path, {"closed": b"closed"})
    with (
        contextlib.suppress(OSError),
        opened(rig.path / "half") as half,
        opened(rig.path / "synced") as synced,
    ):
        os.write(half, b"half")
        os.write(synced, b"synced")
        os.fsync(synced)
        # A fork would close copies of the descriptors, and each close counts.
        rig.fs.kill()
    cut_power(rig, disk, random.Random(0))
    boot(rig, disk)
    flush = rig.try_flush()
    assert flush.returncode == 1 and f"half{ASIDE}" in flush.stderr
    assert without_numbers(read_tree(rig.backing)) == {
        "closed": b"closed",
        "synced": b"synced",
        f"half{ASIDE}": b"half",
    }


def test_work_becomes_durable_without_being_synced(rig):
    disk = set_up(rig, HELD)
    boot(rig, disk)
    write_tree(rig.path, {"d/f": b"unsynced"})
    wait_until(disk.is_synced, "the daemon to sync by itself")
    cut_power(rig, disk, random.Random(0))
    boot(rig, disk)
    assert read_tree(rig.path) == {"d/f": b"unsynced"}
