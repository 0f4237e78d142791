"""The targets of the `targets` preset, judged by comparing medians from one set of results."""

from collections.abc import Iterator

from bench.columns import FLOOR, PLAIN, SOAKFS
from bench.plan import DISTANT, FAST, RATIONED, TYPICAL
from bench.results import Case, Results, Verdict
from bench.workloads import INSTALLS, PipInstall

MAX_TIMES_FLOOR = 1.5
MAX_EXTRA_SECONDS = 4
MIN_SPEEDUP = 5
MAX_ROUND_TRIPS_PER_NAME = 6
MAX_MEMORY_MIB = 300


def evaluate(results: Results) -> Iterator[Verdict]:
    for install in INSTALLS:
        yield _near_floor(results, install)
        yield _unmoved_by(results, install, DISTANT)
        yield _unmoved_by(results, install, RATIONED)
        yield _faster_than_plain(results, install)
        yield _few_round_trips(results, install)
    yield _small_daemon(results)


def _seconds(results: Results, install: str, column: str, profile: str | None) -> float | None:
    return results.median(Case("quick", install, column, profile), lambda sample: sample.seconds)


def _near_floor(results: Results, install: str) -> Verdict:
    target = f"at {FAST}, at most {MAX_TIMES_FLOOR} times the floor"
    ours = _seconds(results, install, SOAKFS, FAST)
    least = _seconds(results, install, FLOOR, None)
    if ours is None or least is None:
        return Verdict(install, target)
    ratio = ours / least
    return Verdict(install, target, f"{ratio:.2f} times ({ours:.1f} s, {least:.1f} s)", ratio <= MAX_TIMES_FLOOR)


def _unmoved_by(results: Results, install: str, profile: str) -> Verdict:
    target = f"at {profile}, at most {MAX_EXTRA_SECONDS} s longer than at {FAST}"
    slow = _seconds(results, install, SOAKFS, profile)
    fast = _seconds(results, install, SOAKFS, FAST)
    if slow is None or fast is None:
        return Verdict(install, target)
    extra = slow - fast
    return Verdict(install, target, f"{extra:+.1f} s ({slow:.1f} s, {fast:.1f} s)", extra <= MAX_EXTRA_SECONDS)


def _faster_than_plain(results: Results, install: str) -> Verdict:
    target = f"at {TYPICAL}, published at least {MIN_SPEEDUP} times faster than the plain install"
    ours = results.median(Case("quick", install, SOAKFS, TYPICAL), lambda sample: sample.published_seconds)
    plain = _seconds(results, install, PLAIN, TYPICAL)
    if ours is None or plain is None:
        return Verdict(install, target)
    met = plain / ours >= MIN_SPEEDUP
    measured = f"{plain / ours:.1f} times ({ours:.1f} s, {plain:.1f} s)"
    if results.is_lower_bound(Case("quick", install, PLAIN, TYPICAL)):
        return Verdict(install, target, f"over {measured}", met or None)
    return Verdict(install, target, measured, met)


def _few_round_trips(results: Results, install: str) -> Verdict:
    """Judged by the worst profile, and counting the round trips made during the install too."""
    target = f"at most {MAX_ROUND_TRIPS_PER_NAME} round trips a name to publish"
    medians = [
        results.median(case, lambda sample: sample.round_trips_per_name)
        for case in results.cases()
        if case == Case("quick", install, SOAKFS, case.profile)
    ]
    worst = max((median for median in medians if median is not None), default=None)
    if worst is None:
        return Verdict(install, target)
    return Verdict(install, target, f"{worst:.2f}", worst <= MAX_ROUND_TRIPS_PER_NAME)


def _small_daemon(results: Results) -> Verdict:
    target = f"with the torch set, the daemon's own memory under {MAX_MEMORY_MIB} MiB"
    peaks = [
        (sample.peak_anonymous_mib, sample.peak_resident_mib, case.workload)
        for case in results.cases()
        if case.wheel_set == "torch"
        for sample in results.of(case)
        if sample.peak_anonymous_mib and sample.peak_resident_mib
    ]
    if not peaks:
        return Verdict(PipInstall.name, target)
    own, resident, workload = max(peaks)
    return Verdict(workload, target, f"{own:.0f} MiB ({resident:.0f} MiB with mapped files)", own < MAX_MEMORY_MIB)
