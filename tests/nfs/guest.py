"""Runs a command in a guest, User-Mode Linux by default, that has mounted its own NFS export.

The guest sees the host's files read-only, and has no network outside itself. To try a command, from tests/:
python3 -m nfs.guest --version 4.2 -- sh -c 'grep nfs /proc/mounts'
"""

import argparse
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from nfs import qemu

# Paths in the guest: the server's folder, and each client's mount of it.
EXPORT = Path("/run/export")
MOUNT = Path("/run/share")
CLIENTS = (MOUNT, Path("/run/share2"), Path("/run/share3"))

_HERE = Path(__file__).resolve().parent
_PROGRAMS = ("linux.uml", "rpc.nfsd", "rpcbind", "mount.nfs", "modprobe", "busybox", "ip")


def missing_programs():
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    return [program for program in _PROGRAMS if not shutil.which(program, path=path)]


def export(options):
    """In the guest: changes the export's options."""
    subprocess.run(["exportfs", "-o", f"fsid=0,insecure,no_subtree_check,{options}", f"*:{EXPORT}"], check=True)


def run_in_guest(
    command, *, version="3", export_options="rw,no_root_squash", mount_options="hard", env=(), timeout=120, kernel="uml"
):
    """Returns a CompletedProcess, whose stdout is the console. Its status is -1 if the guest hung or crashed."""
    variables = {
        "NFS_VERSION": version,
        "NFS_EXPORT": EXPORT,
        "NFS_CLIENTS": " ".join(map(str, CLIENTS)),
        "NFS_EXPORT_OPTIONS": export_options,
        "NFS_MOUNT_OPTIONS": mount_options,
        "NFS_MODULES": qemu.modules().parent if kernel == "qemu" else "/usr/lib/uml/modules",
        "PYTHONPATH": _HERE.parent,
        "LANG": "C.UTF-8",
        **dict(env),
    }
    words = ["env", *(f"{key}={value}" for key, value in variables.items()), "sh", _HERE / "init.sh", *command]
    with tempfile.TemporaryDirectory(prefix="soakfs-guest-") as folder:
        init, console = Path(folder, "init"), Path(folder, "console")
        init.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, words))}\n")
        init.chmod(0o755)
        boot = ["linux.uml", "mem=2G", "rootfstype=hostfs", "ro", f"init={init}", f"uml_dir={folder}"]
        boot = qemu.command(Path(folder), init) if kernel == "qemu" else [*boot, "con=null", "con0=null,fd:1", "quiet"]
        with console.open("wb") as output:
            # The guest kernel signals its whole process group when it ends, so it gets its own.
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig=TERM", *boot],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        text = console.read_text(errors="replace")
    status = re.search(r"guest exit status: (\d+)", text)
    if not status:
        text += f"\nThe guest crashed, or did not finish in {timeout} s.\n"
    return subprocess.CompletedProcess(command, int(status[1]) if status else -1, text)


def main():
    parser = argparse.ArgumentParser(description=f"Run a command in a guest that has NFS at {MOUNT}.")
    parser.add_argument("--version", default="3", choices=("3", "4.0", "4.1", "4.2"))
    parser.add_argument("--export-options", default="rw,no_root_squash")
    parser.add_argument("--mount-options", default="hard")
    parser.add_argument("--timeout", type=float, default=120)
    parser.add_argument("--kernel", default="uml", choices=("uml", "qemu"))
    parser.add_argument("command", nargs="+")
    env = {key: value for key, value in os.environ.items() if key.startswith("SOAKFS_")}
    result = run_in_guest(**vars(parser.parse_args()), env=env)
    print(result.stdout, end="")
    return result.returncode


if __name__ == "__main__":
    sys.exit(main())
