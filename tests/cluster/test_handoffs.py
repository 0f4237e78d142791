"""Three nodes hand work to each other at random: first all plain, then two with soakfs. The results must agree."""

import contextlib
import errno
import multiprocessing
import os
import random
import shutil
import time
from collections.abc import Callable
from typing import NamedTuple

import pytest

from cluster.nodes import CLAIMS, NFS_VERSION, results
from cluster.venvs import SITE, VENV, install, make_venv, uninstall
from mounted.rig import HELD, names, read_tree, write_tree

pytestmark = [pytest.mark.one_engine, pytest.mark.deadline(240)]

SEEDS = range(int(os.environ.get("SOAKFS_SEEDS", 1)))
ROUNDS = 10 if NFS_VERSION else 24
NODES = 3
TTL = 0.02


class Step(NamedTuple):
    """Each of `nodes` calls `action(root, *args)` in a new process, and all at once."""

    nodes: tuple[int, ...]
    action: Callable
    args: tuple = ()

    def __str__(self):
        return f"{self.action.__name__}{self.args} on {self.nodes}"


def refresh(folder):
    """An NFS client remembers names and misses until it opens their folder, so a job does that first."""
    for _ in os.walk(folder):
        pass


def write_shards(root, name, count, stamp):
    write_tree(root / "out" / name, {f"shard{index}": f"{stamp} {index}".encode() for index in range(count)})
    (root / "out/latest").write_text(name)


def rename_output(root, name, new_name):
    (root / "out" / name).rename(root / "out" / new_name)
    (root / "out/latest.new").write_text(new_name)
    (root / "out/latest.new").rename(root / "out/latest")


def remove_output(root, name):
    shutil.rmtree(root / "out" / name)


def read_outputs(root):
    return names(root / "out"), read_tree(root / "out")


def post_tasks(root, count):
    shutil.rmtree(root / "work")
    write_tree(root / "work/tasks", {str(index): b"" for index in range(count)})
    (root / "work/claims").mkdir()


def claim_tasks(root, how, count):
    """Each process tries them in an order of its own, so each has runs of wins."""
    won = []
    for task in random.Random(os.getpid()).sample(range(count), count):
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            CLAIMS[how](root / f"work/tasks/{task}", root / f"work/claims/{task}")
            won.append(task)
    return won


def install_package(root, name, version, modules):
    return install(root / SITE, name, version, modules)


def uninstall_package(root, name):
    return uninstall(root / SITE, name)


def read_packages(root):
    return names(root / SITE), read_tree(root / SITE)


IN_TREE = install_package, uninstall_package, read_packages


class Script:
    """Random rounds. In most, one node makes a change and then another reads."""

    def __init__(self, seed, kinds):
        self.chance = random.Random(seed)
        self.steps, self.outputs = [], set()
        for number in range(1, ROUNDS + 1):
            writer, reader = self.chance.sample(range(NODES), 2)
            self.chance.choice(kinds)(self, number, (writer,), (reader,))

    def hand_off(self, number, writer, reader):
        old = self.chance.choice(sorted(self.outputs) or [None])
        how = self.chance.choice(["write", "overwrite", "rename", "remove"]) if old else "write"
        if how in ("write", "overwrite"):
            name = old if how == "overwrite" else f"run{number}"
            self.outputs.add(name)
            self.steps.append(Step(writer, write_shards, (name, self.chance.choice([3, 40]), number)))
        elif how == "rename":
            self.outputs ^= {old, f"run{number}"}
            self.steps.append(Step(writer, rename_output, (old, f"run{number}")))
        else:
            self.outputs.remove(old)
            self.steps.append(Step(writer, remove_output, (old,)))
        self.steps.append(Step(reader, read_outputs))

    def claim(self, number, writer, reader):
        how, count = self.chance.choice(list(CLAIMS)), self.chance.choice([5, 60])
        self.steps.append(Step(writer, post_tasks, (count,)))
        self.steps.append(Step(tuple(range(NODES)), claim_tasks, (how, count)))

    def change_package(self, number, writer, reader):
        name = self.chance.choice(["alpha", "beta"])
        if self.chance.random() < 0.25:
            self.steps.append(Step(writer, uninstall_package, (name,)))
        else:
            self.steps.append(Step(writer, install_package, (name, number, self.chance.choice([2, 12]))))
        # Otherwise the next installer is the first to meet this one's queue.
        if self.chance.random() < 0.75:
            self.steps.append(Step(reader, read_packages))


