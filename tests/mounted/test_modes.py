"""Each mode, the built-in rules, and the ranking of rules."""

import errno
import os
import sys

import pytest

from mounted.rig import HELD, LONG_TTL, fails_with, names, opened, read_tree, run, write_tree
from mounted.system import ANA

LOCAL = "[path /scratch]\nmode = local\n"


def observed_mode(rig, folder):
    """Tells by behaviour how `folder` is treated, in a mount whose queue is empty."""
    with opened(folder / "probe.pyc") as fd:
        if rig.on_share(folder / "probe.pyc"):
            return "through"
        if rig.fs.status()["leases"]:
            return "package"
        os.fsync(fd)
        return "back" if rig.on_share(folder / "probe.pyc") else "cache"


@pytest.mark.parametrize("mode", ["back", "package", "cache", "through"])
def test_mode_of_a_rule(rig, mode):
    (rig.backing / "d/below").mkdir(parents=True)
    mnt = rig.mount(None, rules=f"[path /d]\nmode = {mode}\n")
    assert observed_mode(rig, mnt / "d/below") == mode
    rig.settle()


UV_MARKS = ["uv/CACHEDIR.TAG", "uv/sdists-v9/.gitignore"]


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("place", "marks", "mode"),
    [
        ("venv/lib/python3.11/site-packages/pkg", [], "package"),
        ("usr/lib/python3/dist-packages", [], "package"),
        ("app/node_modules", [], "package"),
        ("ana/.local/share/uv/python/cpython-3.12.3-linux-x86_64-gnu/lib", [], "package"),
        ("envs/ml/bin", ["envs/ml/conda-meta/history"], "through"),
        ("venv/bin", ["venv/pyvenv.cfg"], "through"),
        ("src/__pycache__", [], "cache"),
        ("venv/site-packages/pkg/__pycache__", [], "cache"),
        ("ana/.triton/cache", [], "through"),
        ("tmp/torchinductor_ana", [], "through"),
        ("ana/.cache/pip/http", [], "cache"),
        ("ana/.cache/pip/mine", [], "through"),
        ("conda/pkgs/numpy-2.1-py311", ["conda/pkgs/urls.txt"], "cache"),
        ("uv/wheels-v5", UV_MARKS, "cache"),
        ("uv/mine", UV_MARKS, "through"),
        ("uv/archive-v0", UV_MARKS[:1], "through"),
        ("venv/site-packages-old", [], "through"),
        ("src/pkgs/numpy-2.1-py311", [], "through"),
    ],
)
def test_built_in_rule(rig, place, marks, mode):
    (rig.backing / place).mkdir(parents=True)
    write_tree(rig.backing, dict.fromkeys(marks, b""))
    mnt = rig.mount(None)
    # A cache's mark counts once this node has seen it. The tool that owns it looks there before it writes.
    assert all((mnt / mark).exists() for mark in marks)
    assert observed_mode(rig, mnt / place) == mode
    rig.settle()


@pytest.mark.one_engine
def test_marks_that_another_user_has_planted_make_no_cache(rig):
    write_tree(rig.backing, dict.fromkeys([*UV_MARKS, "uv/archive-v0/data"], b""))
    os.chown(rig.backing / UV_MARKS[0], ANA.uid, ANA.gid)
    mnt = rig.mount(None)
    assert "CACHEDIR.TAG" in names(mnt / "uv")
    assert observed_mode(rig, mnt / "uv/archive-v0") == "through"


@pytest.mark.one_engine
@pytest.mark.parametrize("mark", ["pyvenv.cfg", "conda-meta/history"])
@pytest.mark.parametrize(
    ("program", "place", "is_absorbed"), [("pip", "bin", True), ("pip", "results", False), ("train", "bin", False)]
)
def test_rest_of_an_environment_is_absorbed_for_its_installer_alone(rig, mark, program, place, is_absorbed):
    write_tree(rig.backing / "env", {mark: b"", f"{place}/old": b""})
    mnt = rig.mount(None)
    (rig.folder / program).write_text(f"open('{mnt}/env/{place}/new', 'w').close()")
    run(sys.executable, rig.folder / program)
    assert rig.fs.status()["absorbed"] == is_absorbed
    rig.settle()


@pytest.mark.one_engine
@pytest.mark.parametrize("place", ["site-packages", "__pycache__", ".cache/pip/http"])
@pytest.mark.parametrize("how", ["rule", "switch"])
def test_through_at_the_top_overrides_the_built_in_rules(rig, place, how):
    (rig.backing / place).mkdir(parents=True)
    mnt = rig.mount("through") if how == "rule" else rig.mount(None, {"flush.absorb": "no"})
    assert observed_mode(rig, mnt / place) == "through"


@pytest.mark.one_engine
def test_built_in_rules_outrank_back_at_the_top(rig):
    (rig.backing / "site-packages").mkdir()
    assert observed_mode(rig, rig.mount("back") / "site-packages") == "package"


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("rules", "place", "mode"),
    [
        ("[path site-packages]\nmode = through\n", "a/site-packages", "through"),
        ("[path /a]\nmode = through\n[path /a/b]\nmode = back\n", "a/b", "back"),
        ("[path /a/b]\nmode = back\n[path /a]\nmode = through\n", "a/b", "through"),
        ("[path build]\nmode = back\n", "x/y/build", "back"),
        ("[path /build]\nmode = back\n", "x/build", "through"),
        ("[path /users/*/tmp]\nmode = cache\n", "users/ana/tmp", "cache"),
        ("[path /users/*/tmp]\nmode = cache\n", "users/ana/x/tmp", "through"),
        ("[path /users/**/tmp]\nmode = cache\n", "users/ana/x/tmp", "cache"),
        (f"[path /{'d' * 60}/inner]\nmode = back\n", f"{'d' * 60}/inner", "back"),
    ],
    ids=["over-built-in", "last", "last-wider", "anywhere", "anchored", "star", "star-one-level", "stars", "long"],
)
def test_patterns_follow_gitignore_and_the_last_match_wins(rig, rules, place, mode):
    (rig.backing / place).mkdir(parents=True)
    assert observed_mode(rig, rig.mount(None, rules=rules) / place) == mode


