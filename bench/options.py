"""The command line."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from bench import baseline
from bench.columns import BACK, BASELINE, FLOOR, LOCAL, PEERS, PLAIN, SOAKFS
from bench.plan import DISTANT, FAST, RATIONED, TYPICAL, Profile
from bench.presets import EXPERIMENTS
from bench.wheels import SETS
from bench.workloads import INSTALLS, WORKLOADS, CondaCreate, WarmImport

_BUILT_IN = [LOCAL, PLAIN, SOAKFS]
_ON_REQUEST = [BACK, BASELINE, FLOOR, *PEERS]
_PRESETS: dict[str, dict[str, Any]] = {
    "matrix": {},
    "targets": {"workloads": INSTALLS, "repeats": 1, "overlap_plain": True},
    "demo": {"wheel_set": "demo", "profiles": [TYPICAL], "repeats": 1},
    "leases": {"repeats": None, "plain_limit": 5.2},
    "transfer": {},
    "durability": {"repeats": 1, "plain_limit": 18},
    "scale": {"repeats": 1},
    "load": {"repeats": 1},
    "week": {"repeats": 1},
    "cold": {"plain_limit": 12},
    "peers": {"workloads": INSTALLS, "repeats": 5, "overlap_plain": True, "plain_limit": 16, "peer_limit": 3},
}
_DESCRIPTION = """\
Times real workloads on local disk, a simulated share, and soakfs over that share.

presets:
  matrix      every chosen workload on every chosen column and profile (the default)
  demo        one small install, and at once an import on a second node

presets that pick their own inputs and profiles, and judge targets:
  targets     installs against the floor and the plain share
  leases      installs against the baseline and on slow shares, an import on a second node, and a lease's round trips
  transfer    large files, a dataset, and fsync behind a long queue
  durability  flush --durable, bytes written, and a stat while publishing
  scale       a million queued files, and five million cached names
  load        another user's calls beside 200,000 queued files, and costs against the number of names
  week        what a researcher does after the first install, in order, on aged trees and from a second node
  cold        starts on a node with an empty cache; it drops this machine's page cache, as transfer and scale do
  peers       rclone, fuse-overlayfs, rsync and tar; trees, concurrent installs and the idle daemon"""


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(text.split(",")))


def _words_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse_words(text: str) -> list[str]:
        if unknown := [word for word in _words(text) if word not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(known)}")
        return _words(text)

    return parse_words


def _profiles(text: str) -> list[str]:
    try:
        for word in _words(text):
            Profile.parse(word)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return _words(text)


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text} is not NAME=VALUE")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/run", description=_DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("preset", nargs="?", choices=_PRESETS, default="matrix")

    add = parser.add_argument_group("what to run (lists are separated by commas)").add_argument
    add("--set", dest="wheel_set", choices=SETS, default="quick", help="the wheels to install (quick)")
    usual = [name for name in WORKLOADS if name not in (WarmImport.name, CondaCreate.name)]
    add("--workloads", type=_words_from(WORKLOADS), default=usual, help=", ".join(WORKLOADS))
    add(
        "--columns",
        type=_words,
        help=f"{', '.join(_BUILT_IN)} and the extra ones (all, with {BACK} for {SOAKFS} where only mode = back "
        f"absorbs the workload); also {', '.join(_ON_REQUEST)}",
    )
    add("--only", type=_words, metavar="NAMES", help=f"some items of {', '.join(EXPERIMENTS)} (all)")
    add("--list", action="store_true", help="print those items and their columns, and run nothing")
    add("--scale", type=float, default=1, metavar="FRACTION", help="shrink those presets for a trial run (1)")
    add("--profiles", type=_profiles, default=[FAST], help=f"such as {TYPICAL},{DISTANT},{RATIONED} ({FAST})")
    add("--repeats", type=int, default=3, metavar="N", help="runs of each case (3, or the preset's own)")
    add("--plain-repeats", type=int, default=1, metavar="N", help="the same for runs that mostly wait (1)")

    add = parser.add_argument_group("columns").add_argument
    pairs: dict[str, Any] = {"type": _pair, "action": "append", "default": []}
    add("--extra", **pairs, metavar="NAME=FOLDER", help="add a folder that is already mounted")
    add("--extra-command", **pairs, metavar="NAME=COMMAND", help="add a foreground FUSE program that mounts on {}")
    add(
        "--baseline",
        default=baseline.DEFAULT,
        metavar="REV",
        help=f"the git revision of the {BASELINE} column, built once in the work folder ({baseline.DEFAULT})",
    )
    add("-o", dest="settings", **pairs, metavar="KEY=VALUE", help="change a soakfs setting from its default")

    add = parser.add_argument_group("time and output").add_argument
    add(
        "--overlap-plain",
        action=argparse.BooleanOptionalAction,
        help="run a round's plain-share cases at once, after the others (on for targets and peers)",
    )
    add(
        "--plain-limit",
        type=float,
        default=0,
        metavar="FACTOR",
        help="stop a plain-share run at this multiple of soakfs's time until published, and report a lower bound",
    )
    add("--peer-limit", type=float, default=0, metavar="FACTOR", help="the same for a peer; 0 sets no limit")
    add("--timeout", type=float, default=7200, metavar="SECONDS", help="fail a command or flush after this (7200)")
    add("--output", type=Path, metavar="FILE.json", help="the Markdown goes beside it (a new file in the work folder)")
    add("--resume", action="store_true", help="keep the runs in --output, and make only those that are missing")
    return parser


def parse() -> argparse.Namespace:
    parser = _parser()
    parser.set_defaults(**_PRESETS[parser.parse_args().preset])
    options = parser.parse_args()

    extras = [name for name, _ in options.extra + options.extra_command]
    known = [*_BUILT_IN, *_ON_REQUEST, *extras]
    if len(set(known)) < len(known):
        parser.error("each extra column needs a name of its own")
    if options.preset not in EXPERIMENTS:
        options.usual_columns = not options.columns
        options.columns = options.columns or _BUILT_IN + extras
        if unknown := set(options.columns) - set(known):
            parser.error(f"there is no column {min(unknown)}; choose from {', '.join(known)}")
        if options.only or options.list or options.scale != 1:
            parser.error(f"--only, --list and --scale are for {', '.join(EXPERIMENTS)}")
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    for _, folder in options.extra:
        if not Path(folder).is_dir():
            parser.error(f"{folder} is not a folder")
    for _, command in options.extra_command:
        if "{}" not in command:
            parser.error(f"put {{}} for the mount point in: {command}")
    if options.preset in ("targets", "peers") and not set(options.workloads) <= set(INSTALLS):
        parser.error(f"the targets are for {', '.join(INSTALLS)}")
    if options.output and options.output.suffix != ".json":
        parser.error("--output must end in .json")
    if options.resume and not (options.output and options.output.exists()):
        parser.error("--resume needs the --output file of an earlier run")
    return options
