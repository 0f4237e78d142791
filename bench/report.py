"""Results as text: a line for each run, and Markdown tables."""

import statistics
from dataclasses import replace

from bench.columns import BACK, BASELINE, PLAIN, THIS_BUILD
from bench.results import Case, Results, Sample, Verdict
from bench.verdicts import figure, number

_CAUSE_LINES = 3
_COMMIT_SHOWN = 7
_OUTCOMES = {True: "met", False: "**missed**", None: "not shown"}


def _show(value: float | None, template: str) -> str:
    return "" if value is None else template.format(value)


def progress_line(sample: Sample) -> str:
    if sample.error:
        return f"{sample.case}: FAILED: {sample.error}"
    parts = (
        _show(sample.seconds, "{:.2f} s"),
        _show(sample.round_trips, "{:,} round trips"),
        _show(sample.published_seconds, "publishing until {:.2f} s"),
        "stopped there" if sample.stopped_early else "",
        _show(sample.names, "{:,} names"),
        _show(sample.round_trips_per_name, "{:.2f} round trips a name"),
        _show(sample.peak_anonymous_mib, "{:.0f} MiB anonymous"),
        _show(sample.peak_resident_mib, "{:.0f} MiB resident"),
        _show(sample.daemon_cpu_seconds, "{:.1f} s of daemon CPU"),
        *(f"{heading}: {number(value)}" for heading, value in sample.figures.items()),
    )
    return f"{sample.case}: {', '.join(filter(None, parts))}"


def _table(rows: list[dict[str, str]]) -> str:
    """Aligned, so that it also reads well on a terminal. Empty columns are left out."""
    widths = {
        heading: max(len(heading), *(len(row.get(heading, "")) for row in rows))
        for heading in dict.fromkeys(heading for row in rows for heading in row)
        if any(row.get(heading) for row in rows)
    }
    lines = [{heading: heading for heading in widths}, {heading: "-" * widths[heading] for heading in widths}, *rows]
    return "\n".join(f"| {' | '.join(line.get(h, '').ljust(width) for h, width in widths.items())} |" for line in lines)


def _with_spread(values: list[float]) -> str:
    if not values:
        return ""
    spread = f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.2f}{spread}"


def _row(results: Results, case: Case) -> dict[str, str]:
    bound = "over " if results.is_lower_bound(case) else ""
    published = _with_spread(results.values(case, lambda s: s.published_seconds))
    headings = dict.fromkeys(heading for sample in results.of(case) for heading in sample.figures)
    anonymous = max(results.values(case, lambda s: s.peak_anonymous_mib), default=None)
    resident = max(results.values(case, lambda s: s.peak_resident_mib), default=None)
    return {
        "Workload": case.workload,
        "On": case.column,
        "Share": case.profile or "",
        "Runs": str(len(results.of(case))),
        "Seconds": ("" if published else bound) + _with_spread(results.values(case, lambda s: s.seconds)),
        "Round trips": _show(results.median(case, lambda s: s.round_trips), ("" if published else bound) + "{:,.0f}"),
        "Published, s": published and bound + published,
        "Names": _show(results.median(case, lambda s: s.names), "{:,.0f}"),
        "Trips a name": _show(results.median(case, lambda s: s.round_trips_per_name), "{:.2f}"),
        "Own MiB": _show(anonymous, "{:.0f}"),
        "RSS MiB": _show(resident, "{:.0f}"),
        **{heading: number(statistics.median(results.values(case, figure(heading)))) for heading in headings},
    }


def _notes(results: Results) -> str:
    notes = ["Figures are medians, with the range in brackets. Seconds cover the command alone."]
    if any(sample.published_seconds for sample in results.samples):
        notes.append("Published, and trips a name, run from its start until the share has everything.")
    if any(sample.peak_anonymous_mib for sample in results.samples):
        notes.append("Own MiB is the daemon's peak anonymous memory; RSS adds mapped files.")
    if engines := sorted({sample.engine for sample in results.samples if sample.engine}):
        notes.append(f"Engine: {', '.join(engines)}.")
    used = {case.column for case in results.cases()}
    if BASELINE in used:
        notes.append(f"The baseline is soakfs at commit {results.baseline[:_COMMIT_SHOWN]}.")
    if BACK in used:
        notes.append(f"`{BACK}` is a mount with `mode = back`, which is not the default.")
    if any(sample.overlapped for sample in results.samples):
        notes.append("The plain-share runs, which mostly wait, ran at the same time on separate shares.")
    if any(sample.stopped_early for sample in results.samples):
        notes.append('"Over" marks a run that was stopped at that time, so its result was not checked.')
    return "\n".join(notes)


def _verdict_row(verdict: Verdict) -> dict[str, str]:
    outcome = _OUTCOMES[verdict.met] if verdict.judged else "no target"
    return {"Workload": verdict.workload, "Target": verdict.target, "Measured": verdict.measured, "Outcome": outcome}


def _failure_line(sample: Sample) -> str:
    """The first line names the command, and the last few usually give the cause."""
    first, *rest = (sample.error or "").strip().splitlines()
    return " ".join([f"- {sample.case}: {first}", *(line.strip() for line in rest[-_CAUSE_LINES:])])


def markdown(results: Results, heading: str = "##") -> str:
    parts = [f"Machine: {results.machine}.", *(f"    {command}" for command in results.commands)]
    if results.scale != 1:
        parts.append(
            f"**Scale {results.scale:g}: sizes, counts and package sets are shrunk, so this shows no target.**"
        )
    cases = [case for case in results.cases() if results.of(case)]
    workloads = [case.workload for case in cases]
    cases.sort(key=lambda case: workloads.index(case.workload))
    for wheel_set in dict.fromkeys(case.wheel_set for case in cases):
        parts.append(f"{heading} The {wheel_set} set" if wheel_set else f"{heading} Figures")
        parts.append(_table([_row(results, case) for case in cases if case.wheel_set == wheel_set]))
    parts.append(_notes(results))
    if failures := results.failures():
        parts += [f"{heading} Failed runs", "\n".join(map(_failure_line, failures))]
    if any(verdict.measured for verdict in results.verdicts):
        parts += [f"{heading} Targets", _table(list(map(_verdict_row, results.verdicts)))]
    return "\n\n".join(parts) + "\n"


def comparison(results: Results) -> str:
    """A sentence for each workload that ran both on the plain share and on soakfs."""
    lines = []
    for case in results.cases():
        plain_case = replace(case, column=PLAIN)
        plain = results.median(plain_case, lambda s: s.seconds)
        ours = results.median(case, lambda s: s.seconds)
        published = results.median(case, lambda s: s.published_seconds)
        if (
            case.column in THIS_BUILD
            and case.wheel_set
            and plain
            and ours
            and published
            and not results.is_lower_bound(plain_case)
        ):
            lines.append(
                f"{case.workload} at {case.profile}: {plain:.1f} s on the share, {ours:.1f} s with {case.column} "
                f"(a speed-up of {plain / ours:.1f}), and visible to every node after {published:.1f} s."
            )
    return "\n".join(lines)
