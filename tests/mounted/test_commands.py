"""mount, unmount, flush and status, run as a user would run them."""

import ctypes
import errno
import functools
import json
import os
import platform
import signal
import struct
import subprocess
import tempfile

import pytest

from harness.paths import soakfs_binary
from mounted.rig import opened, read_tree, run, sample_tree, write_tree
from mounted.system import (
    ANA,
    SYS_IO_URING_SETUP,
    TEAM,
    checked,
    libc,
    mounts_below,
    sanitizer_report,
    wait_until,
    with_user_database,
)

pytestmark = pytest.mark.one_engine

HELD_CONFIG = "[flush]\ndelay = 600s\nmax_delay = 600s\n\n[path /]\nmode = back\n"

SYS_UNSHARE = {"x86_64": 272, "aarch64": 97}


def soakfs(*args, prefix=(), **kwargs):
    # Files, not pipes: a daemon may keep its standard error open after the command has returned.
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        command = [*prefix, soakfs_binary(), *args]
        status = subprocess.run(command, stdout=out, stderr=err, timeout=30, **kwargs).returncode
        out.seek(0)
        err.seek(0)
        result = subprocess.CompletedProcess(command, status, out.read(), err.read())
    assert not sanitizer_report(result.stderr)
    return result


def mount_args(rig, path=None, cache=None, config=HELD_CONFIG):
    (rig.folder / "test.conf").write_text(config)
    return "mount", path or rig.path, "--config", rig.folder / "test.conf", "-o", f"cache.dir={cache or rig.cache}"


def status(rig):
    return json.loads(soakfs("status", rig.path, "--json").stdout)


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def assert_refused(rig, args, code, *words, **kwargs):
    before = mounts_below(rig.folder)
    result = soakfs(*args, **kwargs)
    assert mounts_below(rig.folder) == before
    assert (result.returncode, result.stdout) == (code, "")
    assert result.stderr.startswith("soakfs: ") and result.stderr.count("soakfs: ") == 1, "one message"
    for word in words:
        assert str(word) in result.stderr


def refuse_io_uring():
    refuse_call(SYS_IO_URING_SETUP)


def refuse_call(number):
    """Makes a system call fail with EPERM in this process and its children, as Docker's default profile does."""
    load_number, jump_if_equal, finish = 0x20, 0x15, 0x06
    fail, allow = 0x0005_0000, 0x7FFF_0000
    pr_set_seccomp, filter_mode = 22, 2
    steps = (
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, number),
        (finish, 0, 0, fail | errno.EPERM),
        (finish, 0, 0, allow),
    )
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    checked(libc.prctl(pr_set_seccomp, filter_mode, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0))


def test_mount_returns_once_it_serves_and_unmount_waits_for_the_daemon(rig):
    rig.start_share()
    assert soakfs(*mount_args(rig)).returncode == 0
    write_tree(rig.path, {"d/f": b"content"})
    assert read_tree(rig.backing) == {}
    pid = status(rig)["pid"]
    assert is_running(pid)
    assert soakfs("unmount", rig.path).returncode == 0
    assert not is_running(pid)
    assert mounts_below(rig.path) == [rig.path], "only the share"
    assert read_tree(rig.backing) == {"d/f": b"content"}


def test_second_mount_fails_and_harms_nothing(rig, mnt):
    write_tree(mnt, {"f": b"queued"})
    assert_refused(rig, mount_args(rig), 1, "already mounted")
    rig.settle()


def test_relative_paths(rig):
    rig.start_share()
    assert soakfs(*mount_args(rig, path="mount/"), cwd=rig.folder).returncode == 0
    write_tree(rig.path, {"d/f": b"content"})
    assert soakfs("flush", ".", cwd=rig.path / "d").returncode == 0
    assert read_tree(rig.backing) == {"d/f": b"content"}
    assert soakfs("unmount", "./mount", cwd=rig.folder).returncode == 0


