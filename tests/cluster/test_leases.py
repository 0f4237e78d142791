"""Promise 13: a node absorbs in a tree only under its lease, and other nodes get all that it has done there."""

import contextlib
import errno
import fcntl
import importlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from cluster.nodes import leftovers, results, simulated
from cluster.venvs import (
    IMPATIENT,
    LEASE,
    PACKAGES,
    SITE,
    SLOW,
    VENV,
    LongInstall,
    OpenFile,
    install,
    make_venv,
    package,
    refused_file,
    remove_live_tree,
)
from harness.tools import python
from mounted.installers import NEW, pins
from mounted.rig import HELD, LONG_TTL, names, opened, read_tree, run, write_tree
from mounted.system import ANA, BEN, ROOT, wait_until

pytestmark = pytest.mark.one_engine

# A node that waits for this long has missed the test's deadline.
PATIENT = {"share.lease_timeout": "600s"}
# Under SLOW, this many modules are still unpublished when a test has made its next few steps.
MANY = 100


@pytest.fixture
def site(cluster):
    """The site-packages of an empty venv of Ana's, as a node's own processes see it."""
    make_venv(cluster.backing / VENV, ANA)
    return cluster.path / SITE


def listed(node, field):
    """One of the lists in `status`, as pairs of a uid and a path from the top of the mount."""
    return [(entry["uid"], os.path.relpath(entry["path"], node.path)) for entry in node.fs.status()[field]]


def set_aside(node):
    """Waits for the node to report that it has set work aside, and returns what that holds of site-packages."""
    (conflict,) = wait_until(lambda: node.fs.status()["conflicts"], "the report")
    named = [folder for folder in (node.cache / "aside").rglob("*") if str(folder) in conflict["cause"]]
    assert named, conflict
    return read_tree(max(named) / SITE)


def ship_install(cluster, holder):
    """Leaves an install in the state folder, and far from published."""
    holder.call(install, cluster.path / SITE, "pkg", 1, MANY, user=ANA)
    holder.fs.run("flush", holder.path, "--durable")
    assert not (cluster.backing / SITE / "pkg-1.dist-info").exists()
    return package(modules=MANY)


def import_from(site, *modules):
    sys.dont_write_bytecode = False
    sys.path.insert(0, str(site))
    return [importlib.import_module(module).version for module in modules]


