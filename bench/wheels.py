"""The locked sets of PyPI wheels, and their local copies."""

import hashlib
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from harness.paths import work_dir
from harness.tools import pip_download

_LOCK_LINE = re.compile(r"(\S+)==(\S+) --hash=sha256:([0-9a-f]{64})")


def canonical_name(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


@dataclass(frozen=True, order=True)
class Pin:
    name: str
    version: str
    sha256: str

    @classmethod
    def of(cls, wheel: Path) -> "Pin":
        name, version = wheel.name.split("-")[:2]
        with wheel.open("rb") as file:
            return cls(canonical_name(name), version, hashlib.file_digest(file, "sha256").hexdigest())

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def lock_line(self) -> str:
        return f"{self.requirement} --hash=sha256:{self.sha256}"


@dataclass(frozen=True)
class WheelSet:
    name: str
    wanted: str  # the packages asked for; the lock adds their dependencies
    modules: str  # what a first import imports
    download_gib: float

    @property
    def lock_file(self) -> Path:
        return Path(__file__).parent / "sets" / f"{self.name}.txt"

    @property
    def folder(self) -> Path:
        return work_dir() / "wheels" / self.name

    @property
    def fingerprint(self) -> str:
        """Changes with the lock."""
        return hashlib.sha256(self.lock_file.read_bytes()).hexdigest()[:12]

    def pins(self) -> list[Pin]:
        return [Pin(*match) for match in _LOCK_LINE.findall(self.lock_file.read_text())]

    def wheels(self) -> list[Path]:
        return sorted(self.folder.glob("*.whl"))

    def unpacked_bytes(self) -> int:
        total = 0
        for wheel in self.wheels():
            with zipfile.ZipFile(wheel) as archive:
                total += sum(member.file_size for member in archive.infolist())
        return total

    def keep_locked_wheels(self) -> bool:
        """Removes wheels that the lock does not name, and tells whether the rest are complete.

        Hashing also brings them into the page cache, so that the first run is not the only one to read the disk.
        """
        missing = set(self.pins())
        for wheel in self.wheels():
            pin = Pin.of(wheel)
            if pin in missing:
                missing.remove(pin)
            else:
                wheel.unlink()
        return not missing

    def download(self) -> None:
        pip_download(self.folder, "--no-deps", "--require-hashes", "--requirement", self.lock_file)


SETS = {
    wheel_set.name: wheel_set
    for wheel_set in (
        WheelSet(
            "quick",
            wanted="numpy scipy pandas scikit-learn transformers datasets matplotlib sympy networkx pytest "
            "setuptools jinja2 requests",
            modules="numpy, scipy, pandas, sklearn, transformers",
            download_gib=0.3,
        ),
        WheelSet("torch", wanted="torch", modules="torch", download_gib=3.5),
        WheelSet("demo", wanted="numpy pandas", modules="numpy, pandas", download_gib=0.1),
        # For the week: a type checker, and a release to upgrade from.
        WheelSet("extras", wanted="mypy pandas<3", modules="mypy", download_gib=0.1),
    )
}