def assert_nothing_replaced(site, newest, installed):
    """What a plain node could find while an install is on its way: no old version, and no record before its files."""
    for name, version in newest.items():
        text = f"version = {version}\n"
        records = [record for record in names(site) if record.startswith(f"{name}-")]
        assert records in ([], [f"{name}-{version}.dist-info"])
        if records and name in installed:
            assert len(names(site / name)) == installed[name] + 1
        with contextlib.suppress(FileNotFoundError):
            for module in names(site / name):
                assert module.startswith(".") or (site / name / module).read_text() == text, f"{name}/{module}"


def perform(cluster, step, root):
    """Returns the step's result, or the name of its error. The wins of nodes that race are put together."""
    barrier = multiprocessing.Barrier(len(step.nodes))

    def act(node):
        if step.action not in IN_TREE:
            refresh(root / ("work" if step.action in (post_tasks, claim_tasks) else "out"))
        elif not node.fs:
            refresh(root / SITE)
        barrier.wait(60)
        try:
            return step.action(root, *step.args)
        except OSError as error:
            return [errno.errorcode[error.errno]]

    nodes = [cluster.nodes[number] for number in step.nodes]
    if step.action not in IN_TREE or not nodes[0].fs:
        # Past `ttl`, and past the tick of the server's clock in which a client last saw a folder.
        time.sleep(TTL + 0.03)
    found = results(node.start(act, node) for node in nodes)
    return found[0] if len(nodes) == 1 else sorted(sum(found, []), key=str)


def play(cluster, steps, name):
    """Yields each step's result, and then what the share holds."""
    on_share = cluster.backing / name
    make_venv(on_share / VENV)
    for folder in "out", "work":
        (on_share / folder).mkdir()
    newest, installed = {}, {}
    for step in steps:
        if step.action in IN_TREE and not cluster.nodes[step.nodes[0]].fs:
            # A plain node knows no leases. It gets the weaker promise at once, and the rest after a flush.
            assert_nothing_replaced(on_share / SITE, newest, installed)
            cluster.settle()
        yield perform(cluster, step, cluster.path / name)
        if step.action is install_package:
            newest[step.args[0]], installed[step.args[0]] = step.args[1:]
        elif step.action is uninstall_package:
            installed.pop(step.args[0], None)
        if step.action in IN_TREE:
            assert_nothing_replaced(on_share / SITE, newest, installed)
    cluster.settle()
    yield sorted(str(path.relative_to(on_share)) for path in on_share.rglob("*")), read_tree(on_share)


def assert_same_as_plain(cluster, steps, options):
    nodes = [cluster.plain_node() for _ in range(NODES)]
    expected = list(play(cluster, steps, "plain"))
    for node in nodes[:-1]:
        node.mount(None, options)
    for node in nodes:
        if node.share:
            node.share.set_latency(1)
    found = play(cluster, steps, "mixed")
    for number, (step, ours, theirs) in enumerate(zip([*steps, "the end"], found, expected, strict=True)):
        assert ours == theirs, f"step {number}, {step}, after:\n" + "\n".join(map(str, steps[:number]))


@pytest.mark.parametrize("seed", SEEDS)
def test_handoffs_claims_and_installs_give_the_plain_shares_results(cluster, seed):
    """With so long a delay, waiting out `ttl` cannot hide a change that was absorbed."""
    script = Script(seed, [Script.hand_off, Script.hand_off, Script.claim, Script.change_package])
    assert_same_as_plain(cluster, script.steps, HELD | {"cache.ttl": f"{TTL}s"})


@pytest.mark.parametrize("seed", SEEDS)
def test_installs_give_the_plain_shares_results_with_no_config_and_no_pause(cluster, seed):
    assert_same_as_plain(cluster, Script(seed, [Script.change_package]).steps, {})
