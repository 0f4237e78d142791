"""The headline figures as an SVG bar chart."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape

from bench.columns import ARCHIVE, FLOOR, LOCAL, PLAIN, SOAKFS
from bench.plan import FAST, TYPICAL
from bench.presets.handoff import HandOff
from bench.results import Case, Results
from bench.verdicts import Median, published, seconds
from bench.workloads import PipInstall, UvSync, UvSyncLocalCache

_WIDTH = 760
_LABELS = 190
_LONGEST_BAR = 460
_ROW = 22
_GROUP = re.compile(r'<g id="([\w-]+)".*?>\n(.*?)\n</g>', re.DOTALL)
_LABEL_OF = {LOCAL: "local disk", PLAIN: "plain share", ARCHIVE: "tar, as one archive", FLOOR: "FUSE in memory"}


@dataclass(frozen=True)
class _Panel:
    title: str
    preset: str
    workload: str
    profile: str
    median: Callable[[Case], Median]

    @property
    def id(self) -> str:
        return f"{self.preset}-{self.workload}"

    def medians(self, results: Results) -> list[Median]:
        """Fastest first, and failures last. The floor has a place only where nothing has to be published."""
        cases = [c for c in results.cases() if c.workload == self.workload and c.wheel_set != "torch"]
        if not any(case.column == SOAKFS and case.profile == self.profile for case in cases):
            return []
        shown = (self.profile, None) if self.median is seconds else (self.profile,)
        medians = [self.median(case) for case in cases if case.profile in shown or case.column == LOCAL]
        return sorted(medians, key=lambda median: median.of(results) or float("inf"))


_PANELS = [
    _Panel(f"uv sync, then an import on another node, share at {TYPICAL}", "leases", HandOff.name, TYPICAL, seconds),
    _Panel(f"A new venv from uv's warm cache, share at {FAST}", "week", "new-venv", FAST, seconds),
    _Panel(f"rm -rf of a venv, share at {FAST}", "week", "rm-venv", FAST, seconds),
    _Panel(f"An import on a node that has just started, share at {FAST}", "week", "other-node-import", FAST, seconds),
    _Panel(f"uv sync, share at {TYPICAL}", "targets", UvSync.name, TYPICAL, seconds),
    _Panel(f"pip install, share at {TYPICAL}", "targets", PipInstall.name, TYPICAL, seconds),
    _Panel(f"uv sync from a local cache, share at {FAST}", "peers", UvSyncLocalCache.name, FAST, seconds),
    _Panel(f"uv sync until it is on the share, at {TYPICAL}", "peers", UvSync.name, TYPICAL, published),
    _Panel(f"import torch on a cold node, share at {TYPICAL}", "cold", "torch", TYPICAL, seconds),
]


def _text(x: float, row: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{(row + 0.7) * _ROW:.0f}"{attributes}>{escape(text)}</text>'


def _bars(results: Results, medians: list[Median]) -> Iterator[str]:
    """Each panel has a linear scale of its own, from zero."""
    longest = max(median.of(results) or 0 for median in medians) or 1
    for row, median in enumerate(medians, 1):
        column = median.case.column
        length = (median.of(results) or 0) / longest * _LONGEST_BAR
        colour = "#0969da" if column == SOAKFS else "#afb8c1"
        yield _text(_LABELS - 8, row, _LABEL_OF.get(column, column), ' text-anchor="end"')
        yield f'<rect x="{_LABELS}" y="{row * _ROW + 3}" width="{length:.1f}" height="{_ROW - 6}" fill="{colour}"/>'
        yield _text(_LABELS + length + 6, row, median.show(results))


def _shapes(panel: _Panel, results: Results) -> list[str]:
    medians = panel.medians(results)
    title = panel.title + (f" (scale {results.scale:g})" if results.scale != 1 else "")
    return [_text(16, 0, title, ' font-weight="bold"'), *_bars(results, medians)] if medians else []


def draw(presets: dict[str, Results], earlier: str) -> str | None:
    """Keeps the earlier chart's panels of other presets. None if there is nothing to show."""
    kept = dict(_GROUP.findall(earlier))
    shapes: list[str] = []
    row = 1
    for panel in _PANELS:
        results = presets.get(panel.preset)
        if group := "\n".join(_shapes(panel, results)) if results else kept.get(panel.id):
            shapes += [f'<g id="{panel.id}" transform="translate(0 {row * _ROW})">', group, "</g>"]
            row += group.count("<rect") + 2
    if not shapes:
        return None
    size = f'width="{_WIDTH}" height="{row * _ROW}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#1f2328">',
        f'<rect {size} fill="#ffffff"/>',
        *shapes,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
