"""Reads that have to go to the device."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import kernel
from benchmarks.checks import CheckFailed
from benchmarks.workloads import KIB, key_of, value_of
from spillcache import Cache

VALUE_BYTES = 4 * KIB  # A page, so that reading one value does not bring in many others.


def cold_get_us(directory: Path, indexes: Sequence[int], thread_count: int = 1) -> float:
    """Microseconds a get, in a closed cache whose values have VALUE_BYTES.

    The cache is opened anew because the kernel keeps pages that an earlier turn has mapped.
    """
    with Cache(directory) as cache:
        cache.sync()
        kernel.drop_page_cache(directory)
        return cold_read_us(lambda index: cache.get(key_of(index)), indexes, thread_count)


def cold_read_us(read: Callable[[int], object], indexes: Sequence[int], thread_count: int) -> float:
    """Share the reads among threads, then check the values and that the device supplied them."""
    shares = [indexes[start::thread_count] for start in range(thread_count)]
    fetched_before = kernel.read_bytes()
    with ThreadPoolExecutor(thread_count) as pool:
        started = time.perf_counter()
        found = list(pool.map(lambda share: [read(index) for index in share], shares))
        elapsed = time.perf_counter() - started
    fetched_bytes = kernel.read_bytes() - fetched_before

    if found != [[value_of(index, VALUE_BYTES) for index in share] for share in shares]:
        raise CheckFailed("a cold read missed, or gave a wrong value")
    wanted_bytes = len(indexes) * VALUE_BYTES
    if fetched_bytes < 0.9 * wanted_bytes:
        raise CheckFailed(
            f"the reads were not cold: {fetched_bytes:,} of {wanted_bytes:,} bytes "
            "came from the device"
        )
    return 1e6 * elapsed / len(indexes)
