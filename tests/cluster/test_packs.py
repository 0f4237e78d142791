"""Cold nodes start from packs, and a pack never changes what is read."""

import errno
import fcntl
import os
import random
import shutil
import time

import pytest

from mounted.rig import fails_with, opened, read_tree, run, write_tree
from mounted.system import ANA, BEN, TEAM, run_as, wait_until

pytestmark = pytest.mark.one_engine
TREE = "ana/site-packages"
MIB = 1 << 20
FILES = {f"p{p}/m{m}.py": f"{p}.{m} ".encode() * (200 + m) for p in range(12) for m in range(20)}
LARGE = random.Random(1).randbytes(12 * MIB)
STARTED = [name for index, name in enumerate(FILES) if index % 2]


def start(tree):
    """Reads half of the small files, and a little of the large one."""
    with opened(tree / "p0/large.so", os.O_RDONLY) as fd:
        parts = [os.pread(fd, 4096, at * MIB) for at in (9, 3)]
    return parts, [(tree / name).read_bytes() for name in STARTED]


EXPECTED = [LARGE[at * MIB :][:4096] for at in (9, 3)], [FILES[name] for name in STARTED]


def packs(cluster):
    return {path.name.split("-")[1]: path for path in cluster.backing.glob(".soakfs/*/*.pack")}


def install(cluster, **options):
    cluster.home("ana", ANA)
    (node,) = cluster.mount(1, options=options)
    run_as(ANA, write_tree, node.path / TREE, FILES | {"p0/large.so": LARGE})
    assert run_as(ANA, start, node.path / TREE) == EXPECTED
    return node


@pytest.fixture
def packed(cluster):
    install(cluster).fs.unmount()
    assert set(packs(cluster)) == {"start.pack", "all.pack"}
    return cluster.backing / TREE


def cold_node(cluster, **options):
    return cluster.mount(1, options=options, latency_ms=2)[0]


@pytest.mark.parametrize("user", [ANA, BEN], ids=["owner", "teammate"])
def test_cold_start_makes_no_round_trip_for_each_file_but_its_open(cluster, packed, user):
    node = cold_node(cluster)
    node.share.set_root_squash(True)
    assert run_as(user, start, node.path / TREE) == EXPECTED
    assert node.share.round_trips() - len(STARTED) < len(STARTED) // 2
    assert node.share.bytes_read() < len(LARGE) // 2
    assert node.fs.status()["pack_bytes"] > 0


def test_files_that_no_start_has_used_come_from_the_other_pack(cluster, packed):
    node = cold_node(cluster)
    assert read_tree(node.path / TREE) == FILES | {"p0/large.so": LARGE}
    assert node.share.counts()["read"] < len(FILES) // 3


def test_tree_is_packed_when_the_node_is_idle(cluster):
    install(cluster)
    wait_until(lambda: set(packs(cluster)) == {"start.pack", "all.pack"}, "the packs")
    assert {path.stat().st_mode & 0o777 for path in packs(cluster).values()} == {0o600}


def edit_in_place(path):
    """With the same size and mtime."""
    before = path.stat()
    with opened(path) as fd:
        os.write(fd, b"edited")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def upgrade(path):
    shutil.rmtree(path.parent)
    write_tree(path.parent, {path.name: b"upgraded"})


@pytest.mark.parametrize("change", [edit_in_place, upgrade, os.unlink])
@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("has_soakfs", [False, True], ids=["plain", "soakfs"])
def test_another_nodes_change_outranks_the_pack(cluster, packed, change, is_warm, has_soakfs):
    node = cold_node(cluster, **{"cache.package_ttl": "1s"} if is_warm else {})
    if is_warm:
        assert start(node.path / TREE) == EXPECTED
    other = cluster.mount(1)[0] if has_soakfs else cluster.plain_node()
    change(other.path / TREE / STARTED[40])
    if has_soakfs:
        other.fs.flush()
    if is_warm:
        node.catch_up(1)
    (node.path / TREE / STARTED[0]).read_bytes()
    wait_until(lambda: node.fs.status()["pack_bytes"], "the pack")
    assert read_tree(node.path / TREE) == read_tree(packed)


