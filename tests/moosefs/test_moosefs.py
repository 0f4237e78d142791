"""Runs the conformance suite, and the cluster's hand-offs and claims, on MooseFS."""

import os
import subprocess

import pytest

from harness.paths import REPOSITORY, work_dir
from harness.tools import python
from mounted.rig import cannot_run

pytestmark = pytest.mark.heavy

PARTS = {
    "rights": ["tests/conformance/test_rights.py"],
    "identity": ["tests/conformance/test_identity.py"],
    "flags-and-locks": ["tests/conformance/test_flags_and_locks.py"],
    "hand-offs": ["tests/cluster/test_handoffs.py"],
}
# These steps follow each other within the second for which a client keeps answers, so the plain share's would vary.
CLIENT_OPTIONS = {"hand-offs": "mfsattrcacheto=0,mfsdirentrycacheto=0"}


@pytest.mark.parametrize("part", PARTS)
def test_on_moosefs(part):
    if os.geteuid() != 0 or not (work_dir() / "moosefs/mfsmount").exists():
        cannot_run("this needs root, and MooseFS from tools/install-deps --all")
    command = [python(), "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *PARTS[part]]
    result = subprocess.run(
        [REPOSITORY / "tests/moosefs/serve", *command],
        cwd=REPOSITORY,
        env=os.environ
        | {"SOAKFS_ENGINES": "auto", "SOAKFS_WORK": str(work_dir()), "MOOSEFS_OPTIONS": CLIENT_OPTIONS.get(part, "")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stdout
    print(result.stdout)
