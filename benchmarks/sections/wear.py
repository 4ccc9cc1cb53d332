"""What reaches the device, by the kernel's count: journal, snapshots and compaction included."""

import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import kernel
from benchmarks.checks import CheckFailed, expect
from benchmarks.filling import fill, get_each
from benchmarks.findings import Figure, Finding
from benchmarks.options import Options
from benchmarks.processes import in_fresh_process
from benchmarks.workloads import KIB, MIB, key_of, value_of
from spillcache import Cache

# In multiples of flash_limit. The warm-up fills the log, so that compaction has to keep pace.
WARM_UP_LOGS = 2
MEASURED_LOGS = 2
SETTLE_S = 2  # Twice the interval of the default durability.
QUIET_TARGET_KIB_S = 4  # "Next to nothing": a page a second.


def bytes_written_per_byte_set(directory: Path, flash_limit: int, size_bytes: int) -> float:
    """Only the values count as bytes set, not their keys."""
    values_a_log = flash_limit // size_bytes
    key_count = values_a_log // 2
    draw = random.Random(0).randrange
    versions = dict.fromkeys(range(key_count), 0)

    def overwrite(set_count: int) -> None:
        for _ in range(set_count):
            index = draw(key_count)
            versions[index] += 1
            cache.set(key_of(index), value_of(index + versions[index], size_bytes))
        cache.sync()

    with Cache(directory, flash_limit=flash_limit) as cache:
        fill(cache, key_count, size_bytes)
        overwrite(WARM_UP_LOGS * values_a_log)
        before = kernel.written_bytes()
        overwrite(MEASURED_LOGS * values_a_log)
        written_bytes = kernel.written_bytes() - before
        # Evicting a value is cheaper than moving it, so every one must still be there.
        for index, version in versions.items():
            expect(key_of(index), cache.get(key_of(index)), value_of(index + version, size_bytes))
    if written_bytes == 0:
        raise CheckFailed("the kernel counts no writes on this filesystem; try another --directory")
    return written_bytes / (MEASURED_LOGS * values_a_log * size_bytes)


def quiet_writes_kib_s(directory: Path, key_count: int, duration_s: int) -> dict[str, float]:
    """With as many values in RAM as on flash."""
    keys = [key_of(index) for index in range(key_count)]
    with Cache(directory) as cache:
        for index, key in enumerate(keys):
            cache.set(key, value_of(index, KIB if index % 2 else 16))
        cache.sync()
        time.sleep(SETTLE_S)
        return {
            "idle": written_kib_s(lambda: time.sleep(0.1), duration_s),
            "read-only": written_kib_s(lambda: get_each(cache, keys), duration_s),
        }


def written_kib_s(load: Callable[[], None], duration_s: int) -> float:
    before, started = kernel.written_bytes(), time.monotonic()
    while (elapsed := time.monotonic() - started) < duration_s:
        load()
    return (kernel.written_bytes() - before) / KIB / elapsed


def run(options: Options) -> Iterator[Finding]:
    """flash wear under steady overwrite of a half-full log, and at rest"""
    flash_limit = options.scale(256 * MIB, quick=32 * MIB)
    for size_kib in (1, 32):
        with options.scratch() as scratch:
            wear = in_fresh_process(
                bytes_written_per_byte_set, scratch, flash_limit, size_kib * KIB
            )
        name = f"{size_kib} KiB values, {flash_limit // MIB} MiB log: bytes written per byte set"
        yield Figure(name, wear, "x", "at most", 3)

    key_count, duration_s = options.scale(40_000, quick=4_000), options.scale(4, quick=2)
    with options.scratch() as scratch:
        rates = in_fresh_process(quiet_writes_kib_s, scratch, key_count, duration_s)
    for load, rate in rates.items():
        yield Figure(f"written while {load}", rate, "KiB/s", "at most", QUIET_TARGET_KIB_S)
