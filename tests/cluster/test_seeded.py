"""Two users on each of three nodes work at random while an observer watches the server's side of the share."""

import os
import random

import pytest

from cluster.nodes import results
from cluster.seeded import FOLDERS, Plan, Watcher
from mounted.rig import HELD
from mounted.system import ANA, BEN, ROOT

SEEDS = range(int(os.environ.get("SOAKFS_SEEDS", 1)))
STEPS = 80


@pytest.mark.deadline(180)
@pytest.mark.parametrize("seed", SEEDS)
def test_whole_ordered_and_nothing_lost(cluster, engine, seed):
    for name in FOLDERS:
        cluster.home(name, ROOT, 0o777)
    nodes, program = cluster.mount(3, "back", HELD, latency_ms=1), cluster.program()
    chance = random.Random(f"{seed} back {engine}")
    workers = {f"{node.folder.name}u{user.uid}": (node, user) for node in nodes for user in (ANA, BEN)}
    plans = {name: Plan(chance, name, user.uid, STEPS) for name, (_, user) in workers.items()}

    def work(name):
        return plans[name].run(cluster.path, cluster.backing, program)

    watcher = Watcher(cluster.backing, plans.values())
    children = [node.start(work, name, user=user) for name, (node, user) in workers.items()]
    changes = 0
    while not all(child.done() for child in children):
        changes += watcher.look()
    claims = sum(results(children), [])
    flushes = [node.start_flush() for node in nodes]
    while any(flush.poll() is None for flush in flushes):
        changes += watcher.look()
    assert changes > 5, "the observer must see the work in progress"
    for node in nodes:
        status = node.fs.status()
        assert (status["errors"], status["pending_files"]) == ([], 0)
    watcher.check_end(claims)
    nodes[-1].catch_up(1)
    nodes[-1].assert_current()
