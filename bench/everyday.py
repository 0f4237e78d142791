"""The commands of a researcher's week, and the files that they start from."""

import contextlib
import random
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench import checks, conda, inputs, load
from bench.process import BenchError, Command
from bench.wheels import SETS, WheelSet
from bench.workloads import Site, UvSync
from harness import tools

_SOURCE_FILES = 1500
_DATA_FILES, _DATA_SIZE, _READERS = 2000, 6144, 1
_COMMITS = 50
PAUSE = 2  # longer than ttl
PACKING_PAUSE = 4.5  # longer than soakfs waits before it packs a tree
_GIT = ["git", "-c", "user.name=bench", "-c", "user.email=", "-c", "gc.auto=0"]
_FOUR_AT_ONCE = 'for _ in 1 2 3 4; do "$@" & jobs="$jobs $!"; done; for job in $jobs; do wait "$job"; done'
_TEST_FILES = 40
_EXTRAS = SETS["extras"]
_COMMIT_ROWS = f"""
import sqlite3
runs = sqlite3.connect("runs.db", isolation_level=None)
for number in range({_COMMITS}):
    runs.execute("insert into runs values (?)", (number,))
"""


class Task(NamedTuple):
    name: str
    command: Command
    on_second_node: bool = False
    frozen: str = ""  # a folder that soakfs is told beforehand will not change


class Programs(NamedTuple):
    """Those that have to be downloaded. The tasks can be named without them."""

    mypy: Command = ()
    conda_create: Command = ()


def fetch(wheel_set: WheelSet) -> Programs:
    for wheels in wheel_set, _EXTRAS:
        inputs.fetch(wheels)
        inputs.project(wheels)
    mypy: Command = [inputs.venv(_EXTRAS) / "bin/python", "-m", "mypy"]
    return Programs(mypy, conda.like(wheel_set).create(Path("../conda")))


def tasks(site: Site, programs: Programs) -> Iterator[Task]:
    """Paths are relative to the project, so that they hold on either node."""
    uv, package = tools.uv(), site.wheel_set.modules.split(",")[0]
    start: Command = [".venv/bin/python", "-c", f"import {site.wheel_set.modules}"]
    epoch: Command = ["env", "-C", "data", *load.command(load.read_all, _DATA_FILES, _DATA_SIZE, _READERS)]
    yield Task("idle-sync", [uv, "sync", "--frozen"])
    yield Task("idle-import", start)
    yield Task("warm-import", start)
    yield Task("four-imports", ["sh", "-ec", _FOUR_AT_ONCE, "sh", *start])
    yield Task("pytest", [".venv/bin/python", "-m", "pytest", "-q", "checks"])
    yield Task("mypy", [*programs.mypy, "--python-executable=.venv/bin/python", "checks"])
    yield Task("git-status", [*_GIT, "-C", "source", "status", "--porcelain"])
    yield Task("grep", ["grep", "-r", "--count", "--exclude-dir=.git", "import", "source"])
    yield Task("rsync", ["rsync", "-a", "--exclude=.git", "source/", site.local / "copy"])
    yield Task("du", ["du", "-s", "../other/.venv"])
    yield Task("uninstall", [uv, "pip", "uninstall", "--python", ".venv", package])
    yield Task("add", [uv, "sync", "--frozen"])
    yield Task("upgrade", [uv, "sync", "--frozen", "--project", "../other"])
    yield Task("rm-venv", ["rm", "-rf", "../old/.venv"])
    yield Task("new-venv", [uv, "sync", "--frozen", "--project", "../old"])
    yield Task("local-venv", ["env", f"UV_PROJECT_ENVIRONMENT={site.local}/venv", uv, "sync", "--frozen"])
    yield Task("conda-create", programs.conda_create)
    yield Task("sqlite", [tools.python(), "-I", "-c", _COMMIT_ROWS])
    yield Task("first-epoch", epoch)
    yield Task("next-epoch", epoch)
    yield Task("frozen-epoch", epoch, frozen="data")
    yield Task("other-node-import", start, on_second_node=True)
    yield Task("other-node-du", ["du", "-s", "../other/.venv"], on_second_node=True)


def _write_source(folder: Path) -> None:
    generator = random.Random(0)
    for number in range(_SOURCE_FILES):
        path = folder / f"package{number // 150}/part{number // 10}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("import os\n" * generator.randrange(1, 1000))


def move_in(site: Site, on_share: Path) -> None:
    """Three projects whose venvs are hard links into one uv cache, a git checkout, a dataset and a database."""
    site.make_folders()
    UvSync().prepare(site)
    for name in "other", "old":
        shutil.copytree(site.project, site.home / name)
    for name in "project", "other", "old":
        site.run([tools.uv(), "sync", "--frozen", "--project", site.home / name])
    earlier: Command = ["--no-deps", "--no-index", "--find-links", _EXTRAS.folder, "pandas<3"]
    site.run([tools.uv(), "pip", "install", "--python", site.home / "other/.venv", *earlier])
    site.run([site.python, "-c", f"import {site.wheel_set.modules}"])
    _write_source(site.project / "source")
    for words in ["init"], ["add", "--all"], ["commit", "--quiet", "--message=Add the source"]:
        site.run([*_GIT, "-C", "source", *words])
    site.run(["rsync", "-a", "--exclude=.git", "source/", site.local / "copy"])
    (site.project / "checks").mkdir()
    for number in range(_TEST_FILES):
        (site.project / f"checks/test_{number}.py").write_text("def test_sum():\n    assert sum([1, 2]) == 3\n")
    (site.project / "checks/typed.py").write_text("import numpy\n\ntotal: float = numpy.ones(3).sum()\n")
    # Another node has made the dataset, so that no client has its pages.
    (data := on_share / "home/project/data").mkdir()
    site.run(["env", "-C", data, *load.command(load.create, _DATA_FILES, _DATA_SIZE)])
    with contextlib.closing(sqlite3.connect(site.project / "runs.db")) as runs:
        runs.execute("create table runs (number)")
    # Git reads again the files that are as new as its index, and then writes a newer one.
    time.sleep(PAUSE)
    site.run([*_GIT, "-C", "source", "status"])


def check(site: Site) -> None:
    for name in "project", "other", "old":
        checks.check_records(site.home / name / ".venv", site.wheel_set.pins())
    conda.like(site.wheel_set).check(site.home / "conda")
    with contextlib.closing(sqlite3.connect(site.project / "runs.db")) as runs:
        if runs.execute("select count(*) from runs").fetchone() != (_COMMITS,):
            raise BenchError("the database has lost rows")
