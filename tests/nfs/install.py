"""Runs in the guest: one real install through soakfs, checked against the export. install.py ENGINE WHEELS UV"""

import sys
from pathlib import Path

from harness.mount import Soakfs
from mounted import trees
from mounted.installers import NEW, OLD, Environment, pins
from nfs.guest import EXPORT, MOUNT

PACKAGES = ("jinja2", "markupsafe")


def settle(fs):
    fs.flush()
    status = fs.status()
    assert (status["pending_files"], status["errors"], status["conflicts"]) == (0, [], []), status
    found = trees.share_differences(trees.snapshot(MOUNT), EXPORT)
    assert not found, trees.describe(found)
    left = [path for path in EXPORT.rglob("*") if path.name.startswith((".nfs", ".soakfs-"))]
    assert not left, left


def main(engine, wheels, uv):
    env = Environment("uv", MOUNT / "venv", MOUNT / "uv-cache", (wheels, uv))
    with Soakfs(MOUNT, Path("/run/cache"), options={"flush.engine": engine}) as fs:
        try:
            assert fs.status()["engine"] == engine
            env.create()
            for release in OLD, NEW:
                versions = {name: release[name] for name in PACKAGES}
                env.install(*pins(versions))
                settle(fs)
            fs.unmount()
        finally:
            print(fs.log())
    env.assert_imports(versions)


if __name__ == "__main__":
    main(*sys.argv[1:])
