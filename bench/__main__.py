"""Checks the machine, runs the plan, and writes the report."""

import argparse
import os
import platform
import shlex
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from bench import columns, plan, process, report, targets
from bench.options import parse
from bench.process import BenchError
from bench.results import Results
from bench.runner import Runner
from harness import paths, tools


def _columns(options: argparse.Namespace) -> dict[str, columns.Column]:
    return {
        columns.LOCAL: columns.local_disk,
        columns.PLAIN: columns.plain_share,
        columns.SOAKFS: partial(columns.soakfs_over_share, options=dict(options.settings)),
        **{name: partial(columns.mounted_folder, folder=Path(folder)) for name, folder in options.extra},
        **{name: partial(columns.fuse_program, template=command) for name, command in options.extra_command},
    }


def _steps(options: argparse.Namespace) -> list[plan.Step]:
    if options.preset == "targets":
        steps = plan.for_targets(options.workloads, options.floor, options.repeats, options.plain_repeats)
        return [step for step in steps if step.case.column in options.columns]
    return plan.matrix(
        options.wheel_set, options.workloads, options.columns, options.profiles, options.repeats, options.plain_repeats
    )


def _check_machine(used: set[str]) -> None:
    version = subprocess.check_output([tools.python(), "--version"], text=True).strip()
    if not version.startswith("Python 3.11.") or platform.machine() != "x86_64":
        raise BenchError(
            f"the wheels are locked for Python 3.11 on x86-64, as in Debian 12, not {version} on {platform.machine()}"
        )
    if used.isdisjoint(columns.ON_A_SHARE):
        return
    if os.geteuid() != 0:
        raise BenchError("the simulated share needs root. Run this with sudo.")
    for program in [paths.simshare_binary(), *([paths.soakfs_binary()] if columns.SOAKFS in used else [])]:
        if not program.exists():
            raise BenchError(f"{program} is missing. Build it, or set SOAKFS_BUILD to the build folder.")


def _open_results(options: argparse.Namespace) -> Results:
    default = paths.work_dir() / "results" / f"{time.strftime('%Y%m%d-%H%M%S')}-{options.preset}.json"
    results = Results(options.output or default)
    results.path.parent.mkdir(parents=True, exist_ok=True)
    if options.resume:
        results.load()
    results.commands.append(shlex.join(["bench/run", *sys.argv[1:]]))
    return results


def _report(results: Results, floor: str | None) -> list[targets.Verdict]:
    verdicts = list(targets.evaluate(results, floor))
    text = report.markdown(results, verdicts)
    results.path.with_suffix(".md").write_text(text)
    print("", text, f"Saved as {results.path} and .md", report.comparison(results), sep="\n")
    return verdicts


def main() -> int:
    """Returns 1 if a run failed, or if the targets were asked for and one was missed."""
    options = parse()
    steps = _steps(options)
    _check_machine({step.case.column for step in steps})
    results = _open_results(options)
    scratch = paths.work_dir() / "scratch"
    scratch.mkdir(exist_ok=True)
    runner = Runner(_columns(options), results, scratch, options.timeout, options.overlap_plain, options.plain_limit)
    try:
        runner.run(steps)
    finally:
        verdicts = _report(results, options.floor) if results.samples else []
    missed = options.preset == "targets" and any(verdict.met is False for verdict in verdicts)
    return 1 if missed or results.failures() else 0


if __name__ == "__main__":
    signal.signal(signal.SIGINT, process.interrupt)
    signal.signal(signal.SIGTERM, process.interrupt)
    try:
        sys.exit(main())
    except (BenchError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
