"""The share decides who may read, list, run and create (promise 10)."""

import os
import shutil
import socket
import stat
import subprocess

import pytest

from conformance.sides import MOOSEFS, acl_with, needs_checking_client, needs_nfs, outcome
from mounted.rig import write_tree
from mounted.system import ANA, BEN, CLONE_NEWNS, MS_PRIVATE, MS_REC, OUTSIDER, ROOT, TEAM, become, bind, checked, libc

pytestmark = pytest.mark.one_engine

USERS = ANA, BEN, OUTSIDER
# Bytecode is the content that soakfs serves without opening the share's file.
FILES = "data", "__pycache__/data.cpython-311.pyc"
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def size(path):
    return path.stat().st_size


def rights(path):
    status = path.lstat()
    return oct(stat.S_IMODE(status.st_mode)), status.st_uid, status.st_gid


def listing(path):
    return sorted(os.listdir(path))


def append(path):
    with open(path, "ab") as file:
        file.write(b"+")


def allowed(path):
    return [os.access(path, wanted) for wanted in (os.R_OK, os.W_OK, os.X_OK)]


def give_files(side, mode, group=None):
    side.give("__pycache__", ANA, 0o755)
    return [side.give(name, ANA, mode, b"secret", group) for name in FILES]


def read_files(side, *users):
    for user in users:
        for name in FILES:
            side.do(user, (side.a / name).read_bytes)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o604, 0o200], ids=oct)
def test_modes_of_files_that_the_owner_has_read(side, mode):
    give_files(side, mode, TEAM)
    read_files(side, *USERS)
    for user in USERS:
        side.do(user, allowed, side.a / "data")
        side.do(user, append, side.a / "data")


def test_files_that_were_just_made(side):
    def make(folder):
        for mode in 0o600, 0o640, 0o644, 0o444:
            os.close(os.open(folder / oct(mode), os.O_CREAT | os.O_WRONLY, mode))
            os.chown(folder / oct(mode), -1, TEAM)

    side.do(ANA, make, side.a)
    for user in OUTSIDER, ANA, BEN:
        for mode in 0o600, 0o644, 0o444, 0o640:
            side.do(user, (side.a / oct(mode)).read_bytes)
            side.do(user, append, side.a / oct(mode))


def test_chmod_on_another_node_ends_reading(side):
    give_files(side, 0o644)
    read_files(side, ANA, OUTSIDER)
    for name in FILES:
        side.do(ANA, (side.b / name).chmod, 0o600)
        side.eventually("EACCES", OUTSIDER, (side.a / name).read_bytes)


@pytest.mark.parametrize("mode", [0o700, 0o750, 0o744, 0o711], ids=oct)
def test_names_that_the_owner_has_looked_up(side, mode):
    side.ask_the_server()
    side.give_team("closed", mode)
    side.give("closed/sub", ANA, 0o755)
    side.give("closed/sub/file", ANA, 0o644, b"secret")
    for user in USERS:
        side.do(ANA, lambda: [size(side.a / "closed/sub/file") for _ in range(40)])
        for function, name in (size, "sub/file"), (size, "missing"), (listing, ""), (listing, "sub"):
            side.do(user, function, side.a / "closed" / name)
        side.do(user, (side.a / "closed/sub/file").read_bytes)
        side.do(user, os.chdir, side.a / "closed")


def test_closing_a_folder_counts_at_once(side):
    def close():
        write_tree(side.a, {"d/sub/file": b"secret"})
        sizes = [size(side.a / "d/sub/file") for _ in range(40)]
        (side.a / "d").chmod(0o700)
        return sizes

    side.ask_the_server()
    side.do(ANA, close)
    side.do(OUTSIDER, size, side.a / "d/sub/file")


def test_acl_denies_one_user(side):
    for path in give_files(side, 0o644):
        os.setxattr(path, ACCESS_ACL, acl_with(0o644, BEN.uid, 0))
    os.setxattr(side.give("d", ANA, 0o755), ACCESS_ACL, acl_with(0o755, BEN.uid, 0))
    side.give("d/file", ANA, 0o644, b"secret")
    read_files(side, ANA, OUTSIDER, BEN)
    for user in ANA, OUTSIDER, BEN:
        side.do(user, lambda: [size(side.a / "d/file") for _ in range(40)])
        side.do(user, listing, side.a / "d")


