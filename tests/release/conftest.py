import os
from pathlib import Path

import pytest

from deploy.conftest import bare_node, can_mount, engine, folder, rig  # noqa: F401
from mounted.rig import cannot_run


@pytest.fixture
def packages():
    if "SOAKFS_PACKAGES" not in os.environ:
        cannot_run("the packages are not built; run tests/run release")
    return Path(os.environ["SOAKFS_PACKAGES"])
