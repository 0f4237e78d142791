"""What workloads start from. All of it is made on local disk, outside the timing, and kept for later runs."""

import json
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path

from bench import process
from bench.wheels import WheelSet
from harness import tools
from harness.paths import work_dir

GIB = 1 << 30
_LIMIT = 600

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


def _made_once(wheel_set: WheelSet, name: str, make: Callable[[Path], None]) -> Path:
    folder = work_dir() / "inputs" / f"{wheel_set.name}-{wheel_set.fingerprint}" / name
    with _making:
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
                draft = Path(temporary, name)
                draft.mkdir()
                make(draft)
                draft.rename(folder)
    return folder


def _run_in(folder: Path, *command: str | Path) -> None:
    process.run(command, folder, process.clean_environment(folder.parent), _LIMIT)


def project(wheel_set: WheelSet) -> Path:
    """A folder with pyproject.toml, uv.lock and requirements.txt. The lock names this machine's wheel folder."""

    def make(folder: Path) -> None:
        requirements = [pin.requirement for pin in wheel_set.pins()]
        (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
        (folder / "pyproject.toml").write_text(
            _PYPROJECT.format(dependencies=json.dumps(requirements), wheels=json.dumps(str(wheel_set.folder)))
        )
        _run_in(folder, tools.uv(), "lock", "--offline", "--no-cache", "--python", tools.python())

    return _made_once(wheel_set, f"project-uv-{tools.UV_VERSION}", make)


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

    return _made_once(wheel_set, "sources", make)
