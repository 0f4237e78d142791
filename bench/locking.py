"""Writes the lock files under sets/."""

import argparse
import tempfile
from pathlib import Path

from bench.wheels import SETS, Pin, WheelSet
from harness.paths import work_dir
from harness.tools import pip_download


def write_lock(wheel_set: WheelSet, folder: Path) -> None:
    """Locks the set to exactly the wheels in the folder."""
    lines = ["# Written by bench/relock, for CPython 3.11 on x86-64 Linux."]
    lines += [pin.lock_line for pin in sorted(map(Pin.of, folder.glob("*.whl")))]
    wheel_set.lock_file.write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/relock", description="Locks wheel sets at the newest versions.")
    parser.add_argument("sets", nargs="+", choices=SETS)
    for name in parser.parse_args().sets:
        with tempfile.TemporaryDirectory(dir=work_dir()) as folder:
            pip_download(Path(folder), *SETS[name].wanted.split())
            write_lock(SETS[name], Path(folder))


if __name__ == "__main__":
    main()
