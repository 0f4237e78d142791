"""What is measured, and the JSON file that keeps it."""

import json
import os
import platform
import re
import statistics
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from harness import tools


@dataclass(frozen=True)
class Case:
    wheel_set: str  # empty where the workload settles its own input
    workload: str
    column: str
    profile: str | None = None  # None for a column that has no share

    def __str__(self) -> str:
        return " ".join(filter(None, (self.wheel_set, self.workload, self.column, self.profile)))


@dataclass
class Sample:
    """One run. A figure that does not apply to it is None."""

    case: Case
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    error: str | None = None
    overlapped: bool = False  # other plain-share runs went on at the same time
    stopped_early: bool = False  # so its last time and its round trips are lower bounds, and its result is unchecked
    seconds: float | None = None
    published_seconds: float | None = None  # from the command's start until the share has everything
    names: int | None = None  # files, folders and links that the run added or removed
    round_trips: int | None = None  # while the command ran
    total_round_trips: int | None = None  # from the command's start until published
    round_trips_by_kind: dict[str, int] | None = None  # of that total
    bytes_written: int | None = None  # to the share, in the same period
    peak_anonymous_mib: float | None = None
    peak_resident_mib: float | None = None
    daemon_cpu_seconds: float | None = None
    engine: str | None = None
    figures: dict[str, float] = field(default_factory=dict)  # an experiment's own, by their headings

    @property
    def round_trips_per_name(self) -> float | None:
        return self.total_round_trips / self.names if self.total_round_trips is not None and self.names else None


Figure = Callable[[Sample], float | None]


@dataclass(frozen=True)
class Verdict:
    workload: str
    target: str
    measured: str = ""
    met: bool | None = None  # None when the results cannot tell
    judged: bool = True  # otherwise the figure is only reported


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory_gib:.0f} GiB, "
        f"Linux {platform.release()}, uv {tools.UV_VERSION}"
    )


class Results:
    """The samples so far. The file is rewritten after each one, so that an interrupted run keeps them."""

    def __init__(self, path: Path, preset: str = "", scale: float = 1) -> None:
        self.path = path
        self.preset = preset
        self.scale = scale
        self.machine = describe_machine()
        self.baseline = ""  # the commit of that column, if it was used
        self.commands: list[str] = []
        self.samples: list[Sample] = []
        self.verdicts: list[Verdict] = []
        self._lock = threading.Lock()

    def load(self) -> None:
        saved = json.loads(self.path.read_text())
        self.machine = saved["machine"]
        self.preset = saved.get("preset", self.preset)
        self.scale = saved.get("scale", 1)
        self.baseline = saved.get("baseline", "")
        self.commands = saved["commands"]
        self.verdicts = [Verdict(**row) for row in saved.get("verdicts", [])]
        self.samples = [Sample(**row | {"case": Case(**row["case"])}) for row in saved["samples"]]

    def add(self, sample: Sample) -> None:
        with self._lock:
            self.samples.append(sample)
            self.save()

    def save(self) -> None:
        names = ("machine", "preset", "scale", "baseline", "commands", "verdicts", "samples")
        saved = {name: getattr(self, name) for name in names}
        draft = self.path.with_suffix(".part")
        draft.write_text(json.dumps(saved, indent=1, default=asdict) + "\n")
        draft.replace(self.path)

    def cases(self) -> list[Case]:
        return list(dict.fromkeys(sample.case for sample in self.samples))

    def failures(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.error]

    def has_failed(self, case: Case) -> bool:
        return any(sample.case == case for sample in self.failures())

    def of(self, case: Case) -> list[Sample]:
        """The case's successful samples."""
        return [sample for sample in self.samples if sample.case == case and not sample.error]

    def values(self, case: Case, figure: Figure) -> list[float]:
        return [value for value in map(figure, self.of(case)) if value is not None]

    def median(self, case: Case, figure: Figure) -> float | None:
        values = self.values(case, figure)
        return statistics.median(values) if values else None

    def is_lower_bound(self, case: Case) -> bool:
        return any(sample.stopped_early for sample in self.of(case))
