"""Real installs with the default config: the share ends up as the mount, and works with no soakfs."""

import contextlib

import pytest

from mounted.installers import NEW, OLD, Environment, pins
from mounted.rig import write_tree

pytestmark = [pytest.mark.heavy, pytest.mark.deadline(300)]

PROJECT = {
    "pyproject.toml": b"""
[build-system]
requires = ["setuptools", "wheel"]
build-backend = "setuptools.build_meta"

[project]
name = "demo"
version = "1.0"
""",
    "src/demo/__init__.py": b"VALUE = 'first'\n",
}


@contextlib.contextmanager
def without_soakfs(rig):
    """Checks the share against the mount, then uncovers it."""
    rig.settle()
    rig.fs.unmount()
    yield
    rig.fs.start()


@pytest.fixture(
    params=["pip", "uv, cache on the share", "uv, cache on local disk"], ids=["pip", "uv-share", "uv-local"]
)
def env(request, rig):
    cache = rig.folder / "uv-cache" if "local" in request.param else rig.path / "home/.cache/tool"
    environment = Environment(request.param.split(",")[0], rig.path / "project/.venv", cache)
    rig.mount(None, options={})
    environment.create()
    return environment


def test_install_upgrade_uninstall(rig, env):
    packages = env.venv.glob("lib/python*/site-packages")
    env.install(*pins(OLD))
    env.assert_imports(OLD)
    with without_soakfs(rig):
        env.assert_imports(OLD)
        assert "2.17.2" in env.run(env.venv / "bin/pygmentize", "-V")

    env.install(*pins(NEW))
    env.assert_imports(NEW)
    with without_soakfs(rig):
        env.assert_imports(NEW)

    env.uninstall("pygments", "idna")
    with without_soakfs(rig):
        env.assert_imports({name: NEW[name] for name in ("jinja2", "markupsafe", "packaging")})
        left = [path.name.lower() for path in next(packages).iterdir()]
        assert not [name for name in left if name.startswith(("pygments", "idna", "~", "."))]


def test_upgrade_while_the_install_is_being_published(rig, env):
    env.install(*pins(OLD))
    flush = rig.start_publishing(latency_ms=2)
    env.install(*pins(NEW))
    assert flush.wait() == 0
    with without_soakfs(rig):
        env.assert_imports(NEW)


def test_editable_install(rig, env):
    project = env.venv.parent
    write_tree(project, PROJECT)
    env.install("--editable", project)
    assert env.evaluate("import demo; print(demo.VALUE)") == "first"
    write_tree(project, {"src/demo/__init__.py": b"VALUE = 'edited'\n"})
    assert env.evaluate("import demo; print(demo.VALUE)") == "edited"
    with without_soakfs(rig):
        assert env.evaluate("import demo; print(demo.VALUE)") == "edited"
