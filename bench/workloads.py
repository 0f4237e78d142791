"""The commands that are timed, each with its untimed preparation and its check."""

import shutil
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import checks, conda, extension, inputs, process
from bench.process import BenchError, Command, Finished
from bench.wheels import SETS, WheelSet
from harness import tools

_UNTIMED_LIMIT = 1800


@dataclass(frozen=True)
class Site:
    """Where one run happens."""

    root: Path  # on the filesystem under test
    local: Path  # on local disk
    wheel_set: WheelSet
    is_repeat: bool = False  # an earlier run has shown that files with these hashes can be imported

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def project(self) -> Path:
        return self.home / "project"

    @property
    def venv(self) -> Path:
        return self.project / ".venv"

    @property
    def python(self) -> Path:
        return self.venv / "bin" / "python"

    def make_folders(self) -> None:
        self.local.mkdir(parents=True, exist_ok=True)
        self.project.mkdir(parents=True, exist_ok=True)

    def run(self, command: Command, limit: float = _UNTIMED_LIMIT) -> Finished:
        environment = process.clean_environment(self.home) | {
            "TMPDIR": str(self.local),
            "UV_PYTHON": str(tools.python()),
            "UV_OFFLINE": "1",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.wheel_set.folder),
        }
        return process.run(command, self.project, environment, limit)


class Workload(ABC):
    name: str
    is_warm = False  # the command runs once untimed, when the share has fallen quiet
    needs_back = False  # it is no install, so soakfs absorbs all of it only with mode = back

    def sets_needed(self, wheel_set: WheelSet) -> set[WheelSet]:
        return {wheel_set}

    @abstractmethod
    def prepare(self, site: Site) -> None:
        """Runs on the filesystem under test, with the share's latency lifted."""

    @abstractmethod
    def command(self, site: Site) -> Command: ...

    @abstractmethod
    def check(self, site: Site) -> None:
        """Looks at the result as a node without soakfs would: `site.root` is the share's backing folder."""


class Install(Workload):
    def prepare(self, site: Site) -> None:
        for file in inputs.project(site.wheel_set).iterdir():
            shutil.copyfile(file, site.project / file.name)

    def check(self, site: Site) -> None:
        program = "" if site.is_repeat else f"import {site.wheel_set.modules}"
        with ThreadPoolExecutor() as pool:
            imported = pool.submit(site.run, [site.python, "-B", "-c", program])
            checks.check_records(site.venv, site.wheel_set.pins())
            imported.result()


class UvSync(Install):
    """With a cold cache in its usual place, $HOME/.cache/uv, from which uv makes hard links."""

    name = "uv-shared-cache"

    def command(self, site: Site) -> Command:
        return [tools.uv(), "sync", "--frozen"]


class UvSyncLocalCache(Install):
    """With a cold cache on local disk, from which uv copies."""

    name = "uv-local-cache"

    def command(self, site: Site) -> Command:
        return [tools.uv(), "sync", "--frozen", "--cache-dir", site.local / "uv"]


class PipInstall(Install):
    """Into a venv that was made beforehand. As pip does by default, it compiles every module."""

    name = "pip"

    def prepare(self, site: Site) -> None:
        super().prepare(site)
        site.run([tools.python(), "-m", "venv", site.venv])

    def command(self, site: Site) -> Command:
        return [site.venv / "bin" / "pip", "install", "-r", "requirements.txt"]


def install_untimed(site: Site) -> None:
    """The quickest real install: uv copies from a warm cache on local disk."""
    site.make_folders()
    UvSync().prepare(site)
    site.run([*UvSync().command(site), "--cache-dir", inputs.warm_uv_cache(), "--link-mode=copy"])


class AfterInstall(Install):
    """Starts from a published venv that uv installed on the same node."""

    def prepare(self, site: Site) -> None:
        install_untimed(site)


class FirstImport(AfterInstall):
    """uv compiles nothing, so this writes a .pyc file for each module."""

    name = "import"

    def command(self, site: Site) -> Command:
        return [site.python, "-c", f"import {site.wheel_set.modules}"]

    def check(self, site: Site) -> None:
        super().check(site)
        if not any(site.venv.rglob("*.pyc")):
            raise BenchError(f"the import left no .pyc file in {site.venv}")


class WarmImport(FirstImport):
    name = "warm-import"
    is_warm = True

    def prepare(self, site: Site) -> None:
        super().prepare(site)
        site.run(self.command(site))


class Remove(AfterInstall):
    name = "rm-rf"
    needs_back = True

    def command(self, site: Site) -> Command:
        return ["rm", "-rf", site.venv]

    def check(self, site: Site) -> None:
        if site.venv.exists():
            raise BenchError(f"{site.venv} is still there")


class BuildExtension(Workload):
    """The same for every set: it needs only NumPy and setuptools."""

    name = "c-extension"
    _wheel_set = SETS["quick"]

    def sets_needed(self, wheel_set: WheelSet) -> set[WheelSet]:
        return {self._wheel_set}

    def prepare(self, site: Site) -> None:
        uv: Command = [tools.uv(), "--cache-dir", site.local / "uv"]
        wheels: Command = ["--no-index", "--find-links", self._wheel_set.folder, "numpy", "setuptools"]
        site.run([*uv, "venv", site.venv])
        site.run([*uv, "pip", "install", "--python", site.python, "--link-mode=copy", "--compile-bytecode", *wheels])
        extension.write_project(site.project)

    def command(self, site: Site) -> Command:
        return [site.python, "setup.py", "build_ext", "--inplace"]

    def check(self, site: Site) -> None:
        site.run([site.python, "-B", "-c", extension.SELF_TEST])


class FromSources(Workload):
    needs_back = True

    def prepare(self, site: Site) -> None:
        inputs.sources(site.wheel_set)


class GitClone(FromSources):
    name = "git-clone"

    def command(self, site: Site) -> Command:
        # --no-local makes git receive and index a pack, as it does from a server.
        return ["git", "clone", "--no-local", inputs.sources(site.wheel_set) / "source.git", "source"]

    def check(self, site: Site) -> None:
        site.run(["git", "-C", "source", "fsck", "--full"])
        site.run(["git", "-C", "source", "diff", "--quiet", "HEAD"])


class Untar(FromSources):
    name = "tar-x"

    def command(self, site: Site) -> Command:
        return ["tar", "xf", inputs.sources(site.wheel_set) / "source.tar"]

    def check(self, site: Site) -> None:
        site.run(["tar", "--compare", "--file", inputs.sources(site.wheel_set) / "source.tar"])


class CondaCreate(Workload):
    """micromamba copies from a warm package cache on local disk."""

    name = "conda-create"

    def sets_needed(self, wheel_set: WheelSet) -> set[WheelSet]:
        return set()

    def prepare(self, site: Site) -> None:
        conda.like(site.wheel_set).packages()

    def command(self, site: Site) -> Command:
        return conda.like(site.wheel_set).create(site.venv)

    def check(self, site: Site) -> None:
        conda.like(site.wheel_set).check(site.venv)
        site.run([site.python, "-B", "-c", f"import {conda.like(site.wheel_set).modules}"])


INSTALLS = [UvSync.name, UvSyncLocalCache.name, PipInstall.name]
WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        UvSync(),
        UvSyncLocalCache(),
        PipInstall(),
        FirstImport(),
        WarmImport(),
        BuildExtension(),
        GitClone(),
        Untar(),
        Remove(),
        CondaCreate(),
    )
}
