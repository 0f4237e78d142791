"""The parts of the `cold` preset that read whole files: a model's second load, and a pack as one file."""

from dataclasses import replace
from pathlib import Path

from bench import checks, downloads, inputs, trees
from bench.columns import PLAIN, SOAKFS
from bench.experiment import Experiment, Item
from bench.inputs import MIB
from bench.measure import time_command
from bench.node import drop_caches, new_node
from bench.plan import FAST, RATIONED, Trial
from bench.process import BenchError, Command
from bench.results import Case
from bench.verdicts import AT_LEAST, AT_MOST, Median, figure, limit, ratio, seconds
from bench.wheels import SETS
from bench.workloads import Site
from harness.paths import soakfs_binary

_CONTENT = "Content read, bytes"
_LOAD = f"""
import os, zlib
os.environ["HF_HUB_OFFLINE"] = "1"
import huggingface_hub, safetensors.numpy, tokenizers
def find(name):
    return huggingface_hub.hf_hub_download({downloads.MODEL!r}, name)
print(tokenizers.Tokenizer.from_file(find("tokenizer.json")).encode("A cat sits on the mat.").ids)
weights = safetensors.numpy.load_file(find("model.safetensors"))
print([zlib.crc32(weights[name]) for name in sorted(weights)])
"""


class Model(Experiment):
    """The venv is on local disk, so all that is read from the share is the model's."""

    def items(self) -> list[Item]:
        ours, plain = (Case("", "model", column, FAST) for column in (SOAKFS, PLAIN))
        content = Median(ours, figure(_CONTENT), "bytes")
        target = limit("model", "read from the share by a second load, besides the branch's ref", content, AT_MOST, 0)
        steps = [self.lab.step(case, self._second_load, waits=True, in_full=True) for case in (ours, plain)]
        return [Item("model", steps, [target])]

    def prepare(self) -> None:
        inputs.fetch(SETS["quick"])
        self._load: Command = [inputs.venv(SETS["quick"]) / "bin/python", "-B", "-c", _LOAD]
        self._on_share = Site(self.folder / "backing", self.folder / "local", SETS["quick"])
        self._on_share.make_folders()
        # A ref names the current revision and may change, so it is not cached.
        self._ref_bytes = sum(ref.stat().st_size for ref in trees.copy_model(self._on_share).glob("*/refs/*"))
        self._expected = self._on_share.run(self._load).output

    def _second_load(self, trial: Trial) -> None:
        with new_node(trial.scratch, self._on_share.root, self.lab.settings) as node:
            site = node.site(SETS["quick"])
            node.set_profile(trial.case.profile)
            for first in (True, False):
                if trial.case.column == SOAKFS:
                    node.soakfs.start()
                drop_caches()
                node.share.reset_counts()
                trial.sample.seconds, output = site.run(self._load, trial.timeout)
                if output != self._expected:
                    raise BenchError("the model loaded with other weights or tokens than from local disk")
                trial.sample.round_trips, read = node.share.round_trips(), node.share.bytes_read()
                if first:
                    trial.sample.figures |= {"First load, s": trial.sample.seconds, "First load, MiB": read / MIB}
                    if trial.case.column == SOAKFS:
                        node.unmount()
        trial.sample.figures[_CONTENT] = max(0, read - self._ref_bytes)


class PackFile(Experiment):
    """Between local disk and a plain share, with no soakfs mount, against `cp -a` in the same direction."""

    def items(self) -> list[Item]:
        items = []
        for name, method in (("pack-to", self._store), ("unpack", self._restore)):
            ours, plain = (Case("", name, column, RATIONED) for column in (SOAKFS, PLAIN))
            target = ratio(name, "times faster than cp -a", seconds(plain), seconds(ours), AT_LEAST, 10)
            items.append(Item(name, [self.lab.step(case, method) for case in (ours, plain)], [target]))
        return items

    def prepare(self) -> None:
        inputs.fetch(self.lab.wheels("quick"))
        self._venv = inputs.venv(self.lab.wheels("quick"))

    def _on_share(self, trial: Trial) -> Site:
        site = Site(trial.scratch / "backing", trial.scratch / "local", self.lab.wheels("quick"))
        site.make_folders()
        return site

    def _time(self, trial: Trial, on_share: Site, command: Command) -> bool:
        """Runs the command in the project folder on the share. Tells whether it finished."""
        with new_node(trial.scratch, on_share.root, {}) as node:
            drop_caches()
            node.set_profile(trial.case.profile)
            time_command(trial, replace(on_share, root=node.root), command)
            trial.sample.round_trips = node.share.round_trips()
        return not trial.sample.stopped_early

    def _commands(self, trial: Trial, copy: Path) -> tuple[Command, Command]:
        """To the share, and back."""
        if trial.case.column == PLAIN:
            return ["cp", "-a", self._venv, "stored"], ["cp", "-a", "stored", copy]
        return [soakfs_binary(), "pack", self._venv, "--to", "stored"], [soakfs_binary(), "unpack", "stored", copy]

    def _store(self, trial: Trial) -> None:
        on_share, copy = self._on_share(trial), trial.scratch / "copy"
        store, restore = self._commands(trial, copy)
        if self._time(trial, on_share, store):
            on_share.run(restore)
            checks.check_same_tree(copy, self._venv)

    def _restore(self, trial: Trial) -> None:
        on_share, copy = self._on_share(trial), trial.scratch / "copy"
        store, restore = self._commands(trial, copy)
        on_share.run(store)
        if self._time(trial, on_share, restore):
            checks.check_same_tree(copy, self._venv)