def test_new_links_leave_the_pack_in_use(cluster, packed):
    run("cp", "-al", packed, cluster.backing / "second")
    node = cold_node(cluster)
    assert start(node.path / TREE) == EXPECTED
    assert node.share.round_trips() - len(STARTED) < len(STARTED) // 2


def scribble(path):
    with opened(path) as fd:
        for at in range(100, path.stat().st_size // 2, 997):
            os.pwrite(fd, b"\xff", at)


SPOILS = {
    "content": scribble,
    "cut": lambda path: os.truncate(path, path.stat().st_size - 9),
    "empty": lambda path: os.truncate(path, 0),
    "foreign": lambda path: os.chown(path, BEN.uid, BEN.gid),
    "open": lambda path: os.chmod(path, 0o666),
}


@pytest.mark.parametrize("spoil", SPOILS)
def test_bad_pack_changes_nothing(cluster, packed, spoil):
    for path in packs(cluster).values():
        SPOILS[spoil](path)
    node = cold_node(cluster)
    assert start(node.path / TREE) == EXPECTED
    assert read_tree(node.path / TREE) == read_tree(packed)
    assert spoil == "content" or node.fs.status()["pack_bytes"] == 0


def test_pack_shows_nobody_a_file_that_they_may_not_read(cluster, packed):
    os.chmod(packed / STARTED[50], 0o600)
    os.link(packed / STARTED[50], cluster.backing / "link")
    node = cold_node(cluster)
    assert run_as(ANA, start, node.path / TREE) == EXPECTED
    with fails_with(errno.EACCES):
        run_as(BEN, (node.path / TREE / STARTED[50]).read_bytes)


def test_pack_is_not_used_for_another_owners_file(cluster, packed):
    for name in FILES:
        os.chown(packed / name, BEN.uid, TEAM)
        os.link(packed / name, packed / f"{name}.link")
    node = cold_node(cluster)
    start(node.path / TREE)
    assert [(node.path / TREE / name).read_bytes() for name in FILES] == list(FILES.values())
    assert node.fs.status()["fetched_bytes"] >= sum(map(len, FILES.values()))


@pytest.mark.parametrize(("size", "kept"), [("0", set()), ("100K", set()), ("400K", {"all.pack"})])
def test_packs_stay_within_their_size(cluster, size, kept):
    install(cluster, **{"share.pack_size": size}).fs.unmount()
    assert set(packs(cluster)) == kept


def test_packs_go_first_when_a_quota_is_hit(cluster, packed):
    node = cold_node(cluster)
    run_as(ANA, write_tree, node.path / TREE, {"new.py": b"new"})
    node.share.fail("create", errno.EDQUOT, times=1)
    node.fs.flush()
    assert packs(cluster) == {} and (packed / "new.py").exists()


def test_pack_grows_by_what_has_changed(cluster):
    def files(first, count):
        return {f"p{n // 50}/{n}": b"%d" % n * 100 for n in range(first, first + count)}

    def add(first, count):
        (node,) = cluster.mount(1)
        write_tree(node.path / "site-packages", files(first, count))
        node.fs.unmount()
        return {name: (path.stat().st_mtime_ns, path.stat().st_size) for name, path in packs(cluster).items()}

    first = add(0, 1000)["all.pack"]
    for count in 70, 140:
        grown = add(1000 + count - 70, 70)
        assert grown["all.pack"] == first and grown["all+.pack"][1] < first[1] / 4
        node = cold_node(cluster)
        assert {name: (node.path / "site-packages" / name).read_bytes() for name in files(1000, count)} == files(
            1000, count
        )
        assert node.fs.status()["pack_bytes"] > 0
    merged = add(1200, 200)
    assert "all+.pack" not in merged and merged["all.pack"][1] > first[1]


def test_another_start_does_not_write_the_first_again(cluster, packed):
    others = [name for name in FILES if name not in STARTED][:20]

    def read_others(node):
        assert run_as(ANA, lambda: [(node.path / TREE / name).read_bytes() for name in others]) == [
            FILES[name] for name in others
        ]

    first = packs(cluster)["start.pack"].stat().st_mtime_ns
    node = cold_node(cluster)
    assert run_as(ANA, start, node.path / TREE) == EXPECTED
    read_others(node)
    node.fs.unmount()
    assert packs(cluster)["start.pack"].stat().st_mtime_ns == first
    assert packs(cluster)["start+.pack"].stat().st_size > sum(len(FILES[name]) for name in others)
    packs(cluster)["all.pack"].unlink()
    node = cold_node(cluster)
    read_others(node)
    assert node.fs.status()["pack_bytes"] >= sum(len(FILES[name]) for name in others) / 2


@pytest.fixture
def importer(cluster, packed):
    """A node that has the start's content, and a reader that has just gone through half of it."""
    time.sleep(0.1)
    node = cold_node(cluster)
    for _ in range(2):
        assert start(node.path / TREE) == EXPECTED
        time.sleep(0.3)

    def begin():
        for name in STARTED[:60]:
            (node.path / TREE / name).read_bytes()

    return node, begin


def test_opens_of_a_start_are_made_ahead(importer):
    node, begin = importer

    def has_saved_a_wait():
        """The share refuses the next open, unless that has been made already."""
        begin()
        time.sleep(0.02)
        node.share.fail("open", errno.EIO)
        try:
            return (node.path / TREE / STARTED[60]).read_bytes() == FILES[STARTED[60]]
        except OSError:
            return False
        finally:
            node.share.clear_faults()
            time.sleep(0.2)

    wait_until(has_saved_a_wait, "an open to be made ahead")


@pytest.mark.parametrize("then", ["pause", "lock", "again", "new process"])
def test_edit_elsewhere_is_not_hidden_by_an_open_that_was_made_ahead(importer, packed, then):
    node, begin = importer
    name = STARTED[59 if then == "again" else 60]
    with opened(node.path / "lock") as lock:
        begin()
        edit_in_place(packed / name)
        if then == "pause":
            time.sleep(0.15)
        elif then == "lock":
            fcntl.flock(lock, fcntl.LOCK_EX)
        path = node.path / TREE / name
        assert (run("cat", path) if then == "new process" else path.read_text()).startswith("edited")


@pytest.mark.parametrize("top", ["ana", "renamed"])
def test_packs_go_with_their_tree(cluster, packed, top):
    node = cold_node(cluster)
    (node.path / "ana").rename(node.path / top)
    run_as(ANA, shutil.rmtree, node.path / top / "site-packages")
    node.fs.unmount()
    assert packs(cluster) == {}


def test_packs_of_other_trees_stay(cluster, packed):
    before = set(cluster.backing.glob(".soakfs/*/*.pack"))
    node = cold_node(cluster)
    run_as(ANA, write_tree, node.path / "ana/node_modules", FILES)
    node.fs.unmount()
    assert set(cluster.backing.glob(".soakfs/*/*.pack")) > before


@pytest.mark.parametrize("has_soakfs", [False, True], ids=["plain", "soakfs"])
def test_pack_takes_a_tree_that_no_rule_covers(cluster, has_soakfs):
    cluster.home("ana", ANA)
    run_as(ANA, write_tree, cluster.backing / "ana/root", FILES)
    node = cluster.mount(1)[0] if has_soakfs else cluster.plain_node()
    run(cluster.program(), "pack", node.path / "ana/root")
    with pytest.raises(AssertionError, match="only its owner"):
        run(cluster.program(), "pack", node.path / "ana/root", user=BEN)
    cold = cold_node(cluster)
    assert read_tree(cold.path / "ana/root") == FILES
    assert cold.share.counts()["read"] < len(FILES) // 4

    run(cluster.program(), "unpack", cluster.plain_node().path / "ana/root", cluster.folder / "local")
    assert read_tree(cluster.folder / "local") == FILES
    assert cluster.nodes[-1].share.round_trips() < len(FILES) // 2
