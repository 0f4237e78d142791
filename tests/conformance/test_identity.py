"""Which file a name stands for, and which version of it (promises 1 and 7)."""

import os
import time

import pytest

from cluster.nodes import NFS_VERSION
from conformance.sides import needs_nfs4
from mounted.rig import write_tree
from mounted.system import ANA, BEN, CLONE_NEWNS, MS_PRIVATE, MS_REC, OUTSIDER, ROOT, become, bind, checked, libc

pytestmark = pytest.mark.one_engine
sees_each_rewrite = pytest.mark.skipif(NFS_VERSION == "3", reason="NFSv3 itself misses a rewrite within a tick")


def identity(path):
    status = path.lstat()
    return status.st_ino, status.st_ctime_ns, status.st_mtime_ns


def test_nodes_show_the_shares_numbers_and_times(side):
    def agrees(node, name):
        return identity(node / name) == identity(side.server / name)

    side.give("d", ANA, 0o755)
    side.give("d/file", ANA, 0o644, b"text")
    for node in side.a, side.b:
        side.note([agrees(node, name) for name in ("d", "d/file")])
        side.note([entry.inode() == entry.stat().st_ino for entry in os.scandir(node / "d")])
    side.do(ANA, (side.a / "d/file").chmod, 0o600)
    side.note(agrees(side.a, "d/file"))


def test_git_finds_its_index_right_on_another_node(side):
    if side.server.name == "site-packages":
        pytest.skip("what is absorbed keeps its own inode numbers on its node")
    side.do(ANA, write_tree, side.a, {f"file{number}": b"text" for number in range(5)})
    git = "git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "core.checkStat=default"
    for words in ["init", "-q", "--template="], ["add", "."], ["commit", "-qm", "first"]:
        side.run(ANA, *git, *words, cwd=side.a)
    side.run(ANA, *git, "diff-index", "--name-only", "HEAD", cwd=side.b)


def test_hard_links_are_one_file(side):
    os.link(side.give("one", ANA, 0o644, b"old"), side.server / "two")
    side.do(ANA, os.path.samefile, side.a / "one", side.a / "two")
    side.do(ANA, (side.a / "two").read_bytes)
    side.do(ANA, (side.a / "one").write_bytes, b"newer")
    side.do(ANA, (side.a / "two").read_bytes)


@needs_nfs4
def test_a_clone_with_the_same_file_ids_is_other_files(side):
    for name in "volume", "clone":
        side.nest(name)
        os.utime(side.give(f"{name}/file", ANA, 0o644, b"old"), ns=(10**18, 10**18))
    assert identity(side.server / "volume/file")[::2] == identity(side.server / "clone/file")[::2]
    side.do(ANA, (side.a / "volume/file").read_bytes)
    side.do(ANA, os.path.samefile, side.a / "volume/file", side.a / "clone/file")
    side.do(ANA, (side.a / "clone/file").write_bytes, b"new")
    side.do(ANA, (side.a / "volume/file").read_bytes)
    side.do(ANA, os.rename, side.a / "clone/file", side.a / "volume/moved")
    side.do(ANA, os.link, side.a / "volume/file", side.a / "clone/link")
    side.publish()
    side.note([(side.server / name / "file").read_bytes() for name in ("volume", "clone")])


@needs_nfs4
def test_free_space_is_that_of_the_folder_asked(side):
    side.nest("quota", size="4m")
    side.do(ANA, lambda: os.statvfs(side.a / "quota").f_blocks * os.statvfs(side.a / "quota").f_frsize)


@sees_each_rewrite
def test_rewrites_within_one_tick(side):
    def follow():
        seen = []
        for step in range(100, 130):
            with open(side.b / "progress", "r+b") as file:
                file.write(b"step %d" % step)
            seen.append((side.a / "progress").read_bytes())
        return seen

    side.give("progress", ANA, 0o644, b"step 000")
    side.do(ANA, follow)


@sees_each_rewrite
def test_a_counter_under_a_lock_folder(side):
    def count(node):
        for _ in range(10):
            while not take(node / "lock"):
                time.sleep(0.01)
            with open(node / "counter", "r+b") as file:
                value = int(file.read())
                file.seek(0)
                file.write(b"%04d" % (value + 1))
            (node / "lock").rmdir()

    def take(lock):
        try:
            lock.mkdir()
        except FileExistsError:
            return False
        return True

    side.give("counter", ANA, 0o644, b"0000")
    counters = [side.cluster.nodes[0].child(count, node, user=ANA) for node in (side.a, side.b)]
    for counter in counters:
        counter.result()
    side.publish()
    side.note((side.server / "counter").read_bytes())


def test_work_goes_on_in_a_folder_that_another_node_renames(side):
    def job():
        os.chdir(side.a / "project/run")
        with open("log", "ab", buffering=0) as log:
            for name in "first", "second", "third":
                log.write(b"line\n")
                with open(name, "w") as file:
                    file.write(name)
                with open("input") as file:
                    yield file.read(), sorted(os.listdir()), os.path.isdir("../run")

    for name in "project", "project/run":
        side.give(name, ANA, 0o755)
    side.give("project/run/input", ANA, 0o644, b"text")
    side.give("project/run/log", ANA, 0o644, b"")
    worker = side.actor(ANA, job())
    side.step(worker)
    side.publish()
    side.do(ANA, os.rename, side.b / "project", side.b / "renamed")
    side.do(ANA, write_tree, side.b, {"project/run/input": b"another"})
    side.publish()
    side.let_expire()
    side.step(worker)
    side.do(ANA, lambda: sorted(os.listdir(side.a)))
    side.do(ANA, lambda: sorted(os.listdir(side.a / "renamed/run")))
    side.step(worker)
    worker.stop()
    side.publish()
    side.note([sorted(os.listdir(side.server / name / "run")) for name in ("project", "renamed")])
    side.note((side.server / "renamed/run/log").read_bytes())


def test_a_bind_mount_below_a_closed_folder(side):
    def container(point):
        checked(libc.unshare(CLONE_NEWNS))
        checked(libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
        bind(side.a / "home/project", point)
        become(OUTSIDER)
        while True:
            write_tree(point, {"out/result": b"done", "out/__pycache__/a.cpython-311.pyc": b"code"})
            yield (point / "input").read_bytes(), sorted(os.listdir(point)), (point / "out/result").read_bytes()

    side.give("home", BEN, 0o700)
    side.give("home/project", BEN, 0o777)
    side.give("home/project/input", BEN, 0o644, b"text")
    point = side.cluster.folder / f"{side.kind}-container"
    point.mkdir()
    job = side.actor(ROOT, container(point))
    side.step(job)
    side.publish()
    side.let_expire()
    side.step(job)
    side.do(ANA, (side.a / "home/project/input").read_bytes)
    # The job's own user is refused with another error; see the manual.
    side.do(OUTSIDER, os.path.exists, side.a / "home/project/input")
    side.step(job)
    side.publish()
    side.note(sorted(str(path.relative_to(side.server)) for path in side.server.rglob("*")))
