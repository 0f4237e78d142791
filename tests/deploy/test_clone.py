"""A second build from nothing. It needs SOAKFS_LONG=1."""

import pytest

from deploy.examples import example
from deploy.project import assert_installs_through_fstab

pytestmark = [pytest.mark.heavy, pytest.mark.deadline(900)]


def test_install_from_a_clone(bare_node):
    bare_node.clone("/var/tmp/source")
    bare_node.sh("cd /var/tmp/source\n" + example("install.md", "From source") + "rm -r $PWD", timeout=800)
    assert_installs_through_fstab(bare_node)
