"""A warm restart, against unpickling a dict of the same keys and values.

Each is timed in a fresh process, with its files in the page cache, up to the first value read.
"""

import os
import pickle
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.checks import expect
from benchmarks.filling import fill, verify
from benchmarks.findings import Figure, Finding, Table
from benchmarks.options import Options
from benchmarks.processes import SPAWN, in_fresh_process
from benchmarks.timing import in_turns
from benchmarks.workloads import key_of, value_of
from spillcache import Cache


def fill_and_stop(directory: Path, count: int, killed: bool) -> None:
    with Cache(directory) as cache:
        fill(cache, count)
        if killed:
            os.kill(os.getpid(), signal.SIGKILL)


def reopen_ms(directory: Path, count: int) -> float:
    started = time.perf_counter()
    with Cache(directory) as cache:
        last = cache.get(key_of(count - 1))
        elapsed = time.perf_counter() - started
        expect("the last value set", last, value_of(count - 1))
        verify(cache, count)
    return 1e3 * elapsed


def unpickle_ms(path: Path, count: int) -> float:
    started = time.perf_counter()
    with path.open("rb") as file:
        loaded = pickle.load(file)
    last = loaded.get(key_of(count - 1))
    elapsed = time.perf_counter() - started
    expect("the last value pickled", last, value_of(count - 1))
    return 1e3 * elapsed


def restart_ms(options: Options, count: int, killed: bool) -> float:
    """Every turn fills a new cache, because opening one may tidy its files."""
    with options.scratch() as scratch:
        writer = SPAWN.Process(target=fill_and_stop, args=(scratch, count, killed))
        writer.start()
        writer.join()
        expect("the writer's exit code", writer.exitcode, -signal.SIGKILL if killed else 0)
        return in_fresh_process(reopen_ms, scratch, count)


def run(options: Options) -> Iterator[Finding]:
    """reopening after a close and after a kill, against unpickling"""
    count = options.scale(1_000_000, quick=100_000)
    with options.scratch() as scratch:
        path = scratch / "dict.pickle"
        with path.open("wb") as file:
            pickle.dump({key_of(index): value_of(index) for index in range(count)}, file, -1)
        times = in_turns(
            {
                "after a close": lambda _: restart_ms(options, count, killed=False),
                "after a kill": lambda _: restart_ms(options, count, killed=True),
                "unpickling": lambda _: in_fresh_process(unpickle_ms, path, count),
            },
            rounds=3,
        )
    yield Table(f"Milliseconds to have {count:,} keys back", {"time": times})
    for name, target in (("after a close", 1), ("after a kill", 2)):
        ratio = times[name] / times["unpickling"]
        yield Figure(f"reopening {name}: time over unpickling", ratio, "x", "at most", target)
