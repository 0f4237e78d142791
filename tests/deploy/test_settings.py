"""`soakfs config` and `soakfs reload`."""

import os
import shutil
import socket
import subprocess

import pytest

from harness.paths import soakfs_binary
from mounted.rig import opened, read_tree, write_tree
from mounted.system import ANA, wait_until
from mounted.test_commands import soakfs

TYPED = """\ufeff; as typed on Windows\r
[CACHE]\r
\tSize = 1.5GB ; roomy\r
  dir = "/nvme/caf\u00e9 #2/"\r
Flush.Max-Delay = 2 min\r
  ttl = 500ms\r
[Path {mount}/my data/]\r
MODE = Local\r
[path '*.ckpt']\r
cache_data = on\r
[metrics]\r
listen = [::1]:9477\r
"""


def config(rig, text, *args):
    (rig.folder / "conf").write_bytes(text.encode())
    return soakfs("config", "--config", rig.folder / "conf", *args)


def test_what_is_printed_is_what_was_meant_and_reads_back(rig):
    printed = config(rig, TYPED.format(mount=rig.path), rig.path).stdout
    for part in (
        'dir = "/nvme/caf\u00e9 #2"\nfailover_dir = /run/soakfs\nsize = 1536M\n'
        "# min_free: a twentieth of the disk, up to 4G\nmemory = 512M\nttl = 500ms\n",
        "max_delay = 120s\n",
        "listen = [::1]:9477\n",
        '[path "/my data/"]\nmode = local\n\n[path *.ckpt]\ncache_data = yes\n',
    ):
        assert part in printed
    assert config(rig, printed, rig.path).stdout == printed


@pytest.mark.parametrize("listen", ["node7:9477", "127.0.0.1", "127.0.0.1:0", ":65536", "::1:9477", "[]:1", "yes"])
def test_bad_listen(rig, listen):
    result = config(rig, f"\n\nmetrics.listen = {listen}\n")
    assert (result.returncode, result.stdout) == (2, "") and "conf:3: listen" in result.stderr


@pytest.mark.parametrize(
    ("path", "extra", "mode", "rule"),
    [
        ("notes", "", "auto", "[path /], at {}"),
        ("new/site-packages/a.py", "", "package", "a built-in rule, at {}/new/site-packages"),
        ("env/bin/python", "", "package", "a built-in rule, at {}/env/bin"),
        ("tmp/node_modules", "", "local", "[path /tmp], at {}/tmp"),
        ("tmp/node_modules", "flush.absorb = no", "local", "[path /tmp], at {}/tmp"),
        ("env/bin", "flush.absorb = no", "through", "absorb = no, at {}/env/bin"),
        ("a/logs/b", "flush.absorb = no", "through", "absorb = no, at {}/a/logs"),
    ],
)
def test_explain(rig, path, extra, mode, rule):
    write_tree(rig.backing, {"env/conda-meta/history": b""})
    rig.start_share()
    text = f"[path {rig.path}/tmp]\nmode = local\n[path logs]\nmode = back\n{extra}\n"
    lines = config(rig, text, "--explain", rig.path / path).stdout.splitlines()
    assert (lines[1].split()[1], lines[2]) == (mode, "set by:     " + rule.format(rig.path))


def test_config_of_a_live_mount_is_the_daemons(rig, mnt):
    rig.fs.config_file.write_text("[path /]\nmode = local\n")
    assert f"dir = {rig.cache}\n" in rig.fs.run("config", mnt, user=ANA.uid).stdout
    assert "mode:       back" in rig.fs.run("config", "--explain", mnt / "a").stdout


