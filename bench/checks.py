"""What a finished run must have left behind."""

import base64
import csv
import hashlib
import os
from pathlib import Path

from bench.process import BenchError

_STATE_FOLDER = ".soakfs"


def names_under(folder: Path) -> set[str]:
    """Every name beneath the folder, apart from soakfs's own state."""
    names: set[str] = set()
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != _STATE_FOLDER]
        names.update(f"{parent}/{name}" for name in folders + files)
    return names


def check_records(venv: Path, packages: int) -> None:
    """Each of the packages is installed, and each file has the hash that a package recorded for it."""
    records = list(venv.glob("lib/python*/site-packages/*.dist-info/RECORD"))
    if len(records) < packages:
        raise BenchError(f"{venv} has {len(records)} packages, not {packages}")
    # Packages may share a file, and either one's copy may win.
    recorded: dict[Path, set[str]] = {}
    for record in records:
        for name, digest, _ in csv.reader(record.read_text().splitlines()):
            if digest.startswith("sha256="):
                recorded.setdefault(record.parents[1] / name, set()).add(digest.removeprefix("sha256="))
    for path, digests in recorded.items():
        with path.open("rb") as file:
            found = base64.urlsafe_b64encode(hashlib.file_digest(file, "sha256").digest()).rstrip(b"=").decode()
        if found not in digests:
            raise BenchError(f"{path} does not have the content that its package recorded")
