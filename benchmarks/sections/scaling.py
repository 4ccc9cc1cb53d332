"""Whether cost grows faster than the job: each cost a key, at one size and at ten times that."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import kernel
from benchmarks.cold import VALUE_BYTES, cold_get_us
from benchmarks.filling import fill, get_each, verify
from benchmarks.findings import Figure, Finding, Table
from benchmarks.options import Options
from benchmarks.processes import in_fresh_process
from benchmarks.timing import in_turns, seconds
from benchmarks.workloads import GIB, MIB, key_of, sample
from spillcache import Cache

FACTOR = 10
# Linear growth keeps a cost a key at 1. Time gets some slack, because a larger job fits the
# processor's caches worse. Memory gets a little, for how full the index happens to be.
TIME_GROWTH_TARGET = 1.5
RAM_GROWTH_TARGET = 1.1
RAM = "RAM, bytes"

Costs = dict[str, float]


def index_costs(directory: Path, count: int) -> Costs:
    before = kernel.ram_bytes()
    with Cache(directory, ram_limit=GIB) as cache:
        set_us = 1e6 * seconds(fill, cache, count) / count
        cache.sync()
        ram_bytes = kernel.ram_bytes() - before
        get_us = median(warm_get_us(cache, count, seed) for seed in range(5))
    started = time.perf_counter()
    with Cache(directory) as cache:
        get_each(cache, [key_of(count - 1)])
        reopen_us = 1e6 * (time.perf_counter() - started) / count
        verify(cache, count)
    return {"set, µs": set_us, "get, µs": get_us, "reopen, µs": reopen_us, RAM: ram_bytes / count}


def warm_get_us(cache: Cache, count: int, seed: int) -> float:
    keys = [key_of(index) for index in sample(count, 100_000, seed)]
    return 1e6 * seconds(get_each, cache, keys) / len(keys)


def flash_costs(directory: Path, count: int, ram_limit: int) -> Costs:
    before = kernel.ram_bytes()
    with Cache(directory, ram_limit=ram_limit) as cache:
        set_us = 1e6 * seconds(fill, cache, count, VALUE_BYTES) / count
        cache.sync()
        kernel.drop_page_cache(directory)
        verify(cache, count, VALUE_BYTES)  # Whatever cold reads leave in memory counts too.
        return {"set, µs": set_us, RAM: (kernel.ram_bytes() - before) / count}


def growth(subject: str, rows: dict[str, Costs]) -> Iterator[Finding]:
    yield Table(f"Cost a key as the {subject} grows", rows)
    small, large = rows.values()
    for cost in small:
        target = RAM_GROWTH_TARGET if cost == RAM else TIME_GROWTH_TARGET
        name = f"{FACTOR} times the {subject}: growth of {cost.partition(',')[0]} a key"
        yield Figure(name, large[cost] / small[cost], "x", "at most", target)


def index_scaling(options: Options) -> Iterator[Finding]:
    base_count = options.scale(1_000_000, quick=50_000)
    rows = {}
    for count in (base_count, FACTOR * base_count):
        with options.scratch() as scratch:
            rows[f"{count:,} keys"] = in_fresh_process(index_costs, scratch, count)
    yield from growth("index", rows)


def flash_scaling(options: Options) -> Iterator[Finding]:
    ram_limit = options.scale(64 * MIB, quick=8 * MIB)
    base_count = ram_limit // VALUE_BYTES
    counts = {f"{n * ram_limit // MIB} MiB": n * base_count for n in (1, FACTOR)}
    with options.scratch() as scratch:
        rows = {
            name: in_fresh_process(flash_costs, scratch / name, count, ram_limit)
            for name, count in counts.items()
        }

        def turn(name: str, round_index: int) -> float:
            return cold_get_us(scratch / name, sample(counts[name], base_count // 16, round_index))

        for name, cold_us in in_turns({name: partial(turn, name) for name in counts}, 5).items():
            rows[name]["cold get, µs"] = cold_us
    yield from growth("flash log", rows)
    ram_mib = max(rows[name][RAM] * count for name, count in counts.items()) / MIB
    name = f"RAM with a flash log of {FACTOR} times ram_limit"
    yield Figure(name, ram_mib, "MiB", "at most", ram_limit / MIB)


def run(options: Options) -> Iterator[Finding]:
    """time and memory at ten times the keys, and with a cold log of ten times ram_limit"""
    yield from index_scaling(options)
    yield from flash_scaling(options)
