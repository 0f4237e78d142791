"""The installers that tests and benchmarks run."""

import fcntl
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from harness.paths import work_dir

UV_VERSION = "0.13.15"


def python() -> Path:
    """The system's interpreter, which every user can run, or else the one that runs this."""
    system = Path("/usr/bin/python3")
    return system if system.exists() else Path(sys.executable)


def pip_download(destination: Path, *arguments: str | Path) -> None:
    """Downloads wheels from the package index that pip is set up to use, and from nowhere else."""
    environment = {name: value for name, value in os.environ.items() if name != "PIP_FIND_LINKS"}
    # Debian's Python has pip only inside a venv.
    with tempfile.TemporaryDirectory(dir=work_dir()) as venv:
        subprocess.run([python(), "-m", "venv", venv], check=True)
        command: list[str | Path] = [Path(venv, "bin", "pip"), "download", "--quiet", "--disable-pip-version-check"]
        command += ["--no-cache-dir", "--only-binary=:all:", "--dest", destination, *arguments]
        subprocess.run(command, check=True, env=environment)


def uv() -> Path:
    """The pinned uv, downloaded on first use."""
    binary = work_dir() / f"uv-{UV_VERSION}" / "uv"
    if binary.exists():
        return binary
    binary.parent.mkdir(exist_ok=True)
    with (binary.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not binary.exists():
            _download_uv(binary)
    return binary


def _download_uv(binary: Path) -> None:
    with tempfile.TemporaryDirectory(dir=binary.parent) as folder:
        pip_download(Path(folder), f"uv=={UV_VERSION}")
        with zipfile.ZipFile(next(Path(folder).glob("uv-*.whl"))) as wheel:
            unpacked = Path(wheel.extract(f"uv-{UV_VERSION}.data/scripts/uv", folder))
        unpacked.chmod(0o755)
        unpacked.rename(binary)
