"""Real pip and uv, installing a few small wheels with no network."""

import fcntl
import hashlib
import subprocess
import tempfile
from pathlib import Path

from harness.paths import work_dir
from harness.tools import pip_download, python, uv

OLD = {"idna": "3.6", "jinja2": "3.1.3", "markupsafe": "2.1.4", "packaging": "23.2", "pygments": "2.17.2"}
NEW = {"idna": "3.7", "jinja2": "3.1.4", "markupsafe": "2.1.5", "packaging": "24.0", "pygments": "2.18.0"}
BUILD_TOOLS = {"setuptools": "69.5.1", "wheel": "0.43.0"}


def pins(versions):
    return [f"{name}=={version}" for name, version in versions.items()]


def wheels():
    """The folder that holds every wheel named above, downloaded on first use."""
    sets = [pins(OLD), pins(NEW | BUILD_TOOLS)]
    folder = work_dir() / f"test-wheels-{hashlib.sha256(repr(sets).encode()).hexdigest()[:8]}"
    with (work_dir() / "test-wheels.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=work_dir()) as partial:
                for requirements in sets:
                    pip_download(Path(partial, "wheels"), *requirements)
                Path(partial, "wheels").rename(folder)
    return folder


class Environment:
    """A venv that `tool`, "pip" or "uv", looks after. `programs` is the wheel folder and uv, if already known."""

    def __init__(self, tool, venv, cache, programs=None):
        self.tool = tool
        self.venv = venv
        self.python = venv / "bin/python"
        self._wheels, self._uv = programs or (wheels(), uv())
        self._env = {
            "PATH": "/usr/bin:/bin",
            "HOME": "/nonexistent",
            "TMPDIR": tempfile.gettempdir(),
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_CACHE_DIR": str(cache),
            "UV_CACHE_DIR": str(cache),
            "UV_NO_CONFIG": "1",
            "UV_OFFLINE": "1",
        }

    def run(self, *command):
        result = subprocess.run(
            command, env=self._env, cwd="/", process_group=0, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        return result.stdout

    def create(self):
        if self.tool == "uv":
            self.run(self._uv, "venv", "--python", python(), self.venv)
        else:
            self.run(python(), "-m", "venv", "--without-pip", self.venv)

    def _pip(self, verb, *args):
        if self.tool == "uv":
            self.run(self._uv, "pip", verb, "--python", self.python, *args)
        else:
            self.run(python(), "-m", "pip", "--python", self.python, verb, *args)

    def install(self, *args):
        self._pip("install", "--no-index", "--find-links", self._wheels, *args)

    def uninstall(self, *packages):
        self._pip("uninstall", *(["--yes"] if self.tool == "pip" else []), *packages)

    def evaluate(self, code):
        return self.run(self.python, "-c", code).strip()

    def assert_imports(self, versions):
        """Checks the version of each package, and that a C extension and a template really run."""
        code = f"print(*(__import__(name).__version__ for name in {list(versions)}))"
        assert self.evaluate(code).split() == list(versions.values())
        code = "import jinja2, markupsafe._speedups; print(jinja2.Template('{{ x|e }}').render(x='<'))"
        assert self.evaluate(code) == "&lt;"
