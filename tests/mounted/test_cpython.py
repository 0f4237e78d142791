"""CPython's own filesystem tests do as well on the mount as on the plain share."""

import json
import subprocess
from pathlib import Path

import pytest

from harness.tools import python
from mounted.rig import cannot_run, run

pytestmark = [pytest.mark.heavy, pytest.mark.deadline(300)]

RUNNER = Path(__file__).with_name("cpython_outcomes.py")


def outcomes(rig, module, name):
    folder, output = rig.path / name, rig.folder / f"{name}.json"
    folder.mkdir()
    # Some of the tests change to another user.
    folder.chmod(0o1777)
    env = {"PATH": "/usr/bin:/bin", "TMPDIR": str(folder), "LANG": "C.UTF-8", "HOME": "/nonexistent"}
    run(python(), "-I", RUNNER, module, output, cwd=folder, env=env)
    return json.loads(output.read_text())


@pytest.mark.parametrize("module", ["test_os", "test_shutil", "test_posix", "test_tempfile", "test_mmap", "test_fcntl"])
def test_nothing_that_passes_on_the_share_fails_on_the_mount(rig, module):
    if subprocess.run([python(), "-I", "-c", "import test.test_fcntl"], capture_output=True).returncode != 0:
        cannot_run("libpython3.11-testsuite is not installed")
    rig.start_share()
    on_share = outcomes(rig, module, "plain")
    assert len(on_share["passed"]) >= 5
    rig.mount("back", options={})
    on_mount = outcomes(rig, module, "cover")
    lost = sorted(set(on_share["passed"]) - set(on_mount["passed"]))
    reasons = [f"{test}:\n{why}" for test, why in on_mount["others"].items() if test.startswith(tuple(lost))]
    assert not lost, "\n".join(reasons)
    rig.settle()