def test_reload_applies_rules_and_limits_under_an_open_file(rig, mnt):
    with opened(mnt / "log") as log:
        rig.fs.config_file.write_text("[cache]\nsize = 1G\n[path /]\nmode = back\n[path /now]\nmode = through\n")
        other = shutil.copy(soakfs_binary(), rig.folder / "other")
        subprocess.run([other, "reload", mnt], check=True)
        os.write(log, b"goes on")
    write_tree(mnt, {"now/f": b"at once"})
    status = rig.fs.status()
    assert ((rig.backing / "now/f").read_bytes(), status["cache_limit"]) == (b"at once", 2**30)
    assert os.path.samefile(f"/proc/{status['pid']}/exe", soakfs_binary())
    rig.settle()


def test_one_line_turns_all_absorbing_off(rig):
    mnt = rig.mount(rules="[path /scratch]\nmode = local\n[path /fast]\nmode = cache\n")
    write_tree(mnt, {"before/f": b"queued", "scratch/a": b"local"})
    with rig.fs.config_file.open("a") as file:
        file.write("flush.absorb = no\n")
    rig.fs.run("reload", mnt)
    files = {f"{folder}/{n}": b"x" for folder in ("before", "fast", ".venv/site-packages") for n in range(40)}
    write_tree(mnt, files | {"scratch/b": b"local"})
    assert all(rig.on_share(mnt / name) for name in files) and rig.fs.status()["absorbed"] == 0
    rig.fs.flush()
    assert read_tree(rig.backing) == files | {"before/f": b"queued"}
    assert read_tree(mnt / "scratch") == {"a": b"local", "b": b"local"}


def test_bad_settings_leave_the_old_in_force(rig, mnt):
    pid, settings = rig.fs.status()["pid"], rig.fs.run("config", mnt).stdout
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for text, words in {
            "[cache]\nszie = 1G\n": 'conf:2: unknown key "szie"; did you mean "size"?',
            "share.state_dir = other\n": "cannot change",
            f"metrics.listen = {taken.getsockname()[1]}\n": "in use",
        }.items():
            rig.fs.config_file.write_text(text)
            result = rig.fs.run("reload", mnt, check=False)
            assert result.returncode == 2 and words in result.stderr and "keeps its old settings" in result.stderr
    assert "only root" in rig.fs.run("reload", mnt, check=False, user=ANA.uid).stderr
    assert (rig.fs.status()["pid"], rig.fs.run("config", mnt).stdout) == (pid, settings)


def test_reload_says_that_a_bypass_waits_for_the_next_mount(rig):
    write_tree(rig.backing, {"old/f": b"", "kept/f": b"", "new/f": b""})
    kept = "[path /kept]\nmode = bypass\n"
    mnt = rig.mount(rules=kept + "[path /old]\nmode = bypass\n")
    wait_until(lambda: os.stat(mnt / "old").st_dev != os.stat(mnt).st_dev, "the bypass")
    rig.fs.config_file.write_text(kept + "[path /new]\nmode = bypass\n")
    said = rig.fs.run("reload", mnt).stderr
    assert "/new is bypassed from the next mount" in said and "/old stays bypassed" in said and "/kept" not in said


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("[share mnt/vast]\n", "[share /mnt/vast]"),
        ("[share /mnt/other]\nttl = soon\n", "soon"),
        ("[share /a]\nttl = 1\n[share /a/]\nttl = 2\n", "repeated"),
        ("[share /a]\nflush.absorb = no\n", "one share or for all"),
    ],
)
def test_bad_share_section_is_named(text, word):
    result = soakfs("config", "--config", "/dev/stdin", input=text.encode())
    assert result.returncode == 2 and word in result.stderr


def test_share_section_outranks_the_file_and_yields_to_an_option(rig):
    text = f"[Share {rig.folder}/]\nTTL = 7\ndelay = 7\n[share /elsewhere]\niops = 9\n[cache]\nttl = 3\n"
    printed = soakfs("config", rig.path, "--config", "/dev/stdin", "-odelay=8", input=text.encode()).stdout
    assert {"ttl = 7s", "delay = 8s", "iops = 0"} <= set(printed.partition("[share /")[0].splitlines())
