"""Two processes reading one cache, against one.

Processes that each read a private dict take turns with them. They share nothing, so their gain is
the most that the machine has to give.
"""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from threading import Barrier

from benchmarks.filling import fill, get_each
from benchmarks.findings import Figure, Finding, Table
from benchmarks.options import Options
from benchmarks.processes import SPAWN
from benchmarks.timing import in_turns
from benchmarks.workloads import key_of, shuffled, value_of
from spillcache import Cache

START_TIMEOUT_S = 60


def read(
    directory: Path | None, key_count: int, passes: int, start: Barrier, seed: int
) -> tuple[float, float]:
    """When the reading began and ended, on a clock that all processes share."""
    keys = shuffled(map(key_of, range(key_count)), seed)
    opened = Cache(directory) if directory else nullcontext(dict.fromkeys(keys, value_of(0)))
    with opened as store:
        get_each(store, keys)  # Page faults are over before the clock starts.
        start.wait(START_TIMEOUT_S)
        began = time.monotonic()
        for _ in range(passes):
            get_each(store, keys)
        return began, time.monotonic()


def run(options: Options) -> Iterator[Finding]:
    """two reading processes against one"""
    key_count = options.scale(100_000, quick=10_000)
    passes = 15
    with (
        options.scratch() as scratch,
        Cache(scratch) as cache,
        SPAWN.Manager() as manager,
        ProcessPoolExecutor(2, mp_context=SPAWN) as pool,
    ):
        fill(cache, key_count)
        cache.sync()

        def million_gets_a_second(directory: Path | None, process_count: int, _: int) -> float:
            reader = partial(read, directory, key_count, passes, manager.Barrier(process_count))
            began, ended = zip(*pool.map(reader, range(process_count)), strict=True)
            elapsed: float = max(ended) - min(began)
            return process_count * passes * key_count / elapsed / 1e6

        stores = {"spillcache": scratch, "private dicts": None}
        rates = in_turns(
            {
                f"{name} {process_count}": partial(million_gets_a_second, directory, process_count)
                for name, directory in stores.items()
                for process_count in (1, 2)
            },
            rounds=options.scale(5, quick=3),
        )
    rows = {}
    for name in stores:
        one, two = rates[f"{name} 1"], rates[f"{name} 2"]
        rows[name] = {"1 process": one, "2 processes": two, "gain": two / one}
    yield Table(f"Million gets a second, {key_count:,} keys with 16-byte values", rows)
    yield Figure("two readers: speed over one", rows["spillcache"]["gain"], "x", "at least", 1.8)
