"""What workloads start from. All of it is made on local disk, outside the timing, and kept for later runs."""

import json
import random
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path

from bench import checks, load, process
from bench.wheels import WheelSet
from harness import tools
from harness.paths import work_dir

MIB = 1 << 20
GIB = 1 << 30
LIMIT = 1800

_PYPROJECT = """\
[project]
name = "bench"
version = "0"
requires-python = "==3.11.*"
dependencies = {dependencies}

[tool.uv]
no-index = true
find-links = [{wheels}]
environments = ["sys_platform == 'linux' and platform_machine == 'x86_64' and implementation_name == 'cpython'"]
"""

_making = threading.RLock()


def require_space(folder: Path, needed: float, purpose: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise process.BenchError(
            f"{purpose} needs {needed / GIB:.1f} GiB in {folder}, which has {free / GIB:.1f} GiB free. "
            "Free some space, or set SOAKFS_WORK to a folder on a larger disk."
        )


def fetch(wheel_set: WheelSet) -> None:
    if not wheel_set.keep_locked_wheels():
        require_space(work_dir(), wheel_set.download_gib * GIB, f"downloading the {wheel_set.name} set")
        print(f"Downloading the {wheel_set.name} set into {wheel_set.folder}", flush=True)
        wheel_set.download()


def made_once(name: str, make: Callable[[Path], None]) -> Path:
    folder = work_dir() / "inputs" / name
    with _making:
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
                draft = Path(temporary, folder.name)
                draft.mkdir()
                make(draft)
                draft.rename(folder)
    return folder


def _made_from(wheel_set: WheelSet, name: str, make: Callable[[Path], None]) -> Path:
    return made_once(f"{wheel_set.name}-{wheel_set.fingerprint}/{name}", make)


def _run_in(folder: Path, *command: str | Path) -> None:
    process.run(command, folder, process.clean_environment(folder.parent), LIMIT)


def project(wheel_set: WheelSet) -> Path:
    """A folder with pyproject.toml, uv.lock and requirements.txt. The lock names this machine's wheel folder."""

    def make(folder: Path) -> None:
        requirements = [pin.requirement for pin in wheel_set.pins()]
        (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
        (folder / "pyproject.toml").write_text(
            _PYPROJECT.format(dependencies=json.dumps(requirements), wheels=json.dumps(str(wheel_set.folder)))
        )
        _run_in(folder, tools.uv(), "lock", "--offline", "--no-cache", "--python", tools.python())

    return _made_from(wheel_set, f"project-uv-{tools.UV_VERSION}", make)


def sources(wheel_set: WheelSet) -> Path:
    """A folder with source.git and source.tar, which both hold the Python source of the set's packages."""

    def make(folder: Path) -> None:
        tree = folder / "source"
        for wheel in wheel_set.wheels():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(tree, [name for name in archive.namelist() if name.endswith((".py", ".pyi"))])
        _run_in(folder, "tar", "--create", "--sort=name", "--file=source.tar", "source")
        git = ["git", "--git-dir=source.git", "-c", "user.name=bench", "-c", "user.email=", "-c", "gc.auto=0"]
        _run_in(folder, *git, "init", "--bare")
        _run_in(folder, *git, "--work-tree=source", "add", "--all")
        _run_in(folder, *git, "--work-tree=source", "commit", "--quiet", "--message=Add the source")
        _run_in(folder, *git, "repack", "-a", "-d")
        shutil.rmtree(tree)

    return _made_from(wheel_set, "sources", make)


def warm_uv_cache() -> Path:
    """For installs that are not timed."""
    return work_dir() / "inputs" / f"uv-cache-{tools.UV_VERSION}"


def venv(wheel_set: WheelSet) -> Path:
    """The set, installed by uv, after a first import."""

    def make(folder: Path) -> None:
        shutil.copytree(project(wheel_set), folder, dirs_exist_ok=True)
        options: process.Command = ["--cache-dir", warm_uv_cache(), "--link-mode=copy", "--python", tools.python()]
        _run_in(folder, tools.uv(), "sync", "--frozen", "--offline", *options)
        _run_in(folder, folder / ".venv/bin/python", "-c", f"import {wheel_set.modules}")

    return _made_from(wheel_set, "installed", make) / ".venv"


def large_file(mib: int) -> Path:
    def make(folder: Path) -> None:
        require_space(folder, 2 * mib * MIB, "a large file")
        generator = random.Random(0)
        with (folder / "large").open("wb") as file:
            file.writelines(generator.randbytes(MIB) for _ in range(mib))

    return made_once(f"large-{mib}", make) / "large"


def small_files(count: int, size: int) -> Path:
    """A share's backing folder, which holds `load.create`'s files and nothing else."""

    def make(folder: Path) -> None:
        print(f"Making {count:,} files", flush=True)
        _run_in(folder, *load.command(load.create, count, size))

    folder = made_once(f"files-{count}-{size}", make)
    shutil.rmtree(folder / checks.STATE_FOLDER, ignore_errors=True)
    return folder
