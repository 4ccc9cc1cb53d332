"""`get_many` against a loop of gets over the same keys."""

from collections.abc import Iterator

from benchmarks.checks import CheckFailed, expect
from benchmarks.filling import fill, get_each
from benchmarks.findings import Figure, Finding, Table
from benchmarks.options import Options
from benchmarks.timing import in_turns, seconds
from benchmarks.workloads import key_of, shuffled, value_of
from spillcache import Cache

BATCH_SIZE = 100


def get_batches(cache: Cache, batches: list[list[str]]) -> None:
    get_many = cache.get_many
    for batch in batches:
        if len(get_many(batch)) != len(batch):
            raise CheckFailed(f"get_many missed a key in the batch that starts with {batch[0]!r}")


def run(options: Options) -> Iterator[Finding]:
    """get_many of 100 keys against a loop"""
    count = options.scale(100_000, quick=10_000)
    indexes = shuffled(range(count), seed=0)
    keys = [key_of(index) for index in indexes]
    batches = [keys[start : start + BATCH_SIZE] for start in range(0, count, BATCH_SIZE)]
    with options.scratch() as scratch, Cache(scratch) as cache:
        fill(cache, count)
        first = {key_of(index): value_of(index) for index in indexes[:BATCH_SIZE]}
        expect("the first batch", cache.get_many(batches[0]), first)
        times = in_turns(
            {
                "loop": lambda _: 1e6 * seconds(get_each, cache, keys) / count,
                "get_many": lambda _: 1e6 * seconds(get_batches, cache, batches) / count,
            },
            rounds=15,
        )
    yield Table(f"Microseconds a key, {count:,} keys with 16-byte values", {"spillcache": times})
    speed = times["loop"] / times["get_many"]
    yield Figure("get_many: speed over a loop", speed, "x", "at least", 1.5)