def test_acl_shares_a_private_file_with_one_user(side):
    for path in give_files(side, 0o600, TEAM):
        os.setxattr(path, ACCESS_ACL, acl_with(0o600, OUTSIDER.uid, 4))
    read_files(side, ANA, OUTSIDER, BEN)


def test_acl_opens_a_private_folder_to_one_user(side):
    os.setxattr(side.give("d", ANA, 0o700), ACCESS_ACL, acl_with(0o700, OUTSIDER.uid, 7))
    for user in OUTSIDER, BEN:
        side.do(user, write_tree, side.a / "d", {f"{user.uid}/file": b"mine"})
        side.do(user, listing, side.a / "d")
    side.publish()
    side.note(listing(side.server / "d"))


def test_new_files_get_what_a_default_acl_gives(side):
    def make():
        write_tree(side.a / "d", {"sub/file": b"for ben", "large": bytes(3 << 20), "changed": b""})
        (side.a / "d/changed").chmod(0o640)
        write_tree(side.a, {"from-outside": b""})
        (side.a / "from-outside").rename(side.a / "d/from-outside")

    os.setxattr(side.give("d", ANA, 0o755), DEFAULT_ACL, acl_with(0o700, BEN.uid, 7, group=0))
    side.do(ANA, make)
    for user in OUTSIDER, BEN:
        side.do(user, (side.a / "d/sub/file").read_bytes)
    side.publish()
    for name in "sub", "sub/file", "large", "changed", "from-outside":
        side.note(rights(side.server / "d" / name))
        side.note(outcome(os.getxattr, side.server / "d" / name, ACCESS_ACL))
        side.do(ANA, rights, side.b / "d" / name)


def test_squashed_root(side):
    give_files(side, 0o600)
    side.give("closed", ANA, 0o700)
    side.give("closed/file", ANA, 0o644, b"secret")
    side.squash_root()
    read_files(side, ANA, ROOT)
    for user in ANA, ROOT:
        side.do(user, size, side.a / "closed/file")
        side.do(user, listing, side.a / "closed")
        side.do(user, (side.a / f"by-{user.uid}").write_bytes, b"new")


def test_squashed_root_cannot_give_a_file_away(side):
    side.server.chmod(0o777)
    side.squash_root()
    side.do(ROOT, (side.a / "file").write_bytes, b"new")
    side.do(ROOT, os.chown, side.a / "file", BEN.uid, BEN.gid)
    side.publish()
    side.note(rights(side.server / "file"))


@needs_nfs
def test_all_users_squashed(side):
    side.server.chmod(0o777)
    side.export("rw,all_squash")
    side.do(BEN, write_tree, side.a, {"d/file": b"new"})
    side.publish()
    side.do(BEN, write_tree, side.a, {"d/later": b"newer"})
    side.do(BEN, append, side.a / "d/file")
    side.publish()
    side.note([(rights(path), path.read_bytes()) for path in sorted((side.server / "d").iterdir())])


@needs_checking_client
@pytest.mark.parametrize("mode", [0o711, 0o744, 0o750], ids=oct)
def test_running_a_program(side, mode):
    shutil.copy("/bin/echo", side.server / "program")
    os.chown(side.server / "program", ANA.uid, TEAM)
    (side.server / "program").chmod(mode)
    for user in OUTSIDER, ANA, BEN:
        side.run(user, side.a / "program", "ran")
        side.do(user, lambda: len((side.a / "program").read_bytes()))


