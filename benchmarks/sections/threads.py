"""Whether threads overlap their cold flash reads.

Plain `pread` on a file of the same values takes turns with the cache, and shows how much overlap
the device allows.
"""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import kernel
from benchmarks.cold import VALUE_BYTES, cold_get_us, cold_read_us
from benchmarks.filling import fill
from benchmarks.findings import Figure, Finding, Table
from benchmarks.options import Options
from benchmarks.timing import in_turns
from benchmarks.workloads import sample, value_of
from spillcache import Cache

THREAD_COUNT = 4
# Reads that hold the GIL or a lock gain nothing from threads. This is well clear of that.
GAIN_TARGET = 1.5


def write_plain_file(directory: Path, count: int) -> None:
    directory.mkdir()
    with (directory / "values").open("wb") as file:
        file.writelines(value_of(index, VALUE_BYTES) for index in range(count))


def cold_pread_us(directory: Path, indexes: Sequence[int], thread_count: int) -> float:
    kernel.drop_page_cache(directory)
    with (directory / "values").open("rb") as file:
        descriptor = file.fileno()
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
        return cold_read_us(
            lambda index: os.pread(descriptor, VALUE_BYTES, index * VALUE_BYTES),
            indexes,
            thread_count,
        )


def run(options: Options) -> Iterator[Finding]:
    """four threads against one, on cold flash reads"""
    count = options.scale(50_000, quick=8_000)
    readers = {"spillcache": cold_get_us, "pread": cold_pread_us}
    with options.scratch() as scratch:
        with Cache(scratch / "spillcache") as cache:
            fill(cache, count, VALUE_BYTES)
        write_plain_file(scratch / "pread", count)

        def turn(name: str, thread_count: int, round_index: int) -> float:
            indexes = sample(count, count // 25, seed=round_index)
            return readers[name](scratch / name, indexes, thread_count)

        times = in_turns(
            {
                f"{name} {thread_count}": partial(turn, name, thread_count)
                for name in readers
                for thread_count in (1, THREAD_COUNT)
            },
            rounds=options.scale(5, quick=3),
        )
    rows = {}
    for name in readers:
        one, many = times[f"{name} 1"], times[f"{name} {THREAD_COUNT}"]
        rows[name] = {"1 thread": one, f"{THREAD_COUNT} threads": many, "gain": one / many}
    yield Table(f"Microseconds a cold read, among {count:,} values of 4 KiB", rows)
    name = f"cold reads: speed of {THREAD_COUNT} threads over one"
    yield Figure(name, rows["spillcache"]["gain"], "x", "at least", GAIN_TARGET)
