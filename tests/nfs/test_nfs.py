"""soakfs over the kernel's NFS client and server."""

import os

import pytest

from harness.paths import build_dir, soakfs_binary, work_dir
from harness.tools import python, uv
from mounted.installers import wheels
from mounted.model.chooser import XATTR_OPERATIONS
from mounted.rig import ENGINES, cannot_run
from nfs.guest import EXPORT, MOUNT, missing_programs, run_in_guest

pytestmark = pytest.mark.heavy

# Each engine meets both versions between the two tests, without a guest for every pair.
VERSIONS = ("3", "4.2")


def succeed_in_guest(*command, **kwargs):
    if missing := missing_programs():
        cannot_run(f"{', '.join(missing)} missing; run tools/install-deps")
    if os.geteuid() != 0:
        cannot_run("the guest needs root to read the host's files")
    if not soakfs_binary().exists():
        cannot_run(f"{soakfs_binary()} is not built")
    result = run_in_guest(command, env={"SOAKFS_BUILD": build_dir(), "SOAKFS_WORK": work_dir()}, timeout=300, **kwargs)
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.mark.parametrize(("engine", "version"), list(zip(ENGINES, VERSIONS, strict=False)))
def test_install(engine, version):
    succeed_in_guest(python(), "-m", "nfs.install", engine, wheels(), uv(), version=version)


@pytest.mark.parametrize(("engine", "version"), list(zip(ENGINES, reversed(VERSIONS), strict=False)))
def test_model(engine, version):
    # The export is a tmpfs, which has no user xattrs in the guest's kernel.
    args = [f"--without={name}" for name in XATTR_OPERATIONS]
    args += [f"--path={MOUNT}", f"--backing={EXPORT}", f"--engine={engine}", "--mode=back", "--ops=1500"]
    output = succeed_in_guest(python(), "-m", "mounted.model", *args, "--round-ops=200", version=version)
    assert "operations agreed" in output
