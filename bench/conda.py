"""Environments from conda-forge. Each is solved and downloaded once, and can then be created offline."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from bench import checks, inputs, process
from bench.process import BenchError, Command
from bench.wheels import WheelSet


def _create(root: Path, prefix: Path) -> Command:
    micromamba = process.program("micromamba", "it as its manual says")
    return [micromamba, "create", "--no-rc", "--yes", "--quiet", "--root-prefix", root, "--prefix", prefix]


def _records(prefix: Path) -> list[Path]:
    return sorted(prefix.glob("conda-meta/*.json"))


@dataclass(frozen=True)
class Environment:
    name: str
    packages_wanted: str
    modules: str = ""

    def packages(self) -> Path:
        """A root prefix with a warm package cache, the environment in env, and its exact packages in explicit.txt."""

        def make(folder: Path) -> None:
            print(f"Downloading {self.packages_wanted} from conda-forge", flush=True)
            command = [*_create(folder, folder / "env"), "--override-channels", "--channel", "conda-forge"]
            environment = os.environ | {"HOME": str(folder)}
            process.run([*command, *self.packages_wanted.split()], folder, environment, inputs.LIMIT)
            records = [json.loads(record.read_text()) for record in _records(folder / "env")]
            lines = ["@EXPLICIT", *(f"{record['url']}#{record['md5']}" for record in records)]
            (folder / "explicit.txt").write_text("\n".join(lines) + "\n")

        return inputs.made_once(f"conda-{self.name}", make)

    def create(self, prefix: Path) -> Command:
        root = self.packages()
        return [*_create(root, prefix), "--offline", "--always-copy", "--file", root / "explicit.txt"]

    def check(self, prefix: Path) -> None:
        """Every package is installed, and each of its files has the hash that it recorded."""
        wanted, found = ({record.stem for record in _records(top)} for top in (self.packages() / "env", prefix))
        if missing := wanted - found:
            raise BenchError(f"{prefix} lacks {', '.join(sorted(missing))}")
        recorded: dict[Path, set[bytes]] = {}
        for record in _records(prefix):
            for entry in json.loads(record.read_text())["paths_data"]["paths"]:
                if entry["path_type"] == "hardlink" and not entry["_path"].endswith(".pyc"):
                    recorded.setdefault(prefix / entry["_path"], set()).add(bytes.fromhex(entry["sha256_in_prefix"]))
        checks.check_hashes(recorded)


RCLONE = Environment("rclone", "rclone")
_SMALL = Environment("small", "python=3.11 numpy", "numpy")
_SCIENCE = Environment("science", "python=3.11 numpy scipy pandas scikit-learn", "numpy, scipy, pandas, sklearn")


def like(wheel_set: WheelSet) -> Environment:
    return _SMALL if wheel_set.name == "demo" else _SCIENCE