def test_changes_by_those_who_do_not_own(side):
    side.give("sticky", ANA, 0o1777)
    side.server.chmod(0o775)
    os.chown(side.server, ANA.uid, TEAM)
    side.do(ANA, write_tree, side.a, {"file": b"", "sticky/file": b"", "d/file": b""})
    for user in OUTSIDER, BEN:
        side.do(user, (side.a / "file").chmod, 0o666)
        side.do(user, os.chown, side.a / "file", user.uid, -1)
        side.do(user, os.utime, side.a / "file", (1, 1))
        side.do(user, os.truncate, side.a / "file", 0)
        side.do(user, os.link, side.a / "file", side.a / "sticky/link")
        side.do(user, (side.a / "sticky/file").unlink)
        side.do(user, os.rename, side.a / "sticky/file", side.a / "sticky/moved")
        side.do(user, os.rename, side.a / "d", side.a / "sticky/d")
        side.do(user, (side.a / "d/new").mkdir)
        side.do(user, (side.a / "file").unlink)


def test_changes_that_an_owner_may_not_make(side):
    def steps():
        write_tree(side.a, {"d/file": b"text"})
        yield outcome(os.chown, side.a / "d/file", BEN.uid, -1), outcome(os.chown, side.a / "d/file", -1, BEN.gid)
        (side.a / "d/file").chmod(0o444)
        (side.a / "d").chmod(0o555)
        yield outcome(os.truncate, side.a / "d/file", 0), outcome((side.a / "d/file").unlink)
        yield outcome((side.a / "d/new").touch), allowed(side.a / "d"), allowed(side.a / "d/file")

    actor = side.actor(ANA, steps())
    for _ in range(3):
        side.step(actor)


@needs_checking_client
@pytest.mark.skipif(not os.path.exists("/proc/self/syscall"), reason="this kernel does not show system calls")
def test_fifos_and_sockets(side):
    def serve():
        os.mkfifo(side.a / "fifo", 0o604)
        os.chdir(side.a)
        with socket.socket(socket.AF_UNIX) as server:
            server.bind("socket")
            server.listen()
            yield

    def connect():
        os.chdir(side.a)
        with socket.socket(socket.AF_UNIX) as client:
            client.connect("socket")

    side.step(side.actor(ANA, serve()))
    for user in ANA, OUTSIDER:
        side.do(user, rights, side.a / "fifo")
        for access in os.O_RDONLY, os.O_RDWR:
            side.do(user, lambda access=access: os.close(os.open(side.a / "fifo", access | os.O_NONBLOCK)))
        side.do(user, connect)


def test_team_folder(side):
    side.give_team("team")
    side.server.chmod(0o775)
    os.chown(side.server, ANA.uid, TEAM)
    for user in BEN, OUTSIDER:
        side.do(user, write_tree, side.a / "team", {f"{user.uid}/file": b"ours"})
    side.publish()
    side.note([rights(path) for path in sorted((side.server / "team").rglob("*"))])


def test_a_refusal_changes_nothing_for_the_owner(side):
    def job():
        checked(libc.unshare(CLONE_NEWNS))
        checked(libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
        os.seteuid(ANA.uid)
        point = os.open(side.a / "home/project/data", os.O_PATH)
        os.seteuid(0)
        bind("/usr", f"/proc/self/fd/{point}")
        become(ANA)
        os.chdir(side.a / "home/project")
        while True:
            yield os.path.relpath(os.getcwd(), side.a), os.path.isdir("data/bin")

    side.ask_the_server()
    side.give("home", ANA, 0o700)
    for name in "home/project", "home/project/data":
        side.give(name, ANA, 0o755)
    side.give("home/project/file", ANA, 0o644, b"secret")
    owner = side.actor(ROOT, job())
    before = side.step(owner)
    side.do(ANA, size, side.a / "home/project/file")
    for name in "project", "project/file", "project/data", "project/data/bin":
        side.do(OUTSIDER, size, side.a / "home" / name)
    side.do(OUTSIDER, listing, side.a / "home/project")
    side.do(OUTSIDER, lambda: subprocess.run(["true"], cwd=side.a / "home/project").returncode)
    # On some kernels MooseFS's own client takes the owner's folder away here. soakfs must keep it all the same.
    side.note(before if MOOSEFS and side.kind == "plain" else owner.step())
