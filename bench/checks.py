"""What a finished run must have left behind."""

import base64
import csv
import hashlib
import os
from pathlib import Path

from bench.process import BenchError
from bench.wheels import Pin, canonical_name

_STATE_FOLDER = ".soakfs"


def names_under(folder: Path) -> set[str]:
    """Every name beneath the folder, apart from soakfs's own state."""
    names: set[str] = set()
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != _STATE_FOLDER]
        names.update(f"{parent}/{name}" for name in folders + files)
    return names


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
    # Packages may share a file, and either one's copy may win.
    recorded: dict[Path, set[str]] = {}
    for record in (installed[pin.name] for pin in pins):
        for name, digest, _ in csv.reader(record.read_text().splitlines()):
            if digest.startswith("sha256="):
                recorded.setdefault(record.parents[1] / name, set()).add(digest.removeprefix("sha256="))
    for path, digests in recorded.items():
        with path.open("rb") as file:
            found = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest()).rstrip(b"=").decode()
        if found not in digests:
            raise BenchError(f"{path} does not have the content that its package recorded")
