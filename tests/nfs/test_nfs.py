"""soakfs over the kernel's NFS client and server."""

import os

import pytest

from harness.paths import REPOSITORY, build_dir, soakfs_binary, work_dir
from harness.tools import python, uv
from mounted.installers import wheels
from mounted.model.chooser import XATTR_OPERATIONS
from mounted.rig import ENGINES, cannot_run
from nfs import qemu
from nfs.guest import EXPORT, MOUNT, missing_programs, run_in_guest

pytestmark = pytest.mark.heavy

# Each engine meets both versions between the two tests, without a guest for every pair.
VERSIONS = ("3", "4.2")
PYTEST = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "--color=no", "--durations=10")

# The guest is slow, so by default it runs the part of tests/cluster that leans most on the share's own behaviour.
LONG = os.environ.get("SOAKFS_LONG") == "1"
CLUSTER_TESTS = [
    "test_real_server",
    "two_users_install",
    "package and (private_files or setgid or acls)",
    "stale_handle or successor or just_made or (taken_away and removed)",
    "queued_lock_file or read_only_descriptor or (flock and (excludes or exit)) or (counter and auto)",
    "one_winner and idle",
    "test_hard_links and not unlink",
    "test_handoffs",
    "test_trash and (at_once or just_added)",
    "test_leases and (long_install or next_reader or root_squash or (just_looked and install) or follows)",
]


def succeed_in_guest(*command, env=(), **kwargs):
    if missing := missing_programs():
        cannot_run(f"{', '.join(missing)} missing; run tools/install-deps --all")
    if os.geteuid() != 0:
        cannot_run("the guest needs root to read the host's files")
    if not soakfs_binary().exists():
        cannot_run(f"{soakfs_binary()} is not built")
    env = {"SOAKFS_BUILD": build_dir(), "SOAKFS_WORK": work_dir(), **dict(env)}
    result = run_in_guest(command, env=env, timeout=1800 if LONG else 1200, **kwargs)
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


@pytest.mark.parametrize(("engine", "version"), list(zip(ENGINES, VERSIONS, strict=False)))
def test_cluster(engine, version):
    """Runs tests/cluster in one guest, whose clients are the nodes."""
    env = {"SOAKFS_ENGINES": engine, "SOAKFS_WHEELS": wheels(), "SOAKFS_UV": uv(), "CI": "true"}
    chosen = " or ".join(f"({tests})" for tests in CLUSTER_TESTS + ["not heavy"] * LONG)
    print(succeed_in_guest(python(), *PYTEST, "-k", chosen, REPOSITORY / "tests/cluster", version=version, env=env))


@pytest.mark.parametrize(("version", "chosen"), [("3", ""), ("4.2", "nested")])
def test_fleet(version, chosen):
    print(succeed_in_guest(python(), *PYTEST, REPOSITORY / "tests/nfs/fleet.py", "-k", chosen, version=version))


@pytest.mark.parametrize(("version", "is_in_client"), [("3", False), ("4.2", False), ("4.2", True)])
def test_clients(version, is_in_client):
    enter = ["nsenter", "--net=/run/netns/client1", "env", "NFS_IN_CLIENT=1"] * is_in_client
    print(succeed_in_guest(*enter, python(), *PYTEST, REPOSITORY / "tests/nfs/clients.py", version=version))


def conform(part, **kwargs):
    tests = REPOSITORY / f"tests/conformance/test_{part}.py"
    print(succeed_in_guest(python(), *PYTEST, tests, env={"SOAKFS_ENGINES": "auto"}, **kwargs))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("part", ["rights", "identity", "flags_and_locks"])
def test_conformance(version, part):
    conform(part, version=version)


@pytest.mark.skipif(not LONG, reason="emulation is slow; set SOAKFS_LONG=1")
@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("part", ["rights", "identity", "flags_and_locks"])
def test_conformance_with_passthrough(version, part):
    if not qemu.is_installed():
        cannot_run("run tools/install-deps --long")
    conform(part, version=version, kernel="qemu")
