"""Each mode, the built-in rules, and the ranking of rules."""

import errno
import os

import pytest

from mounted.rig import HELD, LONG_TTL, fails_with, names, opened, read_tree, write_tree

LOCAL = "[path /scratch]\nmode = local\n"


def observed_mode(rig, folder):
    """Tells by behaviour how `folder` is treated, in a mount whose default is `auto` and whose queue is empty."""
    (folder / "probe").write_bytes(b"x")
    if rig.on_share(folder / "probe"):
        return "through"
    (rig.path / "later").write_bytes(b"x")
    if rig.on_share(rig.path / "later"):
        return "cache"
    with opened(folder / "probe") as fd:
        os.fsync(fd)
    return "back" if rig.on_share(folder / "probe") else "package"


@pytest.mark.parametrize("mode", ["back", "package", "cache", "through"])
def test_mode_of_a_rule(rig, mode):
    (rig.backing / "d/below").mkdir(parents=True)
    mnt = rig.mount(None, rules=f"[path /d]\nmode = {mode}\n")
    assert observed_mode(rig, mnt / "d/below") == mode
    rig.settle()


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("place", "marker", "mode"),
    [
        ("venv/lib/python3.11/site-packages/pkg", None, "package"),
        ("usr/lib/python3/dist-packages", None, "package"),
        ("app/node_modules", None, "package"),
        ("ana/.local/share/uv/python/cpython-3.12.3-linux-x86_64-gnu/lib", None, "package"),
        ("envs/ml/bin", "envs/ml/conda-meta/history", "package"),
        ("src/__pycache__", None, "cache"),
        ("venv/site-packages/pkg/__pycache__", None, "cache"),
        ("ana/.triton/cache", None, "cache"),
        ("tmp/torchinductor_ana", None, "cache"),
        ("ana/.cache/pip/http", None, "cache"),
        ("conda/pkgs/numpy", "conda/pkgs/urls.txt", "cache"),
        ("anywhere/wheels-v5", "anywhere/archive-v0/entry", "cache"),
        ("venv/site-packages-old", None, "through"),
        ("src/pkgs", None, "through"),
    ],
)
def test_built_in_rule(rig, place, marker, mode):
    (rig.backing / place).mkdir(parents=True)
    write_tree(rig.backing, {marker: b""} if marker else {})
    mnt = rig.mount(None)
    # A marker counts once this node has seen it. The tool that owns it looks there before it writes.
    assert (mnt / (marker or place)).exists()
    assert observed_mode(rig, mnt / place) == mode
    rig.settle()


@pytest.mark.one_engine
@pytest.mark.parametrize("name", ["checkpoints", "checkpoint-500", "tmp-checkpoint-5", "model.ckpt.d", ".locks"])
def test_built_in_rules_outrank_the_default(rig, mnt, name):
    write_tree(mnt, {f"{name}/sub/f": b"now", "other": b"later"})
    assert read_tree(rig.backing) == {f"{name}/sub/f": b"now"}


@pytest.mark.one_engine
def test_checkpoint_rule_is_for_folders_only(rig, mnt):
    (mnt / "checkpoint.py").touch()
    assert names(rig.backing) == []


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


def test_through_waits_for_a_queued_folder(rig, mnt):
    write_tree(mnt, {"run/config": b"queued", "run/.locks/f": b"through"})
    assert read_tree(rig.backing) == {"run/config": b"queued", "run/.locks/f": b"through"}


@pytest.mark.parametrize("mode", ["package", "cache"])
@pytest.mark.parametrize("origin", ["written here", "read from the share"])
def test_package_content_is_served_without_the_share(rig, mode, origin):
    files = {"pkg/module.py": b"source" * 1000}
    if origin != "written here":
        write_tree(rig.backing, files)
    mnt = rig.mount(mode, {**HELD, **LONG_TTL})
    if origin == "written here":
        write_tree(mnt, files)
        rig.fs.flush()
    assert read_tree(mnt) == files
    rig.share.reset_counts()
    with opened(mnt / "pkg/module.py", os.O_RDONLY) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    assert read_tree(mnt) == files
    assert not (mnt / "pkg/missing.py").exists()
    assert rig.share.round_trips() == 0


@pytest.mark.parametrize("mode", ["auto", "back"])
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
    (mnt / "plain/probe").unlink()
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
