"""Writes bench/results.md and bench/results.svg from saved results. What they show of other presets stays."""

import argparse
import re
from pathlib import Path

from bench import chart, report
from bench.results import Results
from harness.paths import REPOSITORY

_FOLDERS = re.compile(r"(?<![\w/])/(?:[\w.+-]+/)+")
_SECTION = re.compile(r"^## ([^\n]*)\n\n(.*?)(?=\n^## |\Z)", re.DOTALL | re.MULTILINE)


def _load(path: Path) -> Results:
    results = Results(path)
    results.load()
    return results


def _merge(earlier: Results, later: Results) -> None:
    """A later file replaces the cases that it measured and the targets that it lists, whatever their outcome."""
    again = set(later.cases())
    earlier.samples = [sample for sample in earlier.samples if sample.case not in again] + later.samples
    earlier.commands += later.commands
    earlier.baseline = earlier.baseline or later.baseline
    verdicts = {(verdict.workload, verdict.target): verdict for verdict in earlier.verdicts + later.verdicts}
    earlier.verdicts = list(verdicts.values())


def _read(path: Path) -> str:
    return path.read_text() if path.exists() else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/document", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json", help="of bench/run; later ones win")
    parser.add_argument("--to", type=Path, default=REPOSITORY / "bench", metavar="FOLDER", help="instead of bench")
    options = parser.parse_args()
    presets: dict[str, Results] = {}
    for path in options.files:
        try:
            results = _load(path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read {path} as results of bench/run: {error}")
        earlier = presets.setdefault(results.preset, results)
        if (earlier.machine, earlier.scale) != (results.machine, results.scale):
            parser.error(f"{path} and {earlier.path} differ in machine or scale, so they cannot share a table")
        if earlier.baseline and results.baseline and earlier.baseline != results.baseline:
            parser.error(f"{path} and {earlier.path} differ in baseline, so they cannot share a table")
        if earlier is not results:
            _merge(earlier, results)

    parts = ["# Results\n", "`bench/document` writes this page. [The README](README.md) gives the method.\n"]
    if svg := chart.draw(presets, _read(options.to / "results.svg")):
        (options.to / "results.svg").write_text(svg)
        parts.append("![Seconds on local disk, on the plain share and with soakfs](results.svg)\n")
    sections = dict(_SECTION.findall(_read(options.to / "results.md")))
    for name, results in presets.items():
        sections[name.capitalize() or "Workloads"] = _FOLDERS.sub("", report.markdown(results, "###"))
    parts += [f"## {title}\n\n{text}" for title, text in sections.items()]
    (options.to / "results.md").write_text("\n".join(parts))
    print(f"Wrote results.md{' and results.svg' if svg else ''} in {options.to}")


if __name__ == "__main__":
    main()
