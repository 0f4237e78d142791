"""The .deb, the RPM and the tarball, installed where no checkout is in sight."""

import re

import pytest

from deploy.examples import example
from deploy.project import assert_installs_through_fstab
from harness.paths import REPOSITORY, work_dir
from mounted.rig import run

pytestmark = [pytest.mark.heavy, pytest.mark.deadline(300)]


@pytest.fixture
def node(bare_node, packages):
    bare_node.sh(f"mkdir /var/tmp/build-package; cp {packages}/{{soakfs*,SHA256SUMS}} /var/tmp/build-package")
    bare_node.sh(f"mount -t tmpfs tmpfs {REPOSITORY}")
    return bare_node


def follow(node, heading):
    return node.sh("cd /var/tmp\n" + example("install.md", heading))


def test_release_is_built_as_the_manual_says_and_has_its_checksums(packages):
    command = example("install.md", "Build the packages").splitlines()[-1]
    assert command in (REPOSITORY / "tests/run").read_text()
    assert run("sha256sum", "--check", "SHA256SUMS", cwd=packages).count(": OK") == 6


def test_debs_pass_lintian(packages):
    assert run("lintian", "--allow-root", "--fail-on", "error,warning", *packages.glob("*.deb")) == ""


def test_deb(node):
    assert follow(node, "From the .deb").stderr == ""
    assert_installs_through_fstab(node)
    assert "is mounted" in node.sh("mount -a; dpkg --remove soakfs", code=1).stderr
    node.sh("soakfs unmount /mnt/vast; dpkg --verify soakfs; dpkg --remove soakfs; test ! -e /usr/sbin/mount.soakfs")


def test_rpm(node):
    """Debian's own packages meet its needs, but are not in rpm's database."""
    command = example("install.md", "From the RPM").replace("rpm ", "rpm --force-debian --nodeps ", 1)
    node.sh("cd /var/tmp\n" + command)
    assert_installs_through_fstab(node)
    assert "is mounted" in node.sh("mount -a; rpm --force-debian --erase soakfs", code=None).stderr
    node.sh("soakfs unmount --all; rpm --force-debian --erase soakfs; test ! -e /usr/sbin/mount.soakfs")


def test_tarball(node):
    follow(node, "From the tarball")
    assert_installs_through_fstab(node)
    node.sh("man -w soakfs mount.soakfs")
    assert not re.search(
        r"NEEDED +lib(?!(c|m|mount)\.)|GLIBC_2\.(3[5-9]|[4-9]\d)", node.sh("objdump -p /usr/local/bin/soakfs").stdout
    )


def test_arm64_program_starts_under_qemu(packages, tmp_path):
    run("tar", "-C", tmp_path, "-xf", *packages.glob("*aarch64.tar.gz"))
    program = "qemu-aarch64", "-L", work_dir() / "sysroot-arm64", tmp_path / "usr/local/bin/soakfs"
    commit = run("git", "-c", "safe.directory=*", "-C", REPOSITORY, "rev-parse", "--short", "HEAD").strip()
    assert re.fullmatch(rf"soakfs [\d.]+ \({commit}(-dirty)?\)\n", run(*program, "--version"))
    assert "size = 20G" in run(*program, "config", "--config", "/dev/null", "-osize=20 GiB")
