"""The processes that run operations."""

import collections
import contextlib
import multiprocessing
import os
import random
import signal
import time
import traceback
from typing import NamedTuple

from mounted.model.chooser import Chooser
from mounted.model.operations import Side, attempt, fd_close, pwrite
from mounted.system import become, close_all_but, die_with_parent

# Workers take turns in TURNS. They run at once in folders of their own, and on names of their own in TOGETHER.
# Nothing links these places, so the outcome does not depend on how the workers interleave.
TURNS = b"turns"
TOGETHER = b"together"
# One file, of which each worker writes its own stripe.
STRIPED = TOGETHER + b"/striped"
STRIPE = 3000
HISTORY = 5000
# A call may be both forbidden and mistaken. A local filesystem reports the first; on NFS or FUSE the kernel finds the
# second before it asks.
REFUSALS, MISTAKES = ("EACCES", "EPERM"), ("EISDIR", "ENOTDIR")


def own_folder(index):
    return b"own-%d" % index


class Step(NamedTuple):
    time: float
    who: str
    name: str
    args: list
    outcome: object = None

    def paths(self):
        return [arg for arg in self.args if isinstance(arg, bytes)]

    def __str__(self):
        call = f"{self.who}: {self.name}({', '.join(map(repr, self.args))})".replace("n" * 240, "n...")
        return call if self.outcome is None else f"{call} -> {self.outcome[0] or self.outcome[1]}"


class Mismatch(Exception):
    def __init__(self, text, paths=()):
        super().__init__(text, paths)
        self.text, self.paths = text, paths


class _Server:
    """A worker's own half."""

    def __init__(self, index, seed, mount, reference, without):
        self.index = index
        self.who = f"worker {index} (uid {os.getuid()})"
        self.rng = random.Random(f"{seed}/{index}")
        self.mount, self.reference = Side(mount, False), Side(reference, True)
        places = {"turns": (TURNS, b""), "apart": (own_folder(index), b""), "together": (TOGETHER, b"-%d" % index)}
        self.choosers = {place: Chooser(self.rng, self.reference, *where, without) for place, where in places.items()}
        self.steps = collections.deque(maxlen=HISTORY)
        self.tally = collections.Counter()

    def _step(self, operation, args):
        expected = attempt(operation, self.reference, args)
        step = Step(time.monotonic(), self.who, operation.__name__, args, expected)
        self.steps.append(step)
        self.tally[step.name, expected[0] is None] += 1
        actual = attempt(operation, self.mount, args)
        mistakes = MISTAKES + ("EPERM", "ENOENT") * step.name.startswith(("link", "rename"))
        if actual != expected and not (expected[0] in REFUSALS and actual[0] in mistakes):
            raise Mismatch(f"{step}\nbut the mount answered {actual[0] or actual[1]}", step.paths())

    def run(self, place, count):
        for _ in range(count):
            if place == "together" and self.rng.random() < 0.05:
                data = self.rng.randrange(1 << 19), self.rng.randrange(1, STRIPE)
                self._step(pwrite, [STRIPED, self.index * STRIPE, data])
            else:
                self._step(*self.choosers[place].choose())

    def close_files(self):
        for chooser in self.choosers.values():
            for slot, path in chooser.opened_as.items():
                if slot in self.reference.fds:
                    self._step(fd_close, [path, slot])

    def drop_files(self):
        """For descriptors of a dead mount, whose close fails."""
        for side in self.mount, self.reference:
            while side.fds:
                with contextlib.suppress(OSError):
                    os.close(side.fds.popitem()[1])

    def history(self):
        return list(self.steps)

    def counts(self):
        return self.tally

    def serve(self, connection):
        while True:
            method, args = connection.recv()
            try:
                connection.send(getattr(self, method)(*args))
            except Mismatch as mismatch:
                connection.send(mismatch)
            except Exception:
                connection.send(Mismatch(traceback.format_exc()))


class Worker:
    """The driver's handle on one worker."""

    def __init__(self, user, umask, own_group, *server_args):
        self._connection, theirs = multiprocessing.Pipe()
        self._unanswered = 0
        self._pid = os.fork()
        if self._pid == 0:
            try:
                close_all_but(theirs.fileno())
                if own_group:
                    os.setpgid(0, 0)
                os.umask(umask)
                become(user)
                die_with_parent()
                _Server(*server_args).serve(theirs)
            finally:
                os._exit(1)
        theirs.close()

    def send(self, method, *args):
        self._connection.send((method, args))
        self._unanswered += 1

    def receive(self):
        """The answer to the last request. Answers to earlier ones are left over from a failure."""
        while self._unanswered:
            answer = self._connection.recv()
            self._unanswered -= 1
        if isinstance(answer, Mismatch):
            raise answer
        return answer

    def call(self, method, *args):
        self.send(method, *args)
        return self.receive()

    def stop(self):
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        self._connection.close()