def test_option_outranks_the_config_file(rig):
    rig.start_share()
    args = mount_args(rig, config="[flush]\nengine = io_uring\n")
    assert soakfs(*args, "-o", "flush.engine=threads").returncode == 0
    assert status(rig)["engine"] == "threads"
    assert soakfs("unmount", rig.path).returncode == 0


def test_sigterm_publishes_then_unmounts(rig):
    rig.start_share()
    daemon = subprocess.Popen([soakfs_binary(), *mount_args(rig), "--foreground"])
    rig.stack.callback(daemon.wait)
    rig.stack.callback(daemon.kill)
    wait_until(lambda: len(mounts_below(rig.path)) == 2, "the mount")
    files = sample_tree(2, 5)
    write_tree(rig.path, files)
    daemon.send_signal(signal.SIGTERM)
    assert daemon.wait() == 0
    assert mounts_below(rig.path) == [rig.path], "only the share"
    assert read_tree(rig.backing) == files


def test_unmount_of_a_busy_mount_fails_and_it_keeps_serving(rig, mnt):
    with opened(mnt / "f") as fd:
        assert_refused(rig, ("unmount", mnt), 1, mnt)
        os.write(fd, b"still here")
    write_tree(mnt, {"later": b""})
    rig.settle()
    assert read_tree(rig.backing) == {"f": b"still here", "later": b""}


def test_unmount_that_cannot_publish_stays_mounted(rig, mnt):
    write_tree(mnt, {"f": b"precious"})
    rig.share.fail("create", errno.EDQUOT)
    assert soakfs("unmount", mnt).returncode == 1
    assert len(mounts_below(mnt)) == 2
    assert read_tree(mnt) == {"f": b"precious"}


def test_flush_times_out(rig, mnt):
    write_tree(mnt, sample_tree(2, 10))
    rig.share.set_iops(10)
    result = soakfs("flush", mnt, "--timeout", "100ms")
    assert result.returncode == 1
    assert "time" in result.stderr.lower()
    rig.share.set_iops(0)
    rig.settle()


def test_status(rig, mnt):
    idle = status(rig)
    assert idle.items() >= {"pending_files": 0, "pending_bytes": 0, "errors": [], "conflicts": []}.items()
    assert (idle["engine"], os.getpgid(idle["pid"])) == (rig.engine, rig.fs.pid)
    write_tree(mnt, {"a": b"x" * 1000, "b": b"x" * 234})
    assert status(rig).items() >= {"pending_files": 2, "pending_bytes": 1234}.items()
    text = soakfs("status", mnt)
    assert text.returncode == 0 and rig.engine in text.stdout


def test_status_is_valid_json_whatever_the_name(rig, mnt):
    write_tree(mnt, {os.fsdecode(b'odd "\\\n\xff'): b""})
    rig.share.fail("create", errno.EDQUOT)
    subprocess.run([soakfs_binary(), "flush", mnt], check=False, capture_output=True)
    assert 'odd "\\\n' in status(rig)["errors"][0]["path"]


@pytest.mark.parametrize("command", ["flush", "status", "unmount"])
def test_command_on_a_folder_without_soakfs(rig, command):
    rig.start_share()
    assert_refused(rig, (command, rig.path), 1, rig.path)


@pytest.mark.parametrize(
    "args",
    [
        "",
        "frobnicate",
        "mount",
        "unmount",
        "unmount . --all",
        "absorb maybe",
        "status . --frobnicate",
        "flush . --timeout soon",
        "unmount a b",
        "run .",
        "run -- true",
        "config a b",
        "reload . --watch",
    ],
)
def test_bad_command_line(rig, args):
    result = soakfs(*args.split(), cwd=rig.folder)
    assert result.returncode == 2 and result.stderr


def test_help_names_the_commands(rig):
    result = soakfs("--help")
    assert result.returncode == 0
    assert all(command in result.stdout for command in ("mount", "unmount", "flush", "status"))


