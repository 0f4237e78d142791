"""A throwaway system: namespaces of its own, in which /usr, /etc and /var are overlays and the network is loopback."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.paths import REPOSITORY, build_dir, simshare_binary
from mounted.system import ROOT, sanitizer_report, wait_until

SHARE = "/mnt/vast"
HELD_CONFIG = "[flush]\ndelay = 600s\nmax_delay = 600s\n\n[path /]\nmode = back\n"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
_NAMESPACES = ("--mount", "--pid", "--net", "--uts", "--ipc")


class Node:
    def __init__(self, rig):
        self.rig = rig
        self.backing = rig.backing
        (rig.folder / "node").mkdir()
        self._simshare = shutil.copy(simshare_binary(), rig.folder)  # a test may hide the checkout
        command = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc", "bash"]
        command += [Path(__file__).with_name("node.sh"), rig.folder / "node", rig.path, REPOSITORY]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": PATH})
        assert self._holder.stdout.readline() == b"ready\n"
        self._init = Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children").read_text().strip()

    def close(self):
        self.rig.share.resume()
        self._holder.communicate(timeout=30)

    def install(self):
        """Installs the build under test, which must have the default prefix."""
        self.sh(f"meson install -C {build_dir()} --no-rebuild --quiet")

    def clone(self, folder):
        """Gives the node a clone of the repository, with the edits that are not yet committed."""
        git = f"git -c safe.directory='*' -C {REPOSITORY}"
        self.sh(f"{git} clone --quiet --depth 1 file://{REPOSITORY} {folder}")
        self.sh(f"{git} diff --binary HEAD | git -C {folder} apply --allow-empty")

    def add_share(self, name, backing=None):
        """Mounts another simulated share at /mnt/NAME, and returns the server's side of it."""
        backing = backing or self.rig.folder / name
        backing.mkdir(exist_ok=True)
        self.sh(f"mkdir /mnt/{name}; setsid --fork {self._simshare} {backing} /mnt/{name}")
        wait_until(lambda: self.mounts(f"/mnt/{name}"), "the share")
        return backing

    def file(self, path):
        """The node's file, as this process can reach it."""
        return Path(f"/proc/{self._init}/root{path}")

    def _command(self, script, user, env):
        words = ["nsenter", "--target", self._init, *_NAMESPACES]
        if user != ROOT:
            groups = f"--groups={','.join(map(str, user.groups))}" if user.groups else "--clear-groups"
            words += ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", groups]
        variables = [f"{name}={value}" for name, value in {"PATH": PATH, "HOME": "/var/tmp", **env}.items()]
        return [*words, "env", "-i", *variables, "bash", "-euc", script]

    def sh(self, script, code=0, user=ROOT, timeout=50, **env):
        """Runs a script, which must exit with `code` unless that is None."""
        # Files, not pipes: a daemon may keep them open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            command = self._command(script, user, env)
            result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, timeout=timeout)
            out.seek(0)
            err.seek(0)
            result.stdout, result.stderr = out.read(), err.read()
        assert code in (None, result.returncode), f"{script}\nexited with {result.returncode}:\n{result}"
        assert not sanitizer_report(result.stderr)
        return result

    def start(self, script, user=ROOT, **env):
        process = subprocess.Popen(self._command(script, user, env), stdin=subprocess.DEVNULL)
        self.rig.stack.callback(process.wait)
        return process

    def mounts(self, path=SHARE):
        """The types mounted there, lowest first."""
        return self.sh(f"findmnt --noheadings --output FSTYPE --mountpoint '{path}'", code=None).stdout.split()

    def mount_held(self):
        self.file("/etc/soakfs.conf").write_text(HELD_CONFIG)
        self.sh(f"soakfs mount {SHARE}")

    def kill_soakfs(self):
        """Kills the daemon and its supervisor, and waits until the cache is free."""
        group = self.sh(f"ps -o pgid= -p {self.status()['pid']}").stdout.strip()
        self.sh(f"kill -KILL -- -{group}; flock /var/lib/soakfs/mnt-vast true")

    def status(self):
        return json.loads(self.sh(f"soakfs status {SHARE} --json").stdout)
