"""Real pip and uv on several nodes and for several users, under the default config."""

import json
import multiprocessing
import os

import pytest

from cluster.nodes import results
from harness.tools import python
from mounted.installers import NEW, Environment, pins
from mounted.rig import names, run
from mounted.system import ANA, BEN, TEAM, User, wait_until
from mounted.trees import snapshot

pytestmark = [pytest.mark.heavy, pytest.mark.one_engine, pytest.mark.deadline(300)]

SMALL = {name: NEW[name] for name in ("idna", "jinja2", "markupsafe", "packaging")}


@pytest.fixture
def environment(cluster):
    """Makes an Environment, in a node's own process, from paths on the share."""
    programs = cluster.installers()
    return lambda venv, cache="uv-cache", tool="uv": Environment(
        tool, cluster.path / venv, cluster.path / cache, programs
    )


def install(env, versions=SMALL):
    env.create()
    env.install(*pins(versions))


def assert_complete(root, venv):
    """Every file that the installer recorded is there at its size."""
    (packages,) = (root / venv).glob("lib/python*/site-packages")
    records = list(packages.glob("*.dist-info/RECORD"))
    assert len(records) == len(SMALL)
    for record in records:
        for line in record.read_text().splitlines():
            name, _, size = line.rsplit(",", 2)
            assert not size or (packages / name).stat().st_size == int(size), name


def assert_right(cluster, environment, *venvs):
    """Checks the venvs from a node without soakfs."""
    cluster.settle()
    node = cluster.plain_node()
    for venv in venvs:
        assert_complete(cluster.backing, venv)
        node.call(lambda venv: environment(venv).assert_imports(SMALL), venv)


def test_two_users_install_at_once(cluster, environment):
    cluster.home("ana", ANA, 0o700)
    cluster.home("team", User(0, TEAM), 0o2770)
    (node,) = cluster.mount(1)
    cluster.squash_root()
    jobs = [(ANA, "ana", "pip", ANA.gid), (BEN, "team", "uv", TEAM)]

    def work(home, tool):
        env = environment(f"{home}/venv", f"{home}/cache", tool)
        install(env)
        env.assert_imports(SMALL)

    results(node.start(work, home, tool, user=user) for user, home, tool, _ in jobs)
    cluster.settle()
    for user, home, _, group in jobs:
        assert_complete(cluster.backing, f"{home}/venv")
        assert {entry.owner for entry in snapshot(cluster.backing / home).values()} == {(user.uid, group)}


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("imports", [False, True], ids=["idle", "after-import"])
def test_marker_is_never_seen_before_the_install(cluster, environment, tool, imports):
    def work():
        env = environment("venv", tool=tool)
        install(env)
        if imports:
            env.assert_imports(SMALL)
        run("touch", cluster.path / "done")

    def wait(root):
        wait_until(lambda: "done" in names(root), "the marker", timeout=200)
        assert_complete(root, "venv")

    installer, waiter = cluster.mount(2, latency_ms=1)
    results([installer.start(work), waiter.start(wait, cluster.path)])
    cluster.settle()


def test_eight_nodes_import_from_one_fresh_venv(cluster, environment):
    nodes = cluster.mount(8, latency_ms=1)
    nodes[0].call(lambda: install(environment("venv")))
    nodes[0].fs.flush()
    results(node.start(lambda: environment("venv").assert_imports(SMALL)) for node in nodes)
    cluster.settle()
    assert list(cluster.backing.glob("venv/lib/*/site-packages/jinja2/__pycache__/environment.*.pyc"))
    assert_right(cluster, environment, "venv")


@pytest.mark.parametrize("cache", ["uv-cache", ".cache/uv"])
def test_eight_nodes_share_one_uv_cache(cluster, environment, cache):
    nodes = cluster.mount(8, latency_ms=1)
    barrier = multiprocessing.Barrier(len(nodes))

    def work(venv):
        barrier.wait(60)
        install(environment(venv, cache))

    venvs = [f"venv{index}" for index in range(len(nodes))]
    results(node.start(work, venv) for node, venv in zip(nodes, venvs, strict=True))
    cluster.settle()
    # What is left must serve as a cache.
    cluster.plain_node().call(lambda: install(environment("later", cache)))
    assert_right(cluster, environment, *venvs, "later")


@pytest.mark.parametrize("cache", ["shared", "local"])
def test_two_nodes_sync_one_project(cluster, cache):
    wheels, uv = cluster.installers()
    (cluster.backing / "project").mkdir()
    (cluster.backing / "project/pyproject.toml").write_text(
        f'[project]\nname = "demo"\nversion = "1"\nrequires-python = "==3.11.*"\n'
        f"dependencies = {json.dumps(pins(SMALL))}\n"
        f'[tool.uv]\nno-index = true\nfind-links = ["{wheels}"]\n'
    )

    def uv_on(node, *commands):
        variables = {
            "PATH": os.defpath,
            "TMPDIR": node.folder / "tmp",
            "UV_CACHE_DIR": cluster.path / "uv-cache" if cache == "shared" else node.folder / "uv-cache",
            "UV_OFFLINE": "1",
            "UV_PYTHON": python(),
        }
        return node.start(lambda: [run(uv, *args, env=variables, cwd=cluster.path / "project") for args in commands])

    # uv guards the making of a venv with a lock in /tmp, so on any share two nodes would race for that part.
    uv_on(cluster.plain_node(), ["venv"], ["lock"]).result()
    code = "import jinja2, markupsafe._speedups, idna, packaging; print(jinja2.__version__)"
    children = [uv_on(node, ["sync"], ["run", "python", "-c", code]) for node in cluster.mount(2, latency_ms=1)]
    assert results(children) == [["", SMALL["jinja2"] + "\n"]] * 2
    cluster.settle()
    assert_complete(cluster.backing, "project/.venv")
