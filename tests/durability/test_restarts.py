"""A real install, while the daemon is replaced again and again."""

import pytest

from mounted.installers import NEW, Environment, pins
from mounted.system import wait_until

pytestmark = [pytest.mark.one_engine, pytest.mark.heavy, pytest.mark.deadline(300)]


def test_pip_install_across_ten_restarts(rig):
    env = Environment("pip", rig.path / "project/.venv", rig.path / "home/.cache/pip")
    mnt = rig.mount(None, options={})
    env.create()
    install = rig.child(env.install, *pins(NEW))
    daemons = set()
    for _ in range(10):
        # The count starts again with each daemon, so each one serves a part of the install.
        wait_until(lambda: rig.fs.status()["absorbed"] >= 10 or install.done(), "pip to go on", timeout=120)
        assert not install.done(), install.result()
        rig.fs.run("restart", mnt)
        daemons.add(rig.fs.status()["pid"])
    install.result()
    assert len(daemons) == 10
    rig.settle()
    rig.fs.unmount()
    env.assert_imports(NEW)
