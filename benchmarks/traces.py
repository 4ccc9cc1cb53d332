"""Sequences of requests: read from files, or made up."""

import gzip
import lzma
import random
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, count, islice
from pathlib import Path
from typing import TextIO

FORMAT = "*.txt, *.txt.gz or *.txt.xz files with one key a line"

Trace = Sequence[int]

_OPENERS: dict[str, Callable[[Path], TextIO]] = {
    ".txt": lambda path: path.open(encoding="latin-1"),
    ".gz": lambda path: gzip.open(path, "rt", encoding="latin-1"),  # noqa: SIM115
    ".xz": lambda path: lzma.open(path, "rt", encoding="latin-1"),  # noqa: SIM115
}


def files_in(folder: Path) -> list[Path]:
    return sorted(path for end in ("", ".gz", ".xz") for path in folder.glob(f"*.txt{end}"))


def recorded(folder: Path, request_limit: int) -> Iterator[tuple[str, Trace]]:
    """Each trace in the folder with its name. Keys are numbered in order of appearance."""
    for path in files_in(folder):
        numbers: dict[str, int] = {}
        with _OPENERS[path.suffix](path) as file:
            keys = islice(filter(None, map(str.strip, file)), request_limit)
            trace = array("I", (numbers.setdefault(key, len(numbers)) for key in keys))
        if not trace:
            raise ValueError(f"{path} is empty; a trace has one key a line")
        yield path.name.rpartition(".txt")[0], trace


def synthetic(request_count: int) -> Iterator[tuple[str, Trace]]:
    yield "zipf 0.7", _zipf(request_count, 0.7)
    yield "zipf 1.0", _zipf(request_count, 1.0)
    yield "zipf 0.9 + scans", _with_scans(_zipf(request_count, 0.9))


def _zipf(request_count: int, skew: float) -> list[int]:
    """The key of rank n is asked for in proportion to 1 / n**skew; ten requests a key."""
    ranks = range(1, request_count // 10 + 1)
    weights = list(accumulate(rank**-skew for rank in ranks))
    return random.Random(0).choices(ranks, cum_weights=weights, k=request_count)


def _with_scans(trace: list[int]) -> list[int]:
    """After each tenth of the requests, add a run of keys that are never asked for again."""
    cold_keys = count(max(trace) + 1)
    stretch = len(trace) // 10
    result: list[int] = []
    for start in range(0, len(trace), stretch):
        result += trace[start : start + stretch]
        result += islice(cold_keys, stretch // 5)
    return result
