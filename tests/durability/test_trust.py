"""`recover` takes only whole batches, and acts with the rights of their real owner."""

import functools
import os

import pytest

from durability.nodes import add_node, assert_recovered, come_back, depot, destroy, flip, lose, recover, ship_only
from mounted import trees
from mounted.rig import write_tree
from mounted.system import ANA, BEN, OUTSIDER, ROOT, TEAM, run_as, with_user_database

pytestmark = pytest.mark.one_engine
FILES = {"work/small": b"small", "work/large": b"large" * 300_000}
VERSION_OFFSET = 12


def work(home):
    write_tree(home, FILES)
    (home / "work/link").symlink_to("small")


@pytest.fixture
def recover_as_root(rig, other):
    return functools.partial(recover, other, wrap=functools.partial(with_user_database, rig.folder))


def ship_work(rig, *users):
    """Each user ships a batch from their home, and the node is lost. Returns a snapshot of its mount."""
    homes = {user: rig.home(str(user.uid), user) for user in users}
    rig.mount()
    for user, home in homes.items():
        run_as(user, work, home)
    tree = trees.snapshot(rig.path)
    ship_only(rig)
    lose(rig)
    return tree


def batch_of(rig, user):
    (batch,) = rig.backing.glob(f".soakfs/{user.uid}/*.batch")
    return batch


def has_published(rig, user):
    return (rig.backing / f"{user.uid}/work").exists()


def test_each_batch_is_published_as_its_owner_where_root_is_squashed(rig, other, recover_as_root):
    tree = ship_work(rig, ANA, BEN)
    other.share.set_root_squash(True)
    recover_as_root()
    assert_recovered(rig, tree)


def test_user_recovers_only_their_own(rig, other):
    ship_work(rig, ANA, BEN)
    recover(other, user=ANA.uid, group=ANA.gid, extra_groups=[])
    assert has_published(rig, ANA) and not has_published(rig, BEN)
    assert depot(rig, "*.batch") == [batch_of(rig, BEN)]


SPOILERS = {
    "mode": lambda batch: batch.chmod(0o660),
    "owner": lambda batch: os.chown(batch, BEN.uid, BEN.gid),
    "links": lambda batch: os.link(batch, batch.parent / "twin"),
    "symlink": lambda batch: batch.symlink_to(batch.rename(batch.parent / "real")),
    "head": lambda batch: flip(batch, 0),
    "plan": lambda batch: flip(batch, 200),
    "content": lambda batch: flip(batch, -1),
    "cut short": lambda batch: os.truncate(batch, batch.stat().st_size - 1),
    "emptied": lambda batch: os.truncate(batch, 0),
    "large file": lambda batch: flip(*batch.parent.glob("*.file"), 700_000),
    "large file gone": lambda batch: os.unlink(*batch.parent.glob("*.file")),
    "newer": lambda batch: flip(batch, VERSION_OFFSET),
}
CAUSES = dict.fromkeys(["mode", "links", "symlink"], "not a private file") | {"owner": "", "newer": "newer format"}


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_bad_batch_is_reported_and_skipped(rig, recover_as_root, spoiler):
    ship_work(rig, ANA, BEN)
    SPOILERS[spoiler](batch_of(rig, ANA))
    (line,) = (line for line in recover_as_root(code=1).splitlines() if line.startswith("skipped"))
    assert batch_of(rig, ANA).name in line and CAUSES.get(spoiler, "damaged") in line
    assert has_published(rig, BEN) and not has_published(rig, ANA)


@pytest.mark.parametrize("spoiler", ["plan", "large file", "large file gone"])
def test_node_that_comes_back_publishes_its_own_copy_of_a_damaged_batch(rig, other, spoiler):
    tree = ship_work(rig, ROOT)
    SPOILERS[spoiler](batch_of(rig, ROOT))
    recover(other, code=1)
    come_back(rig, tree)


def test_torn_batch_is_reported_and_removed(rig, other):
    tree = ship_work(rig, ROOT)
    batch = batch_of(rig, ROOT)
    os.truncate(batch.rename(batch.with_name(batch.name[:16] + ".part")), 100)
    recover(other, older_than="2m")
    assert depot(rig, "*.part"), "its node may still be writing it"
    assert "torn" in recover(other)
    assert depot(rig) == [] and not has_published(rig, ROOT)
    come_back(rig, tree)


def test_folder_that_is_open_to_others_does_not_count(rig, recover_as_root):
    ship_work(rig, ANA)
    batch_of(rig, ANA).parent.chmod(0o770)
    recover_as_root()
    assert not has_published(rig, ANA)


def test_batch_in_another_users_folder_does_not_count(rig, recover_as_root):
    ship_work(rig, ANA)
    folder = batch_of(rig, ANA).parent.rename(rig.backing / f".soakfs/{BEN.uid}")
    for path in folder, *folder.iterdir():
        os.chown(path, BEN.uid, BEN.gid)
    assert "skipped" in recover_as_root(code=1)
    assert not has_published(rig, ANA)


def test_batch_cannot_write_where_its_owner_no_longer_may(rig, recover_as_root):
    ship_work(rig, ANA)
    os.chown(rig.backing / str(ANA.uid), BEN.uid, BEN.gid)
    assert "Permission denied" in recover_as_root(code=1)
    assert not has_published(rig, ANA)


@pytest.mark.parametrize(("user", "code"), [(ANA, 0), (OUTSIDER._replace(groups=(TEAM,)), 1)], ids=["member", "left"])
def test_only_groups_that_the_user_database_confirms_count(rig, user, code):
    team = rig.home("team", ROOT._replace(gid=TEAM), 0o2770)
    rig.mount()
    run_as(user, work, team)
    ship_only(rig)
    destroy(rig)
    recover(add_node(rig, "other"), code=code, wrap=functools.partial(with_user_database, rig.folder))
    assert rig.on_share(team / "work") == (code == 0)
