"""The default eviction beside exact LRU and S3-FIFO. Each starts empty and admits every miss."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import traces
from benchmarks.checks import CheckFailed
from benchmarks.findings import Figure, Finding, Note, Table
from benchmarks.options import Options
from benchmarks.policies import Lru, Policy, S3Fifo
from benchmarks.traces import Trace
from spillcache import Cache

CAPACITY_PERCENTS = (10, 25)  # Of a trace's distinct keys.
SCAN_CAPACITY = 10_000
HOT_KEPT_TARGET_PERCENT = 90


class Spillcache:
    def __init__(self, cache: Cache) -> None:
        self._get, self._set = cache.get, cache.set

    def request(self, key: int) -> bool:
        value = self._get(key)
        if value is None:
            self._set(key, key)
            return False
        if value != key:
            raise CheckFailed(f"{key} came back with the value {value!r}")
        return True


@contextmanager
def policies(capacity: int, options: Options) -> Iterator[dict[str, Policy]]:
    with options.scratch() as scratch, Cache(scratch, max_entries=capacity) as cache:
        yield {"spillcache": Spillcache(cache), "LRU": Lru(capacity), "S3-FIFO": S3Fifo(capacity)}
        if len(cache) > capacity:
            raise CheckFailed(f"the cache holds {len(cache)} keys, with max_entries={capacity}")


def hit_percent(policy: Policy, trace: Trace) -> float:
    return 100 * sum(map(policy.request, trace)) / len(trace)


def hot_percent_after_scan(policy: Policy) -> float:
    """In a full cache, use hot keys for half its room; scan five times its room; ask again."""
    hot = range(SCAN_CAPACITY // 2)
    filler = range(SCAN_CAPACITY, 2 * SCAN_CAPACITY)
    scan = range(2 * SCAN_CAPACITY, 7 * SCAN_CAPACITY)
    for keys in (filler, hot, hot, hot, hot, scan):
        hit_percent(policy, keys)
    return hit_percent(policy, hot)


def run(options: Options) -> Iterator[Finding]:
    """hit ratio beside exact LRU and S3-FIFO"""
    if options.traces:
        named = traces.recorded(options.traces, options.scale(sys.maxsize, quick=100_000))
    else:
        yield Note("No --traces folder was given, so the traces are synthetic.")
        named = traces.synthetic(options.scale(1_000_000, quick=100_000))

    rows = {}
    for name, trace in named:
        key_count = len(set(trace))
        yield Note(f"{name}: {len(trace):,} requests for {key_count:,} keys")
        for percent in CAPACITY_PERCENTS:
            with policies(max(1, key_count * percent // 100), options) as contenders:
                row = {label: hit_percent(policy, trace) for label, policy in contenders.items()}
            rows[f"{name} at {percent}%"] = row
    yield Table("Percent of requests that hit, with room for a share of the keys", rows)
    for name, row in rows.items():
        for reference, target in (("S3-FIFO", -1), ("LRU", 0)):
            lead = row["spillcache"] - row[reference]
            yield Figure(f"{name}: lead over {reference}", lead, "points", "at least", target)

    with policies(SCAN_CAPACITY, options) as contenders:
        kept = {label: hot_percent_after_scan(policy) for label, policy in contenders.items()}
    yield Table("Percent of hot keys that outlast one scan of cold keys", {"kept": kept})
    ours = kept["spillcache"]
    yield Figure("hot keys kept after a scan", ours, "%", "at least", HOT_KEPT_TARGET_PERCENT)
