"""Synthetic loads. Each runs as a program of its own in the working folder, and fails on a wrong answer."""

import json
import mmap
import os
import random
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

PER_FOLDER = 1000
_PROBES = 20_000

Times = dict[str, float]  # mean microseconds, by operation


def command(load: Callable[..., Times | None], *arguments: int) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, load.__name__, *map(str, arguments)]


def times_in(output: str) -> Times:
    return {f"{operation}, µs": value for operation, value in json.loads(output).items()}


def _folder_of(number: int) -> str:
    return f"{number // PER_FOLDER:05}"


def path_of(number: int) -> str:
    return f"{_folder_of(number)}/{number:08}"


def content_of(number: int, size: int) -> bytes:
    return b"%015d\n" % number * (size // 16)


def _require(condition: bool, path: str) -> None:
    if not condition:
        raise ValueError(f"wrong answer for {path}")


def _mean(numbers: Sequence[int], operation: Callable[[int], object]) -> float:
    start = time.perf_counter()
    for number in numbers:
        operation(number)
    return (time.perf_counter() - start) / len(numbers) * 1e6


def _write(path: str, content: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    _require(not content or os.write(descriptor, content) == len(content), path)
    os.close(descriptor)


def _read(number: int, size: int) -> None:
    descriptor = os.open(path_of(number), os.O_RDONLY)
    _require(os.read(descriptor, size + 1) == content_of(number, size), path_of(number))
    os.close(descriptor)


def _stat(number: int, size: int) -> None:
    _require(os.stat(path_of(number)).st_size == size, path_of(number))


def _list(first: int, count: int) -> None:
    _require(len(os.listdir(_folder_of(first))) == min(PER_FOLDER, count - first), _folder_of(first))


def _random_groups(count: int, groups: int) -> list[list[int]]:
    """No file is in two, so that the kernel cannot answer one operation from what an earlier one fetched."""
    chosen = random.Random(0).sample(range(count), min(count, groups * _PROBES))
    return [chosen[index::groups] for index in range(groups)]


def touch_pages() -> None:
    with open("large", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
        _require(any(pages[:: mmap.PAGESIZE]), "large")


def create(count: int, size: int) -> Times:
    def make(number: int) -> None:
        if number % PER_FOLDER == 0:
            os.mkdir(_folder_of(number))
        _write(path_of(number), content_of(number, size))

    return {"fill": _mean(range(count), make)}


def stat_all(count: int, size: int) -> Times:
    def visit(number: int) -> None:
        if number % PER_FOLDER == 0:
            _list(number, count)
        _stat(number, size)

    return {"fill": _mean(range(count), visit)}


def _read_each(numbers: list[int], size: int) -> None:
    for number in numbers:
        _read(number, size)


def read_all(count: int, size: int, readers: int) -> None:
    """As a data loader does: lists the folders, then reads in a shuffled order from several processes."""
    for first in range(0, count, PER_FOLDER):
        _list(first, count)
    order = random.Random(0).sample(range(count), count)
    with ProcessPoolExecutor(readers) as pool:
        for future in [pool.submit(_read_each, order[index::readers], size) for index in range(readers)]:
            future.result()


def probe_files(count: int, size: int) -> Times:
    """Leaves as many files as it found."""
    seen, read, beside, renamed, removed = _random_groups(count, 5)
    return {
        "stat": _mean(seen, lambda number: _stat(number, size)),
        "read": _mean(read, lambda number: _read(number, size)),
        "create": _mean(beside, lambda number: _write(f"{path_of(number)}.new", content_of(number, size))),
        "rename": _mean(renamed, lambda number: os.rename(path_of(number), f"{path_of(number)}.moved")),
        "remove": _mean(removed, lambda number: os.unlink(path_of(number))),
    }


def probe_names(count: int, size: int) -> Times:
    seen, beside = _random_groups(count, 2)
    folders = range(0, count, PER_FOLDER)
    listed = random.Random(0).sample(folders, min(len(folders), 200))
    return {
        "stat": _mean(seen, lambda number: _stat(number, size)),
        "miss": _mean(beside, lambda number: _require(not os.access(f"{path_of(number)}.no", os.F_OK), "a miss")),
        "list": _mean(listed, lambda first: _list(first, count)),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(int, sys.argv[2:]))))
