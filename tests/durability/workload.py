"""A seeded run of changes, with the tree that each one leaves."""

import mmap
import os
import struct
from pathlib import Path

FOLDER = None
BALLAST = "ballast"  # a folder that is no part of any state
WRITE_SIZE = 100_000
KINDS = {"write": 10, "mkdir": 3, "rename": 4, "replace": 2, "unlink": 3, "rmdir": 1, "link": 1, "symlink": 1}


def read_state(root, hides=lambda name: False):
    """Maps each path to FOLDER, a file's bytes or a symlink's text."""
    state = {}
    for entry in os.scandir(root):
        if entry.name in (".soakfs", BALLAST) or hides(entry.name):
            continue
        if entry.is_symlink():
            state[entry.name] = os.readlink(entry)
        elif entry.is_dir():
            state[entry.name] = FOLDER
            state |= {f"{entry.name}/{path}": value for path, value in read_state(entry, hides).items()}
        else:
            state[entry.name] = Path(entry).read_bytes()
    return state


def write(path, content, syncs):
    with open(path, "xb", buffering=0) as file:
        for at in range(0, len(content), WRITE_SIZE):
            file.write(content[at : at + WRITE_SIZE])
        if syncs:
            os.fsync(file.fileno())


class Workload:
    """`states[n]` is the tree after n steps. A step is one call, or the writing of one new file."""

    def __init__(self, rng, count, sync_odds=0.0):
        self.steps, self.states = [], [{}]
        self._done = mmap.mmap(-1, 8)
        while len(self.steps) < count:
            state = dict(self.states[-1])
            if step := self._choose(rng, state, sync_odds):
                self.steps.append(step)
                self.states.append(state)

    def _choose(self, rng, state, sync_odds):
        (kind,) = rng.choices(list(KINDS), list(KINDS.values()))
        folders = [path for path, value in state.items() if value is FOLDER]
        files = [path for path, value in state.items() if isinstance(value, bytes)]
        new = os.path.join(rng.choice(["", *folders]), f"n{len(self.steps)}")
        if kind == "write":
            state[new] = rng.randbytes(rng.choices([20, 5_000, 150_000, 1_200_000], [20, 20, 4, 1])[0])
            return write, new, state[new], rng.random() < sync_odds
        if kind == "mkdir":
            state[new] = FOLDER
            return os.mkdir, new
        if kind == "symlink":
            state[new] = "nowhere"
            return os.symlink, "nowhere", new
        if len(files) < 2 or not folders:
            return None
        old, victim = rng.sample(files, 2)
        if kind == "link":
            state[new] = state[old]
            return os.link, old, new
        if kind == "unlink":
            del state[old]
            return os.unlink, old
        if kind == "replace" and state[old] != state[victim]:
            state[victim] = state.pop(old)
            return os.rename, old, victim
        old = rng.choice(folders if kind == "rmdir" else list(state))
        inside = [path for path in state if f"{path}/".startswith(f"{old}/")]
        if kind == "rmdir" and inside == [old]:
            del state[old]
            return os.rmdir, old
        if kind == "rename" and not new.startswith(f"{old}/"):
            state |= {new + path.removeprefix(old): state.pop(path) for path in inside}
            return os.rename, old, new
        return None

    @property
    def done(self):
        """How many steps have returned, in whichever process."""
        return struct.unpack("Q", self._done)[0]

    def run(self, root, end=None):
        """For a child process. Goes on up to step `end`, and returns the error that stops it sooner, if any."""
        try:
            # Relative paths, so that no call can reach the share once a dead mount is cleared.
            os.chdir(root)
            for function, *args in self.steps[self.done : end]:
                function(*args)
                self._done[:] = struct.pack("Q", self.done + 1)
        except OSError as error:
            return error
        return None

    def is_within(self, state, number, rename=lambda path: path):
        """Whether `state` is that after `number` steps, with at most a part of the file that comes next."""
        before = self.states[number]
        if state == before or number == len(self.steps) or self.steps[number][0] is not write:
            return state == before
        _, path, content, _ = self.steps[number]
        part = state.get(rename(path))
        return part is not None and content.startswith(part) and state == before | {rename(path): part}

    def partial_files(self, share):
        """The files that other nodes can see, and that hold no whole version of anything."""
        whole = {step[2] for step in self.steps if step[0] is write}
        state = read_state(share, hides=lambda name: name.startswith((".soakfs-", ".nfs")))
        return [path for path, value in state.items() if isinstance(value, bytes) and value not in whole]

    def describe(self, state, number):
        wanted = self.states[number]
        return f"after {number} steps, these differ: " + ", ".join(
            sorted(path for path in state | wanted if state.get(path, 0) != wanted.get(path, 0))
        )
