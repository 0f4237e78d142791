"""A share that hangs."""

import os
import time

import pytest

from mounted.rig import names, read_tree, sample_tree, write_tree
from mounted.system import wait_until

pytestmark = pytest.mark.one_engine


def test_work_status_and_timeouts_go_on_and_publishing_resumes(rig):
    (rig.backing / "home/project").mkdir(parents=True)
    mnt = rig.mount(options={"cache.ttl": "10ms", "cache.package_ttl": "10ms", "flush.delay": "300ms"})
    project = mnt / "home/project"
    assert names(project) == []
    write_tree(project, {"venv/first": b"first"})
    rig.share.hang()
    time.sleep(0.5)
    files = sample_tree(3, 30)
    write_tree(project / "venv", files)
    write_tree(project, {"beside": b"beside"})
    assert read_tree(project / "venv") == files | {"first": b"first"}
    assert rig.fs.status()["pending_files"] > len(files)
    for command in ["flush"], ["flush", "--durable"], ["unmount"]:
        result = rig.fs.run(*command, mnt, "--timeout", "100ms", check=False)
        assert result.returncode == 1 and "timed out" in result.stderr
    rig.share.resume()
    wait_until(lambda: rig.fs.status()["pending_files"] == 0, "publishing to resume")
    rig.settle()


def test_daemon_is_replaced_while_the_share_hangs(rig, mnt):
    write_tree(mnt, {"d/before": b""})
    rig.share.hang()
    rig.fs.kill_daemon()
    write_tree(mnt, {"d/after": b""})
    assert sorted(os.listdir(mnt / "d")) == ["after", "before"]
    rig.share.resume()
    rig.settle()
