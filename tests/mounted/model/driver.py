"""Runs rounds of operations, and between them flushes, remounts, kills and compares."""

import collections
import contextlib
import dataclasses
import os
import random
import shutil
import subprocess
import time

from harness.mount import Soakfs
from harness.paths import soakfs_binary
from harness.share import SimShare
from mounted import trees
from mounted.model.operations import comparable_time
from mounted.model.worker import STRIPED, TOGETHER, TURNS, Mismatch, Step, Worker, own_folder
from mounted.system import ANA, BEN, ROOT, DeadlineExceeded, Watchdog, sanitizer_report, with_user_database

# User, umask, and whether the worker has a process group of its own.
WORKERS = ((ROOT, 0o022, False), (ROOT, 0, True), (ANA, 0o002, True), (BEN, 0, True))
# delay and max_delay: from a publisher that is always at work to one that only a flush starts.
PACES = (("1ms", "5ms"), ("10ms", "50ms"), ("50ms", "300ms"), ("1s", "30s"))
EVENTS = {"nothing": 8, "pause": 1, "compare": 2, "flush": 3, "flush_open": 2, "remount": 2, "kill": 3}
EVENTS |= {"ship": 5, "restart": 1, "kill_daemon": 2, "lose_node": 2}
ROUND_DEADLINE = 120


@dataclasses.dataclass
class Settings:
    seed: int = 1
    ops: int = 10_000
    mode: str = "auto"
    engine: str = "auto"
    share: str = "sim"  # or "plain"
    round_ops: int = 400  # the mean number of operations between events
    without: tuple[str, ...] = ()  # names of operations and events to leave out
    # A share that is already mounted, and the folder behind it. Both replace `share`.
    path: str | None = None
    backing: str | None = None

    def command(self):
        words = [f"--{key} {getattr(self, key)}" for key in ("seed", "ops", "mode", "engine", "share")]
        words += [f"--round-ops {self.round_ops}", *(f"--without {name}" for name in self.without)]
        return "python3 -m mounted.model " + " ".join(words)


class ModelFailure(AssertionError):
    pass


def related_steps(steps, paths, limit=40):
    """The last steps on `paths`, on their parents, or on names that they had before, with the events between."""

    def within(path, folder):
        return (path + b"/").startswith(folder + b"/")

    paths, found = set(paths), []
    for step in reversed(steps):
        touched = step.paths()
        succeeded = step.outcome is None or step.outcome[0] is None
        if not touched:
            if not found or found[-1].paths() or found[-1].name != step.name:
                found.append(step)
        elif any(path == other or succeeded and within(path, other) for path in paths for other in touched):
            found.append(step)
            if succeeded and len(touched) == 2:
                for here, there in touched, touched[::-1]:
                    paths |= {there + path[len(here) :] for path in paths if within(path, here)}
        if len(found) == limit:
            break
    return found[::-1]


