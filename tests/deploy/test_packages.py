"""The .deb and the tarball, built from a clone and installed where no checkout is in sight."""

import re

import pytest

from deploy.examples import example
from deploy.project import assert_installs_through_fstab
from harness.paths import build_dir

pytestmark = [pytest.mark.heavy, pytest.mark.deadline(900)]


def test_deb_and_tarball(bare_node):
    node = bare_node
    node.clone("/var/tmp/source")
    node.sh("cd /var/tmp/source\n" + example("install.md", "Build the packages"), timeout=800)
    node.sh("cd /var/tmp; mkdir build-package; mv source/build-package/soakfs* build-package; rm -r source")

    assert node.sh("cd /var/tmp\n" + example("install.md", "From the .deb")).stderr == ""
    needed = node.sh("objdump -p /usr/bin/soakfs").stdout
    assert not re.search(r"NEEDED +lib(?!(c|m|mount)\.)|GLIBC_2\.(3[6-9]|[4-9]\d)", needed)
    assert_installs_through_fstab(node)
    assert "is mounted" in node.sh("mount -a; dpkg --remove soakfs", code=1).stderr
    node.sh("soakfs unmount /mnt/vast; dpkg --verify soakfs; dpkg --remove soakfs; test ! -e /usr/sbin/mount.soakfs")

    node.sh("cd /var/tmp\n" + example("install.md", "From the tarball"))
    node.sh("mount -a; touch /mnt/vast/f; soakfs unmount /mnt/vast; man -w soakfs")
    assert (node.backing / "f").exists()


def test_destdir_gets_all_and_is_named_nowhere(bare_node):
    bare_node.sh(f"meson install -C {build_dir()} --no-rebuild --quiet", DESTDIR="/var/tmp/staged")
    assert not bare_node.file("/usr/local/bin/soakfs").exists()
    assert bare_node.file("/var/tmp/staged/usr/sbin/mount.soakfs").readlink().as_posix() == "/usr/local/bin/soakfs"
    bare_node.sh("grep -rIE 'staged|@[a-z]+dir@' /var/tmp/staged/usr/local/{bin,lib,share/soakfs}", code=1)