def test_missing_folder(rig):
    assert_refused(rig, mount_args(rig, path=rig.folder / "missing"), 1, rig.folder / "missing")


def test_cache_in_use(rig, mnt):
    result = soakfs("check", mnt, "--config", "/dev/null", f"-odir={rig.cache}")
    assert result.returncode == 1 and "in use" in result.stderr and str(rig.cache) in result.stderr
    write_tree(mnt, {"f": b"unharmed"})
    rig.settle()


def test_cache_on_a_network_filesystem(rig):
    rig.start_share()
    cache = rig.other_node() / "cache"
    assert_refused(rig, mount_args(rig, cache=cache), 1, cache, "local")


def test_no_dev_fuse(rig):
    """skypilot 8592"""
    hide_devices = 'mount -t tmpfs tmpfs /dev && mknod -m 666 /dev/null c 1 3 && exec "$@"'
    prefix = ("unshare", "--mount", "--propagation", "private", "sh", "-c", hide_devices, "sh")
    assert_refused(rig, (*mount_args(rig), "--foreground"), 1, "/dev/fuse", prefix=prefix)


@pytest.mark.parametrize(
    ("config", "word"),
    [
        ("[cache]\nsise = 1G\n", "sise"),
        ("[cache]\nsize = plenty\n", "plenty"),
        ("[flush]\nengine = steam\n", "steam"),
        ("[path /a]\nmode = fast\n", "fast"),
        ("[nonsense]\nkey = 1\n", "nonsense"),
        ("[flush]\njust words\n", "2"),
    ],
    ids=["key", "size", "engine", "mode", "section", "syntax"],
)
def test_bad_config(rig, config, word):
    assert_refused(rig, mount_args(rig, config=config), 2, "test.conf", word)


def test_bad_option(rig):
    assert_refused(rig, (*mount_args(rig), "-o", "flush.dealy=1s"), 2, "dealy")


def test_missing_config_file(rig):
    args = "mount", rig.path, "--config", rig.folder / "absent.conf", "-o", f"cache.dir={rig.cache}"
    assert_refused(rig, args, 2, "absent.conf")


def test_threads_take_over_where_io_uring_is_refused(rig):
    rig.start_share()
    assert soakfs(*mount_args(rig), preexec_fn=refuse_io_uring).returncode == 0
    assert status(rig)["engine"] == "threads"
    files = sample_tree(2, 5)
    write_tree(rig.path, files)
    assert soakfs("unmount", rig.path).returncode == 0
    assert read_tree(rig.backing) == files


def test_unpack_where_unshare_is_refused(rig):
    files = {"tree/d/f": b"content"}
    write_tree(rig.backing, files)
    (rig.backing / "tree/d").chmod(0o775)
    assert soakfs("pack", rig.backing / "tree", "--to", rig.folder / "pack").returncode == 0
    refuse = functools.partial(refuse_call, SYS_UNSHARE[platform.machine()])
    assert soakfs("unpack", rig.folder / "pack", rig.folder / "local", preexec_fn=refuse).returncode == 0
    assert read_tree(rig.folder / "local") == {"d/f": b"content"}
    assert (rig.folder / "local/d").stat().st_mode & 0o777 == 0o775


def test_callers_outside_the_daemons_pid_namespace_keep_their_groups(rig):
    rig.start_share()
    os.chown(rig.home("team", ANA, 0o2770), ANA.uid, TEAM)
    script = """
        unshare --pid --fork --kill-child "$@" --foreground &
        until findmnt -t fuse.soakfs "$3"; do sleep 0.05; done
        setpriv --reuid 4202 --regid 4202 --groups 4200 sh -c "echo text >$3/team/file"
        umount "$3" && wait
    """
    run(*with_user_database(rig.folder, "sh", "-ec", script, "sh", soakfs_binary(), *mount_args(rig)))
    assert read_tree(rig.backing / "team") == {"file": b"text\n"}
