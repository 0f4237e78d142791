"""Promise 11, by seeded kills. SOAKFS_KILLS=FIRST:END chooses the seeds, and each seed is one test."""

import os
import random
import signal
import subprocess
import time

import pytest

from durability.nodes import (
    PHASES,
    add_node,
    assert_recovered,
    come_back,
    depot,
    lose,
    phase,
    recover,
    seeds,
    start_recovery,
)
from durability.workload import Workload, read_state
from harness.paths import soakfs_binary
from mounted import trees
from mounted.rig import ENGINES, HELD
from mounted.system import wait_until

pytestmark = pytest.mark.one_engine
EARLIER_STEPS, STEPS = 40, 110
LATENCY_MS = 0.2


def spin_until(condition):
    while not condition():
        time.sleep(0.0005)


def let_round_trips_pass(node, count, is_over):
    goal = node.share.round_trips() + count
    spin_until(lambda: node.share.round_trips() >= goal or is_over())


class Trial:
    def __init__(self, rig, seed):
        self.rig, self.rng = rig, random.Random(seed)
        self.work = Workload(self.rng, STEPS)
        self.mode = self.rng.choice(["back", "package"])
        rig.engine = self.rng.choice(ENGINES)

    def queue_work(self):
        """Leaves a queue that changes earlier files too, and returns a snapshot of the mount."""
        mnt = self.rig.mount(self.mode)
        assert not self.rig.child(self.work.run, mnt, EARLIER_STEPS).result()
        self.rig.fs.flush()
        assert not self.rig.child(self.work.run, mnt).result()
        assert read_state(mnt) == self.work.states[-1]
        return trees.snapshot(mnt)

    def kill_in(self, name):
        """Kills the node some round trips into a phase. Returns the phase that the kill really met."""
        rig = self.rig
        rig.share.set_latency(LATENCY_MS)
        flush = rig.start_flush("--durable")

        def is_over():
            return flush.poll() is not None and not phase(rig)

        spin_until(lambda: phase(rig) >= PHASES.index(name) or is_over())
        let_round_trips_pass(rig, self.rng.randrange({"shipping": 4}.get(name, 120)), is_over)
        lose(rig)
        flush.wait()
        assert not self.work.partial_files(rig.backing)
        return PHASES[phase(rig)] if phase(rig) else "idle"

    def absorbing(self):
        rig, work = self.rig, self.work
        delay = self.rng.choice(["1ms", "600s"])
        worker = rig.child(work.run, rig.mount(self.mode, HELD | {"flush.delay": delay}))
        goal = self.rng.randrange(1, STEPS - 10)
        spin_until(lambda: work.done >= goal or worker.done())
        lose(rig)
        error = worker.result()
        assert work.done >= goal, error
        assert not work.partial_files(rig.backing)
        rig.fs.start()
        state = read_state(rig.path)
        is_kept = work.is_within(state, work.done) or state == work.states[min(work.done + 1, STEPS)]
        assert is_kept, work.describe(state, work.done)
        rig.settle()
        assert read_state(rig.backing) == state
        return "absorbing" if error else "idle"

    def publishing(self, name):
        tree = self.queue_work()
        met = self.kill_in(name)
        if depot(self.rig, "*.batch") and self.rng.random() < 0.5:
            recover(add_node(self.rig, "other"))
            assert_recovered(self.rig, tree)
            self.reboot()
        come_back(self.rig, tree)
        return met

    def recovering(self):
        """Kills `recover`, or the node's own next mount. Either may then finish the work."""
        rig, tree = self.rig, self.queue_work()
        self.kill_in("preparing")
        if self.rng.random() < 0.6:
            node = add_node(rig, "other")
            node.share.set_latency(LATENCY_MS)
            process = start_recovery(node)
            let_round_trips_pass(node, self.rng.randrange(10, 350), lambda: process.poll() is not None)
            process.kill()
            met = "recover" if process.wait() else "idle"
        else:
            met = self.kill_next_mount()
        assert not self.work.partial_files(rig.backing)
        if met != "remounting" or self.rng.random() < 0.5:
            recover(add_node(rig, "third"))
            assert_recovered(rig, tree)
            self.reboot()
        come_back(rig, tree)
        return met

    def kill_next_mount(self):
        rig = self.rig
        rig.share.set_latency(LATENCY_MS)
        command = [soakfs_binary(), "mount", rig.path, "--foreground", "--config", rig.fs.config_file]
        with subprocess.Popen([*command, "-o", f"cache.dir={rig.cache}"], start_new_session=True) as process:
            time.sleep(self.rng.uniform(0, 0.1))
            os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: is_unlocked(rig.cache), "the daemon to die")
        rig.share.set_latency(0)
        return "remounting"

    def reboot(self):
        """The share's client forgets what it has cached."""
        self.rig.share.stop()
        self.rig.share.start()


def is_unlocked(folder):
    return subprocess.run(["flock", "--nonblock", folder, "true"]).returncode == 0


@pytest.mark.parametrize("seed", seeds("SOAKFS_KILLS", 30))
def test_kill_loses_no_call_and_shows_no_partial_file(rig, seed, record_property):
    trial = Trial(rig, seed)
    aim = ("absorbing", *PHASES[1:], "recovering")[seed % 5]
    record_property("killed", trial.publishing(aim) if aim in PHASES else getattr(trial, aim)())
    assert depot(rig, "*.batch") == []
