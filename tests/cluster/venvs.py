"""A small venv, an installer for it, and ways to keep that installer's work unpublished."""

import contextlib
import multiprocessing
import os
import shutil
import time
from pathlib import Path

from mounted.rig import write_tree
from mounted.system import ROOT, wait_until

VENV = Path("project/venv")
PACKAGES = Path("lib/python3/site-packages")
SITE = VENV / PACKAGES
LEASE = ".soakfs-lease"

# Publishing takes some tenths of a second for each file.
SLOW = {"flush.iops": "20"}
IMPATIENT = {"share.lease_timeout": "3s"}


def make_venv(venv, user=ROOT):
    """Makes an empty venv, and gives `user` all of the folder that holds it."""
    (venv / PACKAGES).mkdir(parents=True)
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\n")
    for path in venv.parent, *venv.parent.rglob("*"):
        os.chown(path, user.uid, user.gid)


def package(name="pkg", version=1, modules=5):
    """A package's files, in the order in which they are installed."""
    text = f"version = {version}\n".encode()
    files = {f"{name}/m{index}.py": text for index in range(modules)} | {f"{name}/__init__.py": text}
    record = {"METADATA": text, "INSTALLER": b"test\n", "RECORD": "\n".join(files).encode()}
    return files | {f"{name}-{version}.dist-info/{file}": content for file, content in record.items()}


def uninstall(site, name="pkg"):
    """Returns the records that it found."""
    records = sorted(site.glob(f"{name}-*.dist-info"))
    for record in records:
        for file in (record / "RECORD").read_text().splitlines():
            (site / file).unlink()
        (site / name).rmdir()
        shutil.rmtree(record)
    return [record.name for record in records]


def install(site, name="pkg", version=1, modules=5):
    """Returns the records that it replaced."""
    replaced = uninstall(site, name)
    write_tree(site, package(name, version, modules))
    return replaced


def remove_live_tree(folder):
    """Tries again where a lease's holder has renamed or made something meanwhile."""

    def is_gone():
        shutil.rmtree(folder, ignore_errors=True)
        return not folder.exists()

    wait_until(is_gone, f"{folder} to go")


class Writer:
    """A process on `node` that goes on with `work` until `finish` is called."""

    def __init__(self, node, site, user=ROOT):
        self.site = site
        self._steps, self._must_end = multiprocessing.RawValue("i"), multiprocessing.RawValue("b")
        self.child = node.start(self.work, user=user)
        self.await_steps(1)

    def await_steps(self, count):
        wait_until(lambda: self._steps.value >= count or self.child.done(), "the writer")
        assert not self.child.done(), self.child.result()

    def finish(self):
        """Returns all that it wrote."""
        self._must_end.value = True
        self.child.result()
        return self.files()


class LongInstall(Writer):
    """Adds one module after another, with no pause that would end a batch."""

    def work(self):
        while not self._must_end.value:
            write_tree(self.site, {f"long/m{self._steps.value}.py": b"%d" % self._steps.value})
            self._steps.value += 1
            # The guest's one slow core could not publish them any faster.
            time.sleep(0.1 if os.environ.get("NFS_VERSION") else 0.02)

    def files(self):
        """What it has closed so far."""
        return {f"long/m{index}.py": b"%d" % index for index in range(self._steps.value)}


class OpenFile(Writer):
    """Keeps a new file open, which keeps that file queued and the tree's lease held."""

    def work(self):
        os.write(os.open(self.site / "late.py", os.O_WRONLY | os.O_CREAT, 0o644), b"late")
        self._steps.value = 1
        while not self._must_end.value:
            time.sleep(0.02)

    def files(self):
        return {"late.py": b"late"}


@contextlib.contextmanager
def refused_file(cluster, node, user, site=SITE):
    """Leaves `node` with a queued file that the share refuses, since its folder has been made read-only."""

    def set_mode(mode):
        (cluster.backing / site).chmod(mode)
        # The share's client goes by the old mode until it next opens the folder.
        node.child(os.listdir, node.plain / site, user=user).result()

    writer = OpenFile(node, cluster.path / site, user)
    set_mode(0o555)
    files = writer.finish()
    wait_until(lambda: node.fs.status()["errors"], "the refusal")
    yield files
    set_mode(0o755)
