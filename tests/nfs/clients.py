"""Runs in the guest: a large new folder is filled through several clients of the export.

As a program it times that at a round trip of 20 ms: python3 -m nfs.guest -- python3 -m nfs.clients
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from harness.mount import Soakfs
from mounted.rig import HELD, read_tree, write_tree
from nfs.guest import EXPORT, MOUNT

FILES = {str(number): b"%d" % number for number in range(600)}
# The guest mounts each NFSv4 client from a network namespace of its own.
IS_MOUNTED_HERE = os.environ["NFS_VERSION"] == "3" or "NFS_IN_CLIENT" in os.environ


def calls(*kinds):
    """Those that the share's own mount has made."""
    own = Path("/proc/self/mountstats").read_text().split(f" on {MOUNT} with fstype nfs")[1].split("\ndevice")[0]
    return sum(int(count) for kind in kinds for count in re.findall(rf"\b{kind}: (\d+)", own))


def soakfs(cache, clients):
    return Soakfs(MOUNT, cache, "[path /]\nmode = back\n", HELD | {"flush.clients": str(clients)})


@pytest.mark.parametrize("clients", [1, 4])
def test_large_folder_and_its_links_are_made_by_several_clients(tmp_path, clients):
    top = MOUNT / tmp_path.name
    with soakfs(tmp_path / "cache", clients) as fs:
        write_tree(top / "files", FILES)
        before = calls("CREATE", "OPEN")
        fs.flush()
        made = calls("CREATE", "OPEN") - before
        (top / "links").mkdir()
        for name in FILES:
            os.link(top / "files" / name, top / "links" / name)
        before = calls("LINK")
        fs.flush()
        linked = calls("LINK") - before
        assert read_tree(top / "files") == read_tree(top / "links") == FILES
        assert fs.status()["conflicts"] == []
        volumes = Path("/proc/net/nfsfs/volumes").read_text()
        fs.unmount()
    assert Path("/proc/net/nfsfs/volumes").read_text() == volumes
    assert read_tree(top / "links") == read_tree(EXPORT / top.name / "files") == FILES
    assert {path.stat().st_nlink for path in (EXPORT / top.name / "links").iterdir()} == {2}
    is_spread = clients > 1 and IS_MOUNTED_HERE
    assert (made < len(FILES) / 2, linked < len(FILES) / 2) == (is_spread, is_spread)


def main():
    subprocess.run(["modprobe", "-d", "/run/kernel", "sch_netem"], check=True)
    for clients in 1, 8:
        with tempfile.TemporaryDirectory() as cache, soakfs(Path(cache), clients) as fs:
            write_tree(MOUNT / "folder", {str(number): b"1" for number in range(1000)})
            subprocess.run(["tc", "qdisc", "add", "dev", "lo", "root", "netem", "delay", "10ms"], check=True)
            start = time.monotonic()
            fs.flush()
            print(f"1,000 files through {clients}: {time.monotonic() - start:.1f} s")
            subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)
        shutil.rmtree(MOUNT / "folder")


if __name__ == "__main__":
    main()
