"""The model test's command line."""

import argparse
import sys
import time
from pathlib import Path

from mounted.model.chooser import OPERATION_NAMES
from mounted.model.driver import EVENTS, Model, ModelFailure, Settings
from mounted.system import scratch_folder


def parse():
    parser = argparse.ArgumentParser(prog="python3 -m mounted.model", description="Compare soakfs with a plain folder.")
    add = parser.add_argument
    add("--seed", type=int, default=Settings.seed, help="fixes the operations and events, though not their timing")
    add("--ops", type=int, default=Settings.ops)
    add("--mode", choices=("auto", "back", "package", "cache", "through"), default=Settings.mode)
    add("--engine", choices=("auto", "io_uring", "threads"), default=Settings.engine)
    add("--share", choices=("sim", "plain"), default=Settings.share)
    add("--round-ops", type=int, default=Settings.round_ops, help="the mean number of operations between events")
    add(
        "--without",
        action="append",
        default=[],
        choices=(*OPERATION_NAMES, *EVENTS),
        metavar="NAME",
        help="leave out an operation or event: %(choices)s",
    )
    add("--path", type=Path, help="an empty folder on a share that is already mounted, in place of --share")
    add("--backing", type=Path, help="the server's side of --path")
    add("--keep", action="store_true", help="keep the reference, the share's folder and the cache")
    add("--verbose", action="store_true", help="count the outcomes of each operation")
    args = parser.parse_args()
    if bool(args.path) != bool(args.backing):
        parser.error("--path and --backing go together")
    return vars(args)


def main():
    args = parse()
    keep, verbose = args.pop("keep"), args.pop("verbose")
    start = last_shown = time.monotonic()

    def progress(done):
        nonlocal last_shown
        if time.monotonic() > last_shown + 10:
            last_shown = time.monotonic()
            print(f"{done:,} operations, {done / (last_shown - start):,.0f} a second", flush=True)

    with scratch_folder(keep) as folder:
        if keep:
            print(f"working in {folder}")
        model = Model(Settings(**args), folder)
        try:
            tally = model.run(progress)
        except ModelFailure as failure:
            print(failure, file=sys.stderr)
            return 1
    if verbose:
        for name in OPERATION_NAMES:
            print(f"{name:18} {tally[name, True]:9,} succeeded {tally[name, False]:9,} refused")
    events = ", ".join(f"{tally[name, True]:,} {name}" for name in EVENTS if name != "nothing")
    print(f"seed {args['seed']}: {model.done:,} operations agreed in {time.monotonic() - start:.1f} s ({events})")
    return 0


sys.exit(main())
