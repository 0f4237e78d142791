"""Environments that a cold node starts from, and what a start is for each."""

import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

from bench import checks, conda, downloads, inputs, process
from bench.node import Node
from bench.process import BenchError, Command
from bench.wheels import SETS, WheelSet
from bench.workloads import Site, UvSync, install_untimed
from harness import tools

_NAME_MODULES = """
import sys
for module in list(sys.modules.values()):
    names = getattr(module, "__dict__", {})
    print("loaded", names.get("__cached__") or names.get("__file__"))
"""

_INFER = f"""
import os
os.environ["HF_HUB_OFFLINE"] = "1"
import torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained({downloads.MODEL!r})
model = transformers.AutoModel.from_pretrained({downloads.MODEL!r})
texts = ["A cat sits on the mat.", "A kitten rests on a rug.", "Interest rates rose again."]
with torch.no_grad():
    cat, kitten, rates = model(**tokenizer(texts, padding=True, return_tensors="pt")).last_hidden_state.mean(1)
assert torch.cosine_similarity(cat, kitten, 0) > torch.cosine_similarity(cat, rates, 0) + 0.3
"""


def copy_model(site: Site) -> Path:
    """To where the client looks for it."""
    return Path(shutil.copytree(downloads.model(), site.home / ".cache/huggingface/hub", symlinks=True))


@dataclass(frozen=True)
class Tree(ABC):
    name: str
    wheel_set: WheelSet

    def seed(self, node: Node) -> None:
        """One start on another node: mount, install, start, unmount."""
        site = node.site(self.wheel_set)
        on_share = replace(site, root=node.share.backing)
        on_share.make_folders()
        self.before_mount(on_share)
        node.soakfs.start()
        self.install(node, site)
        site.run(self.start(site))
        node.unmount()
        self.after_unmount(on_share)

    @abstractmethod
    def before_mount(self, on_share: Site) -> None:
        """Fetches the inputs, and makes what a node without soakfs would have left."""

    @abstractmethod
    def install(self, node: Node, site: Site) -> None: ...

    @abstractmethod
    def after_unmount(self, on_share: Site) -> None:
        """Checks the tree."""

    def code(self) -> str:
        return f"import {self.wheel_set.modules}"

    def start(self, site: Site) -> Command:
        return [site.python, "-c", self.code() + _NAME_MODULES]

    def module_path(self, site: Site, printed: str) -> Path:
        return Path(printed)

    def check_start(self, site: Site, output: str, backing: Path) -> None:
        """Every module that the start loaded from the tree reads the same there as on the server."""
        printed = [line.removeprefix("loaded ") for line in output.splitlines() if line.startswith("loaded /")]
        paths = [path for name in printed if (path := self.module_path(site, name)).is_relative_to(site.root)]
        originals = {path: backing / path.relative_to(site.root) for path in paths}
        compared = [path for path in paths if originals[path].exists()]
        if not compared:
            raise BenchError(f"the start loaded no module from {site.root}")
        for path in compared:
            checks.check_same(path, originals[path])


class Venv(Tree):
    def before_mount(self, on_share: Site) -> None:
        inputs.fetch(self.wheel_set)

    def install(self, node: Node, site: Site) -> None:
        install_untimed(site)

    def after_unmount(self, on_share: Site) -> None:
        checks.check_records(on_share.venv, self.wheel_set.pins())


class UnpackedVenv(Venv):
    """Installed and first imported without soakfs, so it has no pack."""

    def seed(self, node: Node) -> None:
        on_share = replace(node.site(self.wheel_set), root=node.share.backing)
        self.before_mount(on_share)
        self.install(node, on_share)
        on_share.run(self.start(on_share))


class LinkedVenv(Venv):
    """Hard-linked from a warm uv cache. A second venv links the same files later, which changes every ctime."""

    def before_mount(self, on_share: Site) -> None:
        super().before_mount(on_share)
        UvSync().prepare(on_share)
        on_share.run(UvSync().command(on_share))
        shutil.rmtree(on_share.venv)

    def install(self, node: Node, site: Site) -> None:
        site.run(UvSync().command(site))

    def after_unmount(self, on_share: Site) -> None:
        super().after_unmount(on_share)
        on_share.run(["env", f"UV_PROJECT_ENVIRONMENT={on_share.home}/second", *UvSync().command(on_share)])
        if next(on_share.venv.glob("lib/*/site-packages/numpy/__init__.py")).stat().st_nlink != 3:
            raise BenchError("the two venvs are not hard-linked from one cache")


class InferenceVenv(Tree):
    """The start imports torch and transformers, loads a small model by name, and makes one prediction."""

    _SETS = (SETS["torch"], SETS["quick"])

    def before_mount(self, on_share: Site) -> None:
        for wheel_set in self._SETS:
            inputs.fetch(wheel_set)
        copy_model(on_share)

    def install(self, node: Node, site: Site) -> None:
        uv: Command = [tools.uv(), "--cache-dir", inputs.warm_uv_cache()]
        wheels = ["--no-index", *(f"--find-links={wheel_set.folder}" for wheel_set in self._SETS)]
        site.run([*uv, "venv", site.venv])
        site.run([*uv, "pip", "install", "--python", site.python, "--link-mode=copy", *wheels, "torch", "transformers"])

    def after_unmount(self, on_share: Site) -> None:
        pins = [pin for wheel_set in self._SETS for pin in wheel_set.pins() if pin.name in ("torch", "transformers")]
        checks.check_records(on_share.venv, pins)

    def code(self) -> str:
        return _INFER


class CondaEnvironment(Tree):
    def before_mount(self, on_share: Site) -> None:
        conda.like(self.wheel_set).packages()

    def install(self, node: Node, site: Site) -> None:
        site.run(conda.like(self.wheel_set).create(site.venv))

    def after_unmount(self, on_share: Site) -> None:
        conda.like(self.wheel_set).check(on_share.venv)

    def code(self) -> str:
        return f"import {conda.like(self.wheel_set).modules}"


class DebianRoot(Tree):
    """Copied to the share without soakfs, then packed with `soakfs pack`."""

    def before_mount(self, on_share: Site) -> None:
        on_share.run(["cp", "-a", downloads.debian_root(), "root"])

    def install(self, node: Node, site: Site) -> None:
        node.soakfs.run("pack", site.project / "root", timeout=inputs.LIMIT)

    def after_unmount(self, on_share: Site) -> None:
        checks.check_same_tree(on_share.project / "root/usr/bin", downloads.debian_root() / "usr/bin")
        if not any(path.is_file() for path in (on_share.root / checks.STATE_FOLDER).rglob("*")):
            raise BenchError("soakfs pack left no pack in the state folder")

    def start(self, site: Site) -> Command:
        code = "import argparse, asyncio, json, logging, sqlite3, ssl, urllib.request" + _NAME_MODULES
        return [process.program("chroot", "coreutils"), "root", "/usr/bin/python3", "-c", code]

    def module_path(self, site: Site, printed: str) -> Path:
        return site.project / "root" / printed.lstrip("/")
