"""Random work for several nodes, and an observer that checks promises 3, 4 and 9 while it is published.

A worker's names carry its label and the number of the step that made them, and are never used twice. So one name on
the share tells the observer which earlier steps must be there too. A file's content follows from its first line.
"""

import contextlib
import math
import os
import shutil
import subprocess
import zlib
from collections import Counter

from mounted.rig import read_tree, write_tree

FOLDERS = ("d0", "d1", "d2")
WEIGHTS = {"file": 8, "tree": 2, "move": 3, "remove": 2, "replace": 2, "claim": 3, "lose": 2, "start": 1, "flush": 0.5}


def content(label):
    line = f"{label}\n".encode()
    return line * (1 + zlib.crc32(line) % 20) ** 3


def label_of(data):
    label = data.partition(b"\n")[0].decode()
    assert data == content(label), f"a file that starts with {label!r} is not whole"
    return label


def tree_of(label):
    return {name: content(f"{label}/{name}") for name in ("a", "b", "sub/c", "sub/deep/d")}


def put(path, files):
    """Builds a file or a tree under a name that the observer ignores, and renames it into place."""
    draft = path.with_name(path.name + ".part")
    write_tree(draft, files)
    draft.rename(path)


class Plan:
    """One worker's steps. Workers of one `team` make the same new folders, and all try for the same `claim` names."""

    def __init__(self, random, worker, team, length):
        self.steps = []
        self.made, self.gone = {}, {}  # the step at which a name appears, and goes
        self.trees = {}  # name to label
        self.final = {}  # name to label, for what is there in the end
        self.beside = []  # labels that must end up in conflict files
        self.folders = set(FOLDERS)
        live, published, publishing = [], set(), False
        for number in range(length):
            (kind,) = random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            label = f"{worker}-{number}"
            folder = random.choice([*FOLDERS, *[f"d0/{team}-{number // 10}"] * 2])
            name, old = f"{folder}/{label}", random.choice(live) if live else None
            if kind in ("move", "remove", "replace", "lose") and (
                not old
                or (kind in ("replace", "lose") and old in self.trees)
                or (kind == "lose" and (publishing or old not in published))
            ):
                kind = "file"
            if kind in ("move", "remove"):
                self.gone[old] = number
            if kind in ("move", "remove", "lose"):
                live.remove(old)
            if kind in ("file", "tree", "move"):
                self.folders.add(folder)
                self.made[name] = number
                self.final[name] = self.final.pop(old) if kind == "move" else label
                if kind == "tree" or (kind == "move" and old in self.trees):
                    self.trees[name] = self.final[name]
                live.append(name)
            elif kind == "remove":
                del self.final[old]
            elif kind == "replace":
                self.final[old] = label
                published.discard(old)
            elif kind == "lose":
                kind = random.choice(["lose-replace", "lose-remove"])
                self.final[old] = f"theirs-{label}"
                self.beside += [label] * (kind == "lose-replace")
            elif kind == "claim":
                name = f"d1/claim-{number // 5}"
            else:
                publishing = kind == "start"
                published = published if publishing else set(live)
            # A flush takes a tree that is still being made as it stands.
            self.steps.append(("moved-tree" if kind == "tree" and publishing else kind, label, name, old))

    def run(self, root, backing, program):
        """Returns the labels of the claims that succeeded."""
        claims = []
        for kind, label, name, old in self.steps:
            if name in self.made:
                (root / name).parent.mkdir(exist_ok=True)
            if kind == "file":
                (root / name).write_bytes(content(label))
            elif kind in ("tree", "moved-tree"):
                (write_tree if kind == "tree" else put)(root / name, tree_of(label))
            elif kind == "move":
                (root / old).rename(root / name)
            elif kind == "remove" and old in self.trees:
                shutil.rmtree((root / old).rename(root / f"{old}.part"))
            elif kind in ("remove", "lose-remove"):
                (root / old).unlink()
            elif kind in ("replace", "lose-replace"):
                put(root / old, {"": content(label)})
            elif kind == "claim":
                with contextlib.suppress(FileExistsError), open(root / name, "xb") as file:
                    file.write(content(label))
                    claims.append(label)
            else:
                subprocess.run([program, "flush", root, *["--timeout=0"] * (kind == "start")], capture_output=True)
            if kind.startswith("lose"):
                put(backing / old, {"": content(f"theirs-{label}")})
        return claims


class Watcher:
    def __init__(self, root, plans):
        self.root, self.plans = root, plans
        self.folders = set().union(*(plan.folders for plan in plans))
        self.trees = {name: label for plan in plans for name, label in plan.trees.items()}
        self.lasting = {label for plan in plans for label in plan.final.values()}
        self.names, self.claims = set(), {}

    def look(self):
        """Returns whether anything has changed since the last look."""
        earlier, self.names = self.names, set()
        for folder in self.folders:
            with contextlib.suppress(FileNotFoundError):
                found = os.listdir(self.root / folder)
                self.names |= {f"{folder}/{name}" for name in found if name[0] != "." and not name.endswith(".part")}
        for name in self.names - earlier - self.folders:
            self._check_whole(name)
        for plan in self.plans:
            self._check_order(plan, max((plan.made.get(name, -1) for name in earlier), default=-1))
        for name, inode in self.claims.items():
            assert (self.root / name).stat().st_ino == inode, f"{name} was clobbered"
        return self.names != earlier

    def _check_whole(self, name):
        path = self.root / name
        with contextlib.suppress(FileNotFoundError):
            # A file that is made and removed between two cuts never appears, so a doomed tree may lack some.
            if self.trees.get(name) in self.lasting:
                files = {inner: data for inner, data in read_tree(path).items() if ".soakfs-" not in inner}
                assert files == tree_of(self.trees[name]) or not path.exists(), f"{name} holds only {list(files)}"
            elif name not in self.trees:
                label_of(path.read_bytes())
        if "claim" in name:
            self.claims[name] = path.stat().st_ino

    def _check_order(self, plan, reached):
        for name, made in plan.made.items():
            gone = plan.gone.get(name, math.inf)
            assert not (made < reached and gone == math.inf) or name in self.names, f"step {reached} overtook {name}"
            assert gone >= reached or name not in self.names, f"step {reached} overtook the removal of {name}"

    def check_end(self, claims):
        expected = {}
        for plan in self.plans:
            for name, label in plan.final.items():
                files = tree_of(label) if name in self.trees else {"": content(label)}
                expected |= {os.path.normpath(f"{name}/{inner}"): label_of(data) for inner, data in files.items()}
        found = {
            f"{folder}/{name}": label_of(data)
            for folder in FOLDERS
            for name, data in read_tree(self.root / folder).items()
        }
        contested = {name: found.pop(name) for name in list(found) if "claim" in name or "soakfs-conflict" in name}
        assert found == expected
        assert Counter(contested.values()) == Counter(claims + [label for plan in self.plans for label in plan.beside])
