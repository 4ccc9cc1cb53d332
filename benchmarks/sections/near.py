"""A hit in the near cache, beside a plain client's GET from the same server."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from benchmarks import clients, servers
from benchmarks.checks import CheckFailed, expect
from benchmarks.findings import Figure, Finding, Table
from benchmarks.options import Options
from benchmarks.timing import in_turns, seconds
from benchmarks.workloads import shuffled
from spillcache import RemoteCache

SIZES = {"16 B": 16, "1 KiB": 1024, "32 KiB": 32 * 1024}
NEAR, PLAIN = "near hit", "valkey-py GET"
WARMING_SECONDS = 30

Get = Callable[[bytes], object]


def get_each(get: Get, keys: list[bytes]) -> None:
    for key in keys:
        get(key)


def microseconds(get: Get, keys: list[bytes], _round: int) -> float:
    return 1e6 * seconds(get_each, get, keys) / len(keys)


def misses(cache: RemoteCache) -> int:
    status = cache.near_status()
    assert status is not None
    return status.misses


def warm(cache: RemoteCache, keys: list[bytes]) -> None:
    deadline, before = time.monotonic() + WARMING_SECONDS, -1
    while before != (before := misses(cache)):
        if time.monotonic() > deadline:
            raise CheckFailed("the near cache never came to hold every key")
        get_each(cache.get, keys)


def run(options: Options) -> Iterator[Finding]:
    """a hit in the near cache, beside a GET over loopback"""
    if not servers.installed(servers.VALKEY):
        yield from servers.left_out()
        return
    keys = [b"key:%d" % number for number in shuffled(range(options.scale(2_000, quick=300)), 0)]
    rows: dict[str, dict[str, float]] = {}
    with options.scratch() as scratch, servers.valkey(scratch / "server") as server:
        url = f"valkey://{servers.HOST}:{server.port}"
        with (
            RemoteCache(url, near=scratch / "near") as near,
            RemoteCache(url) as far,
            closing(clients.connect_valkey(server)) as plain,
        ):
            gets: dict[str, Get] = {NEAR: near.get, "no near cache": far.get, PLAIN: plain.get}
            for label, size in SIZES.items():
                values = {key: key.ljust(size) for key in keys}
                far.set_many(values)
                plain.mset(values)
                time.sleep(1)  # the bound on staleness
                warm(near, keys)
                before = misses(near)
                for name, get in gets.items():
                    expect(f"what {name} gave", list(map(get, keys)), list(values.values()))
                timers = {name: partial(microseconds, get, keys) for name, get in gets.items()}
                for name, median in in_turns(timers, rounds=9).items():
                    rows.setdefault(name, {})[label] = median
                expect("the count of misses while timing", misses(near) - before, 0)
    yield Table(f"Microseconds a get, over {len(keys):,} keys", rows)
    for label in SIZES:
        speed = rows[PLAIN][label] / rows[NEAR][label]
        yield Figure(f"near hit of {label}: speed over a GET", speed, "x", "at least", 10)
