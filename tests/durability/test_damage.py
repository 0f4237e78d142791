"""`check`, and caches that are damaged, too new, or another share's. SOAKFS_DAMAGE=FIRST:END chooses the seeds."""

import contextlib
import os
import random
import re
import struct

import pytest

from durability.nodes import flip, lose, seeds, ship_only
from harness.share import SimShare
from mounted.rig import names, read_tree, sample_tree, write_tree
from mounted.test_commands import assert_refused, mount_args

pytestmark = pytest.mark.one_engine
INDEXED = {f"indexed/{name}": content for name, content in sample_tree(3, 12).items()}
JOURNALLED = {"journalled/small": b"small", "journalled/large": random.Random(1).randbytes(300_000)}
FILES = INDEXED | JOURNALLED
PARTS = "index", "journal/*", "store/*", "batches/*"
CHANGES = "SOAKFS-CHANGES.txt"


@pytest.fixture
def cache(rig, mnt):
    """A dead node's cache, with queued work in each of its parts."""
    write_tree(mnt, INDEXED)
    rig.crash()
    write_tree(mnt, JOURNALLED)
    (mnt / "link").symlink_to("nowhere")
    ship_only(rig)
    lose(rig)
    rig.share.stop()
    rig.share.start()
    return rig.cache


def check(rig, *args):
    result = rig.fs.run("check", rig.path, "-o", f"cache.dir={rig.cache}", *args, check=False, timeout=30)
    return result.returncode, result.stdout + result.stderr


def readable_files(root):
    found = {}
    for name in FILES:
        with contextlib.suppress(OSError):
            found[name] = (root / name).read_bytes()
    return found


def test_check_exports_the_queue_and_changes_nothing(rig, cache):
    before = read_tree(cache)
    code, output = check(rig, "--export", rig.folder / "saved")
    assert code == 0 and "is whole" in output and "files queued" in output
    saved = read_tree(rig.folder / "saved")
    assert b"journalled/small" in saved.pop(CHANGES)
    assert saved == FILES and os.readlink(rig.folder / "saved/link") == "nowhere"
    assert read_tree(cache) == before


def test_check_refuses_a_cache_that_is_mounted_or_missing(rig, mnt):
    code, output = check(rig)
    assert code == 1 and "in use" in output
    rig.cache = rig.folder / "missing"
    assert check(rig)[0] == 1 and not rig.cache.exists()


def test_damaged_content_is_named_and_the_rest_is_saved(rig, cache):
    segment = max(cache.glob("store/*"))
    flip(segment, segment.read_bytes().index(JOURNALLED["journalled/large"][:100]))
    code, output = check(rig, "--export", rig.folder / "saved")
    assert code == 1 and "journalled/large" in output
    assert readable_files(rig.folder / "saved") == INDEXED | {"journalled/small": b"small"}


def flip_bytes(path, rng):
    used = [match.start() for match in re.finditer(b"[^\0]", path.read_bytes())]
    for offset in rng.sample(used, rng.choice([1, 1, 8])):
        flip(path, offset, 1 << rng.randrange(8))


def overwrite_block(path, rng):
    with open(path, "r+b") as file:
        file.seek(rng.randrange(path.stat().st_size) // 512 * 512)
        file.write(rng.choice([bytes, rng.randbytes])(512))


def cut_short(path, rng):
    os.truncate(path, rng.choice([0, rng.randrange(path.stat().st_size)]))


def delete(path, rng):
    path.unlink()


@pytest.mark.parametrize("seed", seeds("SOAKFS_DAMAGE", 16))
def test_damage_gives_a_message_and_never_wrong_bytes(rig, cache, seed):
    rng = random.Random(seed)
    part = PARTS[seed % 4]
    damage = (flip_bytes, overwrite_block, cut_short, delete)[seed // 4 % 4]
    damage(rng.choice(sorted(cache.glob(part))), rng)

    code, output = check(rig, "--export", rig.folder / "saved")
    saved = readable_files(rig.folder / "saved")
    assert (code, saved) == (0, FILES) or (code == 1 and re.search("damaged|newer format|cannot read", output)), output
    # A journal that ends early ends between two writes.
    assert all(
        FILES[name].startswith(data) if "journal" in part else FILES[name] == data for name, data in saved.items()
    )
    try:
        rig.fs.start()
    except RuntimeError as error:
        assert code == 1 and "exited with 1 " in str(error) and str(cache) in rig.fs.log()
        return
    if list(cache.glob("damaged-*")):
        assert code == 1 and "set aside" in rig.fs.status()["errors"][0]["cause"]
        return
    assert readable_files(rig.path).items() <= FILES.items()
    flush = rig.try_flush("--timeout", "20s")
    published = readable_files(rig.backing)
    assert published.items() <= FILES.items() and "timed out" not in flush.stderr
    assert published == FILES or (flush.returncode == code == 1 and flush.stderr)


@pytest.mark.parametrize("part", PARTS[1:])
def test_newer_format_is_refused_by_name(rig, cache, part):
    with open(max(cache.glob(part)), "r+b") as file:
        os.pwrite(file.fileno(), struct.pack("<I", 1000), 12)
    before = read_tree(cache / "store")
    assert_refused(rig, mount_args(rig), 1, "newer format", cache)
    code, output = check(rig)
    assert code == 1 and "newer format" in output
    assert read_tree(cache / "store") == before


@pytest.mark.parametrize("instead", ["nothing", "another share"])
def test_queue_is_published_only_on_its_own_share(rig, cache, instead):
    rig.share.stop()
    with SimShare(rig.folder / "elsewhere", rig.path) if instead != "nothing" else contextlib.nullcontext():
        assert_refused(rig, mount_args(rig), 1, "on no share" if instead == "nothing" else "another share")
        assert os.listdir(rig.path) == []
    rig.share.start()
    rig.fs.start()
    rig.settle()
    assert read_tree(rig.backing) == FILES


def test_cache_without_a_queue_shows_nothing_of_its_last_share(rig):
    write_tree(rig.mount("package", {"cache.ttl": "600s", "cache.package_ttl": "600s"}), {"d/f": b"old", "gone": b""})
    rig.fs.unmount()
    rig.share.stop()
    write_tree(rig.folder / "elsewhere", {"d/f": b"new"})
    rig.stack.enter_context(SimShare(rig.folder / "elsewhere", rig.path))
    with rig.fs:
        assert names(rig.path) == ["d"] and read_tree(rig.path) == {"d/f": b"new"}


def test_local_files_are_never_shown_on_another_share(rig):
    write_tree(rig.mount(None, rules="[path /scratch]\nmode = local\n"), {"scratch/f": b"private"})
    rig.fs.unmount()
    rig.share.stop()
    with SimShare(rig.folder / "elsewhere", rig.path):
        assert_refused(rig, mount_args(rig), 1, "another share")
    rig.share.start()
    rig.fs.start()
    assert read_tree(rig.path) == {"scratch/f": b"private"}
