"""Boots systemd as the first process of the NFS guest, and shuts it down with a full queue. It needs SOAKFS_LONG=1."""

import os
import subprocess
from pathlib import Path

import pytest

from deploy.examples import example
from deploy.node import HELD_CONFIG
from harness.paths import build_dir
from mounted.rig import cannot_run
from nfs.guest import EXPORT, missing_programs, run_in_guest

pytestmark = pytest.mark.heavy

FSTAB = example("install.md", "With fstab")
UNIT = "soakfs@mnt-vast"
WORK = f"""
test "$(findmnt -no FSTYPE /mnt/vast | xargs)" = 'nfs4 fuse.soakfs'
systemctl reload {UNIT}
systemctl is-active {UNIT}
cp -r /usr/lib/python3.11/email /usr/lib/python3.11/encodings /mnt/vast
soakfs status /mnt/vast
test -z "$(ls {EXPORT}/export)"
touch /run/worked
"""
# The share must outlast a supervisor that is killed, and one that cannot start.
MISHAPS = f"""
systemctl kill --signal KILL {UNIT}
until [ "$(systemctl show -P NRestarts {UNIT}) $(systemctl is-active {UNIT})" = '1 active' ]; do sleep 0.2; done
systemctl stop {UNIT}
echo nonsense >>/etc/soakfs.conf
if systemctl start {UNIT}; then exit 1; fi
test "$(findmnt -no FSTYPE /mnt/vast)" = nfs4
journalctl --sync
journalctl -t soakfs | grep 'soakfs.conf:'
sed -i /nonsense/d /etc/soakfs.conf
systemctl start {UNIT}
"""
# A line that covers a folder of a share is a mount unit of systemd's own.
SUBFOLDER = """
nas:/other /mnt/other nfs _netdev 0 0
soakfs /mnt/other/home soakfs config=/etc/soakfs.conf,_netdev,x-systemd.requires-mounts-for=/mnt/other 0 0
"""
SUBFOLDER_WORK = f"""
soakfs status /mnt/other/home
cp -r /usr/lib/python3.11/json /mnt/other/home
test -z "$(ls {EXPORT}/other/home)"
"""
JUDGE = f"""
test -e /run/worked
test -z "$(findmnt -n /mnt/vast)"
for name in email encodings; do diff -r /usr/lib/python3.11/$name {EXPORT}/export/$name; done
if grep -q other /etc/fstab; then diff -r /usr/lib/python3.11/json {EXPORT}/other/home/json; fi
"""


@pytest.mark.parametrize(
    ("fstab", "work"),
    [
        (FSTAB + SUBFOLDER, SUBFOLDER_WORK + WORK),
        (FSTAB.splitlines()[0], example("install.md", "With systemd") + MISHAPS + WORK),
    ],
    ids=["fstab", "enabled"],
)
def test_shutdown_leaves_everything_on_the_share(tmp_path, fstab, work):
    if missing_programs() or os.geteuid() or not Path("/usr/lib/systemd/systemd").exists():
        cannot_run("this needs root, and what tools/install-deps installs")
    subprocess.run(["meson", "install", "-C", build_dir(), "--no-rebuild", "--destdir", tmp_path], check=True)
    for name, text in {"fstab": fstab + "\n", "soakfs.conf": HELD_CONFIG, "work": work, "judge": JUDGE}.items():
        (tmp_path / name).write_text(text)
    result = run_in_guest(["exec", "sh", Path(__file__).with_name("boot.sh"), tmp_path], timeout=180)
    assert result.returncode == 0 and "ordering cycle" not in result.stdout, result.stdout