class Model:
    def __init__(self, settings, folder):
        self.settings = settings
        self.folder = folder
        self.rng = random.Random(settings.seed)
        self.reference = folder / "reference"
        self.path = settings.path or folder / "mount"
        self.backing = settings.backing or folder / "backing"
        self.share = None
        self.fs = None
        self.workers = []
        self.events = collections.deque(maxlen=2000)
        self.tally = collections.Counter()
        self.done = 0

    def run(self, progress=lambda done: None):
        """Returns how often each operation succeeded and failed, and how often each event happened."""
        with contextlib.ExitStack() as stack:
            watchdog = Watchdog(self.folder, ROUND_DEADLINE)
            stack.callback(watchdog.stop)
            self._prepare(stack)
            events = {name: weight for name, weight in EVENTS.items() if name not in self.settings.without}
            try:
                while self.done < self.settings.ops:
                    self._round()
                    event = self.rng.choices(list(events), list(events.values()))[0]
                    self.tally[event, True] += 1
                    getattr(self, "_" + event)()
                    watchdog.feed()
                    progress(self.done)
                self._flush()
                self._remount()
                self._unmount()
                self._require(trees.share_differences(self.unmounted_tree, self.backing))
            except (Exception, DeadlineExceeded) as error:
                raise ModelFailure(self._report(error)) from error
            return sum((worker.call("counts") for worker in self.workers), self.tally)

    def _prepare(self, stack):
        self.reference.mkdir()
        if not self.settings.path:
            self.backing.mkdir()
            self.path.mkdir()
            if self.settings.share == "sim":
                self.share = stack.enter_context(SimShare(self.backing, self.path))
            else:
                # The bind mount leaves a way to the folder that soakfs does not cover.
                subprocess.run(["mount", "--bind", self.backing, self.path], check=True)
                subprocess.run(["mount", "--make-private", self.path], check=True)
                stack.callback(subprocess.run, ["umount", "--lazy", self.path], check=False)
        stack.callback(lambda: self.fs and self.fs.close())
        self._mount()
        for root in self.reference, self.path:
            root = os.fsencode(root) + b"/"
            for name in TURNS, TOGETHER, *map(own_folder, range(len(WORKERS))):
                os.mkdir(root + name)
                os.chmod(root + name, 0o777)
            os.close(os.open(root + STRIPED, os.O_CREAT | os.O_WRONLY))
            os.chmod(root + STRIPED, 0o666)
        for index, kind in enumerate(WORKERS):
            worker = Worker(*kind, index, self.settings.seed, self.path, self.reference, self.settings.without)
            stack.callback(worker.stop)
            self.workers.append(worker)

    def _note(self, name, *args):
        self.events.append(Step(time.monotonic(), "driver", name, list(args)))

    def _everyone(self, method, *args, among=None):
        for worker in among or self.workers:
            worker.send(method, *args)
        for worker in among or self.workers:
            worker.receive()

    def _crowd(self):
        """Those who work at once. Users of one tree take turns with its lease, a tenth of a second each."""
        if self.settings.mode != "package":
            return self.workers
        user = self.rng.choice(WORKERS)[0]
        return [worker for worker, kind in zip(self.workers, WORKERS, strict=False) if kind[0] == user]

    def _round(self):
        count = self.rng.randrange(1, 2 * self.settings.round_ops)
        latency = self.rng.choice((0,) * 7 + (1,))
        if latency:
            count = count // 8 + 1
        if self.share:
            self.share.set_latency(latency)
        place = self.rng.choice(("turns", "turns", "apart", "together"))
        if place == "turns":
            # With one user, work stays queued for long. With several, each waits on the others' queues.
            players = self.rng.sample(self.workers, self.rng.choice((1, 1, 2, len(self.workers))))
            end = self.done + count
            while self.done < end:
                turn = min(end - self.done, self.rng.choice((1, 3, 10, 60)))
                self.rng.choice(players).call("run", place, turn)
                self.done += turn
        else:
            crowd = self._crowd()
            each = count // len(crowd) + 1
            self._everyone("run", place, each, among=crowd)
            self.done += each * len(crowd)

    def _mount(self):
        delay, max_delay = self.rng.choice(PACES)
        large_file = self.rng.choice(("64M", "64M", "128K"))
        # On NFS, a large file that is removed while it is open keeps a .nfs name, which the reference would not have.
        is_plain = self.settings.share == "plain" and not self.settings.path
        options = {
            "flush.engine": self.settings.engine,
            "flush.delay": delay,
            "flush.max_delay": max_delay,
            "flush.large_file": large_file if is_plain else "64M",
            "cache.ttl": self.rng.choice(("1s", "1s", "10ms")),
            # A publisher that falls behind has batches waiting their turn.
            "flush.iops": self.rng.choice(("0", "0", "2000")),
        }
        self._note("mount", options)
        if self.fs:
            self.fs.close()
        # A node that is lost may leave a lease, which its successor has to wait out.
        config = f"share.lease_timeout = 2s\n[path /]\nmode = {self.settings.mode}\n"
        self.fs = Soakfs(self.path, self.folder / "cache", config, options)
        self.fs.start()

    def _unmount(self):
        self._everyone("close_files")
        self.unmounted_tree = self._compare()
        self._note("unmount")
        self.fs.unmount()
        self._check_log()

    def _check_log(self):
        if report := sanitizer_report(self.fs.log()):
            raise Mismatch(report)

    def _require(self, found):
        if found:
            raise Mismatch(trees.describe(found), [found[0].path])

    def _require_same_identity(self, before, after, event):
        labels = f"the mount before the {event}", "the mount after it"
        self._require(trees.differences(before, after, trees.IDENTITY, labels))

    def _full_speed(self):
        if self.share:
            self.share.set_latency(0)

    def _nothing(self):
        pass

    def _pause(self):
        """Long enough for an installer to count as having paused."""
        self._note("pause")
        time.sleep(0.25)

    def _compare(self):
        def comparable(tree):
            return {path: entry._replace(mtime=comparable_time(entry.mtime)) for path, entry in tree.items()}

        self._full_speed()
        tree = trees.snapshot(self.path)
        fields, labels = (*trees.SHAPE, "nlink", "mtime"), ("the mount", "the reference")
        self._require(trees.differences(comparable(tree), comparable(trees.snapshot(self.reference)), fields, labels))
        return tree

    def _flush(self, files_open=False):
        if not files_open:
            self._everyone("close_files")
        # Reading the tree first gives the publisher time to finish, so do it only sometimes.
        before = self._compare() if self.rng.random() < 0.5 else None
        self._full_speed()
        self._note("flush")
        self.fs.flush()
        status = self.fs.status()
        if status["errors"] or status["conflicts"] or (status["pending_files"] and not files_open):
            raise Mismatch(f"the status after a flush is {status}")
        after = self._compare()
        if before:
            self._require_same_identity(before, after, "flush")
        self._require(trees.share_differences(after, self.backing, files_open))

    def _flush_open(self):
        self._flush(files_open=True)

    def _remount(self):
        self._unmount()
        self._require(trees.share_differences(self.unmounted_tree, self.backing))
        self._mount()
        self._require_same_identity(self.unmounted_tree, self._compare(), "remount")

    def _kill(self):
        for _ in range(self.rng.choice((1, 1, 2))):
            if self.share:
                self.share.set_latency(self.rng.choice((0, 1, 3)))
            time.sleep(self.rng.choice((0, 0, 0.003, 0.015, 0.06)))
            self._note("kill")
            self.fs.kill()
            self._check_log()
            self._everyone("drop_files")
            self._mount()
        if self.rng.random() < 0.5:
            self._compare()

    def _ship(self):
        self._note("flush --durable")
        self.fs.run("flush", self.path, "--durable")

    def _restart(self):
        self._note("restart")
        self.fs.run("restart", self.path)

    def _kill_daemon(self):
        """Open files stay open."""
        self._note("kill the daemon")
        self.fs.kill_daemon()

    def _lose_node(self):
        self._everyone("close_files")
        self._ship()
        self._note("lose the node")
        self.fs.kill()
        self.fs.close()
        shutil.rmtree(self.folder / "cache")
        self._full_speed()
        recover = with_user_database(self.folder, soakfs_binary(), "recover", self.path, "--older-than", "0")
        result = subprocess.run(recover, capture_output=True, text=True, check=False)
        if result.returncode:
            raise Mismatch(result.stdout + result.stderr)
        self._mount()
        self._require(trees.share_differences(self._compare(), self.backing))

    def _report(self, error):
        lines = [f"seed {self.settings.seed} failed after {self.done} operations: {self.settings.command()}", ""]
        steps = list(self.events)
        for worker in self.workers:
            with contextlib.suppress(EOFError, OSError):
                steps += worker.call("history")
        steps.sort(key=lambda step: step.time)
        if isinstance(error, Mismatch):
            lines.append(error.text)
            paths = error.paths
        else:
            lines.append(f"{type(error).__name__}: {error}")
            name, root = os.fsencode(getattr(error, "filename", None) or ""), os.fsencode(self.path) + b"/"
            paths = [name.removeprefix(root).rstrip(b"/")] if name.startswith(root) else []
        lines += ["", "Recent steps, with the reference's answers:"]
        lines += [f"  {step}" for step in (related_steps(steps, paths) if paths else steps[-40:])]
        lines += ["", "The daemon's log ends:", self.fs.log()[-4000:]]
        return "\n".join(lines)
