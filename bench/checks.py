"""What a finished run must have left behind."""

import base64
import csv
import hashlib
import os
import stat
from pathlib import Path

from bench.process import BenchError
from bench.wheels import Pin, canonical_name

STATE_FOLDER = ".soakfs"


def names_under(folder: Path) -> set[str]:
    """Every name beneath the folder, apart from soakfs's own state."""
    names: set[str] = set()
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != STATE_FOLDER]
        names.update(f"{parent}/{name}" for name in folders + files)
    return names


def payload(folder: Path) -> tuple[int, int]:
    """The regular files beneath the folder, and their bytes. Hard links count once."""
    sizes = {st.st_ino: st.st_size for st in map(os.lstat, names_under(folder)) if stat.S_ISREG(st.st_mode)}
    return len(sizes), sum(sizes.values())


def _sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _describe(path: Path) -> tuple[int, bytes]:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return mode, bytes(path.readlink())
    return mode, _sha256(path) if stat.S_ISREG(mode) else b""


def check_same(copy: Path, original: Path) -> None:
    """The same kind, mode, and content or link target."""
    if _describe(copy) != _describe(original):
        raise BenchError(f"{copy} differs from {original}")


def check_same_tree(copy: Path, original: Path) -> None:
    found, wanted = ({Path(name).relative_to(top) for name in names_under(top)} for top in (copy, original))
    if found != wanted:
        raise BenchError(f"{min(found ^ wanted)} is in only one of {copy} and {original}")
    for name in wanted:
        check_same(copy / name, original / name)


def check_records(venv: Path, pins: list[Pin]) -> None:
    """Each pinned package is installed, and each of its files has the hash that it recorded.

    Other packages are left out: Debian patches the pip in a new venv without changing its record.
    """
    installed = {
        canonical_name(record.parent.name.split("-")[0]): record
        for record in venv.glob("lib/python*/site-packages/*.dist-info/RECORD")
    }
    if missing := [pin.name for pin in pins if pin.name not in installed]:
        raise BenchError(f"{venv} lacks {', '.join(missing)}")
    recorded: dict[Path, set[bytes]] = {}
    for record in (installed[pin.name] for pin in pins):
        for name, digest, _ in csv.reader(record.read_text().splitlines()):
            if digest.startswith("sha256="):
                sha256 = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
                recorded.setdefault(record.parents[1] / name, set()).add(sha256)
    check_hashes(recorded)


def check_hashes(recorded: dict[Path, set[bytes]]) -> None:
    """Packages may share a file, and either one's copy may win."""
    for path, digests in recorded.items():
        if _sha256(path) not in digests:
            raise BenchError(f"{path} does not have the content that its package recorded")
