"""Targets as comparisons between medians of one set of results."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from bench.results import Case, Figure, Results, Verdict

Target = Callable[[Results], Verdict]

AT_MOST = "at most"
UNDER = "under"
AT_LEAST = "at least"
OVER = "over"
_TESTS = {AT_MOST: operator.le, UNDER: operator.lt, AT_LEAST: operator.ge, OVER: operator.gt}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figure(heading: str) -> Figure:
    return lambda sample: sample.figures.get(heading)


@dataclass(frozen=True)
class Median:
    case: Case
    figure: Figure
    unit: str = ""

    def of(self, results: Results) -> float | None:
        # The runs that are left after a failure are not a fair sample.
        return None if results.has_failed(self.case) else results.median(self.case, self.figure)

    def show(self, results: Results) -> str:
        value = self.of(results)
        if value is None:
            return f"{self.case.column} {'failed' if results.has_failed(self.case) else 'not run'}"
        return f"{'over ' if results.is_lower_bound(self.case) else ''}{number(value)} {self.unit}".strip()


def seconds(case: Case) -> Median:
    return Median(case, lambda sample: sample.seconds, "s")


def published(case: Case) -> Median:
    """Where nothing is left to publish, that is when the command ends."""
    return Median(case, lambda sample: sample.published_seconds or sample.seconds, "s")


def round_trips(case: Case) -> Median:
    return Median(case, lambda sample: sample.round_trips, "round trips")


def ratio(name: str, what: str, top: Median, bottom: Median, relation: str = "", bound: float = 0) -> Target:
    """With no relation, the ratio is only reported."""

    def judge(results: Results) -> Verdict:
        target = f"{what}: {relation} {bound:g}" if relation else what
        shown = top.show(results), bottom.show(results)
        above, below = top.of(results), bottom.of(results)
        if above is None or not below:
            return Verdict(name, target, ", ".join(dict.fromkeys(shown)), judged=bool(relation))
        may_be_higher, may_be_lower = results.is_lower_bound(top.case), results.is_lower_bound(bottom.case)
        prefix = "over " if may_be_higher else "under " if may_be_lower else ""
        measured = f"{prefix}{number(above / below)} ({', '.join(shown)})"
        if not relation:
            return Verdict(name, target, measured, judged=False)
        met = _TESTS[relation](above / below, bound)
        undone_if_higher = met == (relation in (AT_MOST, UNDER))
        unsure = may_be_higher if undone_if_higher else may_be_lower
        return Verdict(name, target, measured, None if unsure else met)

    return judge


def difference(name: str, what: str, first: Median, second: Median, relation: str, bound: float) -> Target:
    """Of runs that are never stopped early."""

    def judge(results: Results) -> Verdict:
        target = f"{what}: {relation} {bound:g} {first.unit}".strip()
        shown = first.show(results), second.show(results)
        more, less = first.of(results), second.of(results)
        if more is None or less is None:
            return Verdict(name, target, ", ".join(dict.fromkeys(shown)))
        extra = more - less
        measured = f"{'+' if extra >= 0 else ''}{number(extra)} ({', '.join(shown)})"
        return Verdict(name, target, measured, _TESTS[relation](extra, bound))

    return judge


def limit(name: str, what: str, median: Median, relation: str, bound: float) -> Target:
    """Judged by the worst run."""

    def judge(results: Results) -> Verdict:
        target = f"{what}: {relation} {bound:g} {median.unit}".strip()
        if median.of(results) is None:
            return Verdict(name, target, median.show(results))
        worst = (max if relation in (AT_MOST, UNDER) else min)(results.values(median.case, median.figure))
        return Verdict(name, target, f"{number(worst)} {median.unit}".strip(), _TESTS[relation](worst, bound))

    return judge