@simulated
def test_many_nodes_import_and_lock_with_no_lease(cluster, site):
    write_tree(cluster.backing / SITE, package() | {"single.py": b"version = 2"})
    (cluster.backing / VENV / ".lock").touch()
    before = (cluster.backing / VENV).stat().st_ctime_ns
    nodes = cluster.mount(5, latency_ms=1)
    barrier = multiprocessing.Barrier(len(nodes))

    def start_rank():
        barrier.wait(20)
        with opened(cluster.path / VENV / ".lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
        return import_from(site, "pkg.m0", "pkg.m1", "single")

    assert results(node.start(start_rank) for node in nodes) == [[1, 1, 2]] * len(nodes)
    cluster.settle()
    assert len(list((cluster.backing / SITE).rglob("*.pyc"))) == 4
    # A lease that came and went would have moved it.
    assert (cluster.backing / VENV).stat().st_ctime_ns == before


@simulated
@pytest.mark.heavy
@pytest.mark.deadline(180)
def test_many_nodes_call_uv_run_with_no_lease(cluster):
    wheels, uv = cluster.installers()
    (cluster.backing / "project").mkdir()
    (cluster.backing / "project/pyproject.toml").write_text(
        f'[project]\nname = "demo"\nversion = "1"\nrequires-python = "==3.11.*"\n'
        f"dependencies = {json.dumps(pins({'idna': NEW['idna']}))}\n"
        f'[tool.uv]\nno-index = true\nfind-links = ["{wheels}"]\n'
    )

    def uv_on(node, *args):
        variables = {
            "PATH": os.defpath,
            "TMPDIR": node.folder / "tmp",
            "UV_CACHE_DIR": cluster.path / "uv-cache",
            "UV_OFFLINE": "1",
            "UV_PYTHON": python(),
        }
        return node.start(lambda: run(uv, *args, env=variables, cwd=cluster.path / "project"))

    uv_on(cluster.plain_node(), "sync").result()
    venv = cluster.backing / "project/.venv"
    before = venv.stat().st_ctime_ns
    nodes = cluster.mount(4, latency_ms=1)
    ranks = [uv_on(node, "run", "python", "-c", "import idna; print(idna.__version__)") for node in nodes]
    assert results(ranks) == [NEW["idna"] + "\n"] * len(nodes)
    cluster.settle()
    assert list(venv.glob("lib/*/site-packages/idna/__pycache__/core.*.pyc"))
    assert venv.stat().st_ctime_ns == before


def test_second_installer_finishes_while_the_first_goes_on(cluster, site):
    first, second = cluster.mount(2, latency_ms=1)
    installer = LongInstall(first, site, ANA)
    second.call(install, site, user=ANA)
    installer.await_steps(len(installer.files()) + 5)
    files = installer.finish() | package()
    assert first.call(read_tree, site) == second.call(read_tree, site) == files
    cluster.settle()
    assert read_tree(cluster.backing / SITE) == files


def test_name_in_a_tree_has_one_winner(cluster, site):
    barrier = multiprocessing.Barrier(2)
    claims = [f"{kind}{index}" for index in range(5) for kind in ("folder", "file")]

    def race(order):
        won = []
        assert names(site) == []
        barrier.wait(20)
        for name in order:
            with contextlib.suppress(FileExistsError):
                (site / name).mkdir() if name.startswith("folder") else (site / name).touch(exist_ok=False)
                won.append(name)
        return won

    first, second = cluster.mount(2, latency_ms=1)
    assert sorted(sum(results([first.start(race, claims), second.start(race, claims[::-1])]), [])) == sorted(claims)
    cluster.settle()
    assert names(cluster.backing / SITE) == sorted(claims)


@pytest.mark.deadline(240)
def test_reader_during_a_long_install_gets_all_that_was_done_and_returns(cluster, site):
    holder, reader = cluster.mount(2, latency_ms=1)
    installer = LongInstall(holder, site, ANA)

    def read(files):
        assert {f"long/{name}" for name in names(site / "long")} >= files.keys()
        return {name: (site / name).read_bytes() for name in files}

    for _ in range(2):
        installer.await_steps(len(installer.files()) + 10)
        done = installer.files()
        assert reader.call(read, done, user=ANA) == done
    files = installer.finish()
    cluster.settle()
    assert read_tree(cluster.backing / SITE) == files


@simulated
def test_teammate_who_may_only_read_waits_and_changes_nothing(cluster, site):
    holder, reader = cluster.add("soakfs", SLOW), cluster.add("soakfs")
    before = reader.changes()
    holder.call(install, site, user=ANA)
    assert reader.call(read_tree, site, user=BEN) == package()
    assert reader.changes() == before
    cluster.settle()


@pytest.mark.parametrize("renamer", ["plain", "soakfs", "holder"])
def test_queued_work_follows_a_renamed_project(cluster, site, renamer):
    holder = cluster.add("soakfs")
    node = holder if renamer == "holder" else cluster.add(renamer)
    holder.call(install, site, user=ANA)
    writer = OpenFile(holder, site, ANA)
    node.call(os.rename, cluster.path / "project", cluster.path / "renamed")
    # A listing makes the holder's client forget the old name.
    assert names(holder.plain) == ["renamed"]
    files = package() | writer.finish()
    assert cluster.add("soakfs").call(read_tree, cluster.path / "renamed/venv" / PACKAGES) == files
    cluster.settle()
    assert (names(cluster.backing), read_tree(cluster.backing / "renamed/venv" / PACKAGES)) == (["renamed"], files)


def test_project_removed_by_a_soakfs_node_goes_with_its_queued_work(cluster, site):
    holder, remover = cluster.add("soakfs", SLOW), cluster.add("soakfs")
    holder.call(install, site, user=ANA)
    remover.call(run, "rm", "-rf", cluster.path / "project")
    cluster.settle()
    assert names(cluster.backing) == []


def test_project_removed_by_a_plain_node_is_not_made_again(cluster, site):
    holder, remover = cluster.add("soakfs"), cluster.add("plain")
    writer = OpenFile(holder, site, ANA)
    remover.call(remove_live_tree, cluster.path / "project")
    assert writer.finish() == set_aside(holder)
    assert holder.try_flush().returncode == 1
    assert (names(cluster.backing), holder.fs.status()["pending_files"]) == ([], 0)


def test_private_tree_is_leased_under_root_squash(cluster, site):
    (cluster.backing / "project").chmod(0o700)
    cluster.home(".soakfs", ROOT, 0o1777)
    holder, reader = cluster.add("soakfs", SLOW), cluster.add("soakfs")
    cluster.squash_root()
    writer = OpenFile(holder, site, ANA)
    assert (cluster.backing / VENV / LEASE).stat().st_uid == ANA.uid
    holder.call(install, site, user=ANA)
    files = package() | writer.finish()
    assert reader.call(read_tree, site, user=ANA) == files
    cluster.settle()


def test_lease_needs_no_state_folder_and_fsync_then_publishes(cluster, site):
    holder, reader = cluster.add("soakfs", SLOW), cluster.add("soakfs")
    # The top of the share is root's.
    cluster.squash_root()

    def install_and_sync():
        install(site, "synced", modules=1)
        with opened(site / "synced/m0.py") as fd:
            os.fsync(fd)
        return (cluster.backing / SITE / "synced/m0.py").read_bytes()

    holder.call(install, site, "pkg", 1, 1, user=ANA)
    assert holder.fs.status()["absorbed"] > 0
    assert reader.call(read_tree, site, user=ANA) == package(modules=1)
    assert holder.call(install_and_sync, user=ANA) == b"version = 1\n"
    cluster.settle()
    assert os.listdir(cluster.backing) == ["project"]


@pytest.mark.parametrize("is_squashed", [False, True], ids=["trusted", "squashed"])
def test_dead_holders_shipped_install_is_finished_by_the_next_reader(cluster, site, is_squashed):
    cluster.home(".soakfs", ROOT, 0o1777)
    holder, reader = cluster.add("soakfs", SLOW | IMPATIENT), cluster.add("soakfs", IMPATIENT)
    if is_squashed:
        cluster.squash_root()
    files = ship_install(cluster, holder)
    holder.die()
    assert reader.call(read_tree, site, user=ANA) == files
    cluster.settle()
    assert read_tree(cluster.backing / SITE) == files


def test_teammate_does_not_wait_for_ever_for_a_dead_holder(cluster, site):
    holder, reader = cluster.add("soakfs", SLOW | IMPATIENT), cluster.add("soakfs", IMPATIENT)
    files = ship_install(cluster, holder)
    holder.die()
    seen = reader.call(read_tree, site, user=BEN)
    assert seen.items() <= files.items()
    assert seen == files or (BEN.uid, str(VENV)) in listed(reader, "warnings")
    assert reader.call(read_tree, site, user=ANA) == files


def test_holder_that_comes_back_to_its_lease_goes_on(cluster, site):
    holder, reader = cluster.add("soakfs", SLOW), cluster.add("soakfs")
    holder.call(install, site, "pkg", 1, MANY, user=ANA)
    holder.die()
    assert (cluster.backing / VENV / LEASE).exists()
    waiting = reader.start(read_tree, site, user=ANA)
    wait_until(lambda: listed(reader, "waits"), "the reader to wait")
    del holder.fs.options["flush.iops"]
    holder.come_back()
    assert waiting.result() == package(modules=MANY)
    cluster.settle()


def test_holder_that_stalls_while_nobody_asks_goes_on(cluster, site):
    holder = cluster.add("soakfs", IMPATIENT)
    writer = OpenFile(holder, site, ANA)
    with holder.stalled():
        time.sleep(3.5)
    holder.call(install, site, user=ANA)
    files = package() | writer.finish()
    cluster.settle()
    assert read_tree(cluster.backing / SITE) == files


@contextlib.contextmanager
def dead(node):
    node.die()
    yield
    node.come_back()


@pytest.mark.parametrize("absence", [dead, lambda node: node.stalled()], ids=["dead", "stalled"])
def test_holder_that_finds_its_lease_gone_sets_the_rest_aside(cluster, site, absence):
    holder, reader = cluster.add("soakfs", SLOW | IMPATIENT), cluster.add("soakfs", IMPATIENT)
    shipped = ship_install(cluster, holder)
    writer = OpenFile(holder, site, ANA)
    with absence(holder):
        assert reader.call(read_tree, site, user=ANA) == shipped
        reader.call(write_tree, site, {"pkg/m0.py": b"edited since"}, user=ANA)
        reader.fs.flush()
    assert writer.finish().items() <= set_aside(holder).items()
    assert holder.try_flush().returncode == 1
    wait_until(lambda: not leftovers(cluster.backing), "the hidden names to go")
    files = shipped | {"pkg/m0.py": b"edited since"}
    assert read_tree(cluster.backing / SITE) == holder.call(read_tree, site, user=ANA) == files


def test_reader_goes_on_when_the_holder_cannot_publish(cluster, site):
    write_tree(cluster.backing / SITE, package())
    holder, reader = cluster.mount(2, options=IMPATIENT)
    with refused_file(cluster, holder, ANA) as refused:
        assert reader.call(read_tree, site, user=ANA) == package()
        assert (ANA.uid, str(VENV)) in listed(reader, "warnings")
        assert str(VENV) in reader.fs.log()
        assert "permission denied" in holder.fs.status()["errors"][0]["cause"].lower()
    cluster.settle()
    assert reader.call(read_tree, site, user=ANA) == package() | refused


def test_lease_in_a_copy_of_a_tree_is_void(cluster, site):
    write_tree(cluster.backing / SITE, package())
    holder, other = cluster.mount(2, options=PATIENT)
    writer = OpenFile(holder, site, ANA)
    copy = "copy/venv" / PACKAGES
    with holder.stalled():
        # A rename that was on its way would make the copy fail.
        wait_until(lambda: copied(cluster.backing / "project", cluster.backing / "copy"), "the copy")
        assert (cluster.backing / "copy/venv" / LEASE).exists()
        assert other.call(read_tree, cluster.path / copy, user=ANA) == package()
        other.call(install, cluster.path / copy, "added", user=ANA)
        other.fs.flush()
    assert read_tree(cluster.backing / copy) == package() | package("added")
    files = package() | writer.finish()
    holder.fs.flush()
    assert read_tree(cluster.backing / SITE) == files


def copied(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return subprocess.run(["cp", "-a", source, target]).returncode == 0


def test_fatal_signal_ends_a_wait_for_a_lease(cluster, site):
    holder, reader = cluster.mount(2, options=PATIENT)
    writer = OpenFile(holder, site, ANA)
    with holder.stalled():
        waiting = reader.start(read_tree, site, user=ANA)
        wait_until(lambda: listed(reader, "waits"), "the reader to wait")
        os.kill(waiting.pid, signal.SIGKILL)
        assert waiting.done(within=20)
        wait_until(lambda: not listed(reader, "waits"), "status to drop the wait")
    writer.finish()
    cluster.settle()


@simulated
def test_status_on_each_node_says_who_waits_for_what(cluster, site):
    holder, reader = cluster.mount(2, options=PATIENT)
    writer = OpenFile(holder, site, ANA)
    holder.share.hang()
    try:
        files = writer.finish()
        waiting = reader.start(read_tree, site, user=BEN)
        assert wait_until(lambda: listed(reader, "waits"), "the reader to wait") == [(BEN.uid, str(VENV))]
        assert listed(holder, "leases") == [(ANA.uid, str(VENV))]
        assert listed(holder, "waits") == listed(reader, "leases") == []
        for node in holder, reader:
            assert str(VENV) in node.fs.run("status", node.path).stdout
    finally:
        holder.share.resume()
    assert waiting.result() == files
    cluster.settle()
    assert listed(holder, "leases") == listed(reader, "waits") == []


def test_nodes_agree_on_the_tree_once_one_has_removed_its_marker(cluster, site):
    first, second = cluster.add("soakfs"), cluster.add("soakfs", SLOW)
    assert first.call(names, site) == []
    first.call(os.unlink, cluster.path / VENV / "pyvenv.cfg")
    second.call(install, site, user=ANA)
    assert first.call(read_tree, site) == package()
    cluster.settle()


def test_mount_hides_the_lease(cluster, site):
    nodes = cluster.mount(2)
    installer = LongInstall(nodes[0], site, ANA)
    assert LEASE in names(cluster.backing / VENV)
    for node in nodes:
        assert node.call(names, cluster.path / VENV) == ["lib", "pyvenv.cfg"]
        assert not node.call(os.path.lexists, cluster.path / VENV / LEASE)
    installer.finish()
    wait_until(lambda: LEASE not in names(cluster.backing / VENV), "the lease to go with no flush")


def test_record_that_is_written_first_appears_after_its_files(cluster, site):
    """uv links a wheel's files in no fixed order, and makes INSTALLER afterwards."""
    files, on_share = package(), cluster.backing / SITE
    record = on_share / "pkg-1.dist-info"

    def write(*chosen):
        write_tree(site, {name: files[name] for name in chosen})

    def work():
        write("pkg-1.dist-info/METADATA", "pkg-1.dist-info/RECORD", "pkg/m0.py")
        wait_until((on_share / "pkg/m0.py").exists, "the first batch")
        time.sleep(0.5)
        assert not record.exists()
        write(*(name for name in files if name.startswith("pkg/") and name != "pkg/m0.py"))
        write("pkg-1.dist-info/INSTALLER")
        wait_until(record.exists, "the record")
        return {name: (on_share / name).read_bytes() for name in files if name.startswith("pkg/")}

    modules = cluster.add("soakfs").call(work, user=ANA)
    cluster.settle()
    assert modules.items() <= read_tree(on_share).items() == files.items()


@pytest.mark.parametrize("remover", ["plain", "soakfs", "importer"])
def test_queued_bytecode_neither_blocks_nor_undoes_a_removal(cluster, site, remover):
    write_tree(cluster.backing / SITE, package())
    importer = cluster.add("soakfs", HELD)
    node = importer if remover == "importer" else cluster.add(remover)
    importer.call(import_from, site, "pkg.m0")
    assert importer.fs.status()["pending_files"] > 0
    node.call(shutil.rmtree, site / "pkg")
    wait_until(lambda: not (cluster.backing / SITE / "pkg").exists(), "the removal")
    assert importer.call(names, site) == ["pkg-1.dist-info"]
    cluster.settle()
    assert names(cluster.backing / SITE) == importer.call(names, site) == ["pkg-1.dist-info"]


@simulated
@pytest.mark.parametrize("source", ["queued", "published"])
@pytest.mark.parametrize("remover", ["holder", "elsewhere"])
def test_link_whose_source_has_left_uvs_cache_is_published_as_a_copy(cluster, site, source, remover):
    write_tree(cluster.backing / "uv", {"CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55"})
    for name in "sdists-v9", "archive-v0":
        (cluster.backing / "uv" / name).mkdir()
    holder = cluster.add("soakfs", HELD)
    entry = cluster.path / "uv/archive-v0/entry"
    # uv looks at its marks before it writes.
    assert "CACHEDIR.TAG" in names(holder.path / "uv")
    holder.call(write_tree, entry, {"module.py": b"cached"})
    # A copy of a file that was written just now is not trusted once the share has been asked again.
    holder.call(os.utime, entry / "module.py", (1e9, 1e9))
    assert names(cluster.backing / "uv/archive-v0") == []
    if source == "published":
        holder.fs.flush()
    holder.share.fail("link", errno.EIO)
    holder.call(os.link, entry / "module.py", site / "module.py")
    if remover == "holder":
        holder.call(shutil.rmtree, entry)
    else:
        remove_live_tree(cluster.backing / "uv")
    holder.share.clear_faults()
    cluster.settle()
    assert read_tree(cluster.backing / SITE) == {"module.py": b"cached"}
    assert not (cluster.backing / "uv/archive-v0/entry").exists()


def append(path):
    with path.open("a") as file:
        file.write("more = 1\n")


CHANGES = {
    "install": lambda site: install(site, "added"),
    "upgrade": lambda site: install(site, version=22),
    "create": lambda site: (site / "pkg/new.py").touch(),
    "unlink": lambda site: (site / "pkg/m0.py").unlink(),
    "edit": lambda site: append(site / "pkg/m0.py"),
    "chmod": lambda site: (site / "pkg/m0.py").chmod(0o600),
}


def look(site):
    """Asks by name before it lists, and opens no file, so that neither refreshes what `stat` says."""
    found = {}
    for name in "pkg/new.py", *package(), *package("added"):
        with contextlib.suppress(FileNotFoundError):
            found[name] = (site / name).stat().st_mode, (site / name).stat().st_size
    return found, names(site), names(site / "pkg")


@pytest.mark.parametrize(
    ("kind", "change"), [("plain", "install"), ("plain", "upgrade"), *(("soakfs", change) for change in CHANGES)]
)
def test_change_shows_to_a_new_process_on_a_node_that_has_just_looked(cluster, site, kind, change):
    write_tree(cluster.backing / SITE, package())
    reader, writer = cluster.add("soakfs", LONG_TTL), cluster.add(kind)
    before = reader.call(look, site)
    assert reader.call(look, site) == before
    writer.call(CHANGES[change], site)
    after = reader.call(look, site)
    cluster.settle()
    assert after == look(cluster.backing / SITE) != before


@simulated
def test_unchanged_tree_costs_a_new_process_at_most_four_round_trips(cluster, site):
    write_tree(cluster.backing / SITE, package() | package("added"))
    # An installer may still be at work in a tree that has only just changed.
    for path in (cluster.backing / "project").rglob("*"):
        os.utime(path, (1e9, 1e9))
    reader, expected = cluster.add("soakfs", LONG_TTL), look(cluster.backing / SITE)

    def cost():
        reader.share.await_quiet(0.1, 5)
        reader.share.reset_counts()
        assert reader.call(look, site) == expected
        return reader.share.round_trips()

    # Two equal listings a second apart are what makes soakfs trust a folder's mtime.
    for _ in range(2):
        cost()
        time.sleep(1.1)
    assert max(cost() for _ in range(3)) <= 4


@pytest.mark.parametrize("user", [ROOT, ANA], ids=["root", "user"])
def test_run_in_back_mode_absorbs_for_its_command_alone_and_publishes(cluster, user):
    home, on_share = cluster.path / cluster.home("home", user).name, cluster.backing / "home"
    node, program = cluster.add("soakfs", HELD), cluster.program()
    script = "mkdir clone && sh -c 'echo child >clone/file' && echo ready && cat"

    def work():
        command = [program, "run", cluster.path, "-o", "mode=back", "--", "sh", "-c", script]
        with subprocess.Popen(command, cwd=home, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            # This process has the command's user and process group.
            (home / "beside").write_bytes(b"beside")
            assert (names(home), names(on_share)) == (["beside", "clone"], ["beside"])
        return process.returncode, read_tree(on_share)

    assert node.call(work, user=user) == (0, {"beside": b"beside", "clone/file": b"child\n"})
    node.call(write_tree, home, {"clone/later": b"later"}, user=user)
    assert (on_share / "clone/later").read_bytes() == b"later"
    cluster.settle()
