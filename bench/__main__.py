"""Checks the machine, runs the plan, and writes the report."""

import argparse
import os
import platform
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from bench import baseline, columns, peers, plan, process, report, targets
from bench.experiment import Lab
from bench.options import parse
from bench.presets import EXPERIMENTS
from bench.process import BenchError
from bench.results import Results, Verdict
from bench.runner import Runner
from harness import paths, tools


def _columns(options: argparse.Namespace) -> dict[str, columns.Column]:
    settings = dict(options.settings)
    return {
        columns.LOCAL: columns.local_disk,
        columns.PLAIN: columns.plain_share,
        columns.SOAKFS: partial(columns.soakfs_over_share, options=settings),
        columns.BACK: partial(columns.soakfs_over_share, options=settings | {"mode": "back"}),
        columns.BASELINE: lambda scratch: columns.soakfs_over_share(
            scratch, settings, baseline.program(options.baseline)
        ),
        columns.FLOOR: columns.floor,
        **peers.COLUMNS,
        **{name: partial(columns.mounted_folder, folder=Path(folder)) for name, folder in options.extra},
        **{name: partial(columns.fuse_program, template=command) for name, command in options.extra_command},
    }


def _steps(options: argparse.Namespace) -> list[plan.Step]:
    if options.preset == "targets":
        steps = plan.for_targets(options.workloads, options.repeats, options.plain_repeats)
        return [step for step in steps if step.case.column in options.columns]
    steps = plan.matrix(
        options.wheel_set, options.workloads, options.columns, options.profiles, options.repeats, options.plain_repeats
    )
    return list(map(plan.absorbing, steps)) if options.usual_columns else steps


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
    for program in [paths.simshare_binary(), *([] if used.isdisjoint(columns.THIS_BUILD) else [paths.soakfs_binary()])]:
        if not program.exists():
            raise BenchError(f"{program} is missing. Build it, or set SOAKFS_BUILD to the build folder.")


def _prepare_baseline(options: argparse.Namespace, results: Results, steps: list[plan.Step]) -> None:
    """Builds it before any run, if one needs it."""
    if all(step.case.column != columns.BASELINE for step in steps):
        return
    commit = baseline.commit_of(options.baseline)
    if results.baseline not in ("", commit):
        raise BenchError(f"{results.path} was measured with --baseline {results.baseline}")
    results.baseline = commit
    baseline.program(options.baseline)


def _open_results(options: argparse.Namespace) -> Results:
    default = paths.work_dir() / "results" / f"{time.strftime('%Y%m%d-%H%M%S')}-{options.preset}.json"
    results = Results(options.output or default, options.preset, options.scale)
    results.path.parent.mkdir(parents=True, exist_ok=True)
    if options.resume:
        results.load()
        if results.scale != options.scale:
            raise BenchError(f"{results.path} was measured with --scale {results.scale:g}")
        # Failed runs are made again.
        results.samples = [sample for sample in results.samples if not sample.error]
    results.commands.append(shlex.join(["bench/run", *sys.argv[1:]]))
    return results


def _report(results: Results, verdicts: Iterable[Verdict], summary: Iterable[str] = ()) -> None:
    if not results.samples:
        return
    results.verdicts = list(verdicts)
    results.save()
    text = report.markdown(results)
    results.path.with_suffix(".md").write_text(text)
    sentences = filter(None, (report.comparison(results), *summary))
    print("", text, f"Saved as {results.path} and .md", *sentences, sep="\n")


def _run_workloads(options: argparse.Namespace, runner: Runner) -> None:
    steps = _steps(options)
    _check_machine({step.case.column for step in steps})
    _prepare_baseline(options, runner.results, steps)
    try:
        runner.run(steps)
    finally:
        _report(runner.results, targets.evaluate(runner.results))


def _run_experiments(options: argparse.Namespace, runner: Runner) -> None:
    lab = Lab(options, runner)
    experiments = EXPERIMENTS[options.preset](lab)
    items = {item.name: item.columns() for experiment in experiments for item in experiment.items()}
    if options.list:
        print("\n".join(f"{name}: {', '.join(used)}" for name, used in items.items()))
        return
    known_columns = dict.fromkeys(column for used in items.values() for column in used)
    for kind, chosen, known in (("item", options.only, items), ("column", options.columns, known_columns)):
        if unknown := set(chosen or ()) - set(known):
            raise BenchError(f"{options.preset} has no {kind} {min(unknown)}; choose from {', '.join(known)}")
    _check_machine({columns.SOAKFS})
    _prepare_baseline(options, runner.results, [step for experiment in experiments for step in experiment.steps()])
    try:
        for experiment in experiments:
            experiment.run()
    finally:
        verdicts = (verdict for experiment in experiments for verdict in experiment.verdicts())
        _report(runner.results, verdicts, (line for experiment in experiments for line in experiment.summary()))


def main() -> int:
    """Returns 1 if a run other than a peer's failed, or if targets were asked for and one was missed."""
    options = parse()
    results = _open_results(options)
    scratch = paths.work_dir() / "scratch"
    scratch.mkdir(exist_ok=True)
    limits = {columns.PLAIN: options.plain_limit} | dict.fromkeys(columns.PEERS, options.peer_limit)
    runner = Runner(_columns(options), results, scratch, options.timeout, options.overlap_plain, limits)
    (_run_experiments if options.preset in EXPERIMENTS else _run_workloads)(options, runner)
    missed = options.preset not in ("matrix", "demo") and any(verdict.met is False for verdict in results.verdicts)
    failed = any(sample.case.column not in columns.PEERS for sample in results.failures())
    return 1 if missed or failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGINT, process.interrupt)
    signal.signal(signal.SIGTERM, process.interrupt)
    try:
        sys.exit(main())
    except (BenchError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