@pytest.mark.parametrize("mode", ["auto", "through"])
def test_each_change_is_on_the_share_when_the_call_returns(rig, mode):
    mnt = rig.mount(mode)
    for change in (
        lambda: (mnt / "d").mkdir(),
        lambda: (mnt / "d/f").write_bytes(b"content"),
        lambda: (mnt / "d/f").chmod(0o600),
        lambda: os.link(mnt / "d/f", mnt / "link"),
        lambda: (mnt / "symlink").symlink_to("link"),
        lambda: (mnt / "d/f").rename(mnt / "f"),
        lambda: (mnt / "link").unlink(),
        lambda: (mnt / "d").rmdir(),
    ):
        change()
        rig.assert_plain()


@pytest.mark.parametrize("mode", ["back", "package", "cache"])
def test_changes_to_a_file_on_the_share_go_through(rig, mode):
    write_tree(rig.backing, {"f": b"old"})
    mnt = rig.mount(mode)
    (mnt / "f").write_bytes(b"new")
    (mnt / "f").chmod(0o600)
    assert read_tree(rig.backing) == {"f": b"new"}
    assert (rig.backing / "f").stat().st_mode & 0o777 == 0o600


def test_through_waits_for_a_queued_folder(rig):
    mnt = rig.mount(rules="[path .locks]\nmode = through\n")
    write_tree(mnt, {"run/config": b"queued", "run/.locks/f": b"through"})
    assert read_tree(rig.backing) == {"run/config": b"queued", "run/.locks/f": b"through"}


@pytest.mark.parametrize("mode", ["package", "cache"])
@pytest.mark.parametrize("origin", ["written here", "read from the share"])
def test_bytecode_is_served_without_the_share(rig, mode, origin):
    files = {"pkg/__pycache__/module.pyc": b"code" * 1000}
    if origin != "written here":
        write_tree(rig.backing, files)
    mnt = rig.mount(mode, {**HELD, **LONG_TTL})
    if origin == "written here":
        write_tree(mnt, files)
        rig.fs.flush()
    assert read_tree(mnt) == files
    rig.share.reset_counts()
    with opened(mnt / "pkg/__pycache__/module.pyc", os.O_RDONLY) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    assert read_tree(mnt) == files
    assert not (mnt / "pkg/missing.py").exists()
    assert rig.share.round_trips() == 0


@pytest.mark.parametrize("mode", ["auto", "back", "package"])
def test_open_sees_what_another_node_closed(rig, mode):
    write_tree(rig.backing, {"f": b"first"})
    mnt = rig.mount(mode, {**HELD, **LONG_TTL})
    assert (mnt / "f").read_bytes() == b"first"
    (rig.other_node() / "f").write_bytes(b"second, longer")
    assert (mnt / "f").read_bytes() == b"second, longer"


@pytest.mark.one_engine
def test_new_path_governs_after_a_rename(rig):
    write_tree(rig.backing, {"site-packages/pkg/f": b""})
    mnt = rig.mount(None)
    (mnt / "site-packages/pkg").rename(mnt / "plain")
    rig.fs.flush()
    assert observed_mode(rig, mnt / "plain") == "through"
    (mnt / "plain/probe.pyc").unlink()
    (mnt / "plain").rename(mnt / "node_modules")
    rig.fs.flush()
    assert observed_mode(rig, mnt / "node_modules") == "package"


def test_local_stays_on_this_node_across_remounts(rig):
    mnt = rig.mount(rules=LOCAL)
    files = {"scratch/d/f": b"mine", "scratch/large": b"x" * 2_000_000}
    write_tree(mnt, files)
    with opened(mnt / "scratch/d/f") as fd:
        os.fsync(fd)
    for step in rig.fs.flush, rig.remount, rig.crash:
        step()
        assert read_tree(mnt) == files
        assert list(rig.backing.glob("scratch/*")) == []
    assert rig.fs.status()["pending_files"] == 0


@pytest.mark.one_engine
def test_moves_in_or_out_of_local_cross_devices(rig):
    mnt = rig.mount(rules=LOCAL)
    write_tree(mnt, {"scratch/inside": b"", "outside": b""})
    for move in os.rename, os.link:
        for old, new in ("scratch/inside", "new"), ("outside", "scratch/new"):
            with fails_with(errno.EXDEV):
                move(mnt / old, mnt / new)
    (mnt / "scratch/inside").rename(mnt / "scratch/moved")
    assert names(mnt / "scratch") == ["moved"]


@pytest.mark.one_engine
def test_local_hides_and_spares_the_shares_content(rig):
    write_tree(rig.backing, {"scratch/f": b"theirs"})
    mnt = rig.mount(rules=LOCAL)
    assert names(mnt / "scratch") == []
    (mnt / "scratch/f").write_bytes(b"mine")
    rig.fs.unmount()
    assert read_tree(rig.backing) == {"scratch/f": b"theirs"}
