"""How long a death holds the other processes up, in a large cache.

The victim is stopped again and again until it is caught in a write, and then killed. The time
runs from the kill until a survivor has written and read a key.
"""

import itertools
import os
import signal
import statistics
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from pathlib import Path

from benchmarks.checks import expect
from benchmarks.filling import fill, get_each, verify
from benchmarks.findings import Figure, Finding, Table
from benchmarks.options import Options
from benchmarks.processes import SPAWN
from benchmarks.workloads import key_of, value_of
from spillcache import Cache, Timeout

BATCHES = {"in a set": 1, "in a transaction of 1,000 keys": 1000}


def write_for_ever(directory: Path, count: int, batch: int, ready: Event) -> None:
    cache = Cache(directory)
    # The kernel unmaps every page that a process has touched before it drops its locks.
    get_each(cache, map(key_of, range(0, count, 10)))
    values = {key_of(index): value_of(index) for index in range(batch)}
    ready.set()
    for key, value in itertools.cycle(values.items()):
        if batch == 1:
            cache.set(key, value)
        else:
            cache.set_many(values)


def stop_in_a_write(pid: int, impatient: Cache) -> None:
    while True:
        time.sleep(0.002)
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        try:
            impatient.set(key_of(0), value_of(0))
        except Timeout:
            return
        os.kill(pid, signal.SIGCONT)


def held_up_ms(directory: Path, count: int, batch: int) -> float:
    ready = SPAWN.Event()
    victim = SPAWN.Process(target=write_for_ever, args=(directory, count, batch, ready))
    victim.start()
    try:
        expect("the victim has started", ready.wait(60), True)
        with Cache(directory) as survivor, Cache(directory, timeout=0.02) as impatient:
            stop_in_a_write(victim.pid or 0, impatient)
            started = time.perf_counter()
            victim.kill()
            survivor.set(key_of(1), value_of(1))
            expect("the victim's key", survivor.get(key_of(0)), value_of(0))
            return 1e3 * (time.perf_counter() - started)
    finally:
        victim.kill()
        victim.join()


def run(options: Options) -> Iterator[Finding]:
    """going on after a writer is killed"""
    count = options.scale(1_000_000, quick=100_000)
    deaths = options.scale(20, quick=4)
    with options.scratch() as scratch, Cache(scratch) as cache:
        fill(cache, count)
        times = {
            name: [held_up_ms(scratch, count, batch) for _ in range(deaths)]
            for name, batch in BATCHES.items()
        }
        verify(cache, count)
    yield Table(
        f"Milliseconds until a survivor has written and read, with {count:,} keys",
        {
            "median": {name: statistics.median(each) for name, each in times.items()},
            "worst": {name: max(each) for name, each in times.items()},
        },
    )
    worst = max(map(max, times.values()))
    yield Figure(
        f"the longest hold-up in {len(BATCHES) * deaths} deaths", worst, "ms", "at most", 100
    )
