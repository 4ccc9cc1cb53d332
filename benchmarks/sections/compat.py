"""The same program on diskcache and on `spillcache.compat.diskcache`, with default settings.

A set's time is the mean of an insert's and an overwrite's. The first get of each key, which also
maps its page, is timed apart from the later ones.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import diskcache

import spillcache.compat.diskcache as compat
from benchmarks.checks import expect, missed
from benchmarks.findings import Figure, Finding, Table
from benchmarks.options import Options
from benchmarks.timing import in_turns, seconds
from benchmarks.workloads import KIB, key_of, sample, session_of, value_of

SHAPES: dict[str, Callable[[int], object]] = {
    "16 B": value_of,
    "1 KiB": partial(value_of, size_bytes=KIB),
    "session dict": session_of,
}
ROUNDS = 9
CALLS_A_TURN = 2_000


def set_each(cache: Any, pairs: list[tuple[str, object]]) -> None:
    for key, value in pairs:
        cache.set(key, value)


def get_each(cache: Any, keys: list[str]) -> None:
    for key in keys:
        if cache.get(key) is None:
            raise missed(key)


def measure(
    make_value: Callable[[int], object], count: int, options: Options
) -> dict[str, dict[str, float]]:
    """Microseconds by kind of call, then by library."""

    def write(cache: Any, indexes: list[int], version: int) -> float:
        pairs = [(key_of(index), make_value(index + version)) for index in indexes]
        elapsed = seconds(set_each, cache, pairs)
        expect("the last value", cache.get(pairs[-1][0]), pairs[-1][1])
        return 1e6 * elapsed / len(pairs)

    def insert(cache: Any, turn: int) -> float:
        start = count + turn * CALLS_A_TURN
        return write(cache, list(range(start, start + CALLS_A_TURN)), 0)

    def overwrite(cache: Any, turn: int) -> float:
        return write(cache, sample(count, CALLS_A_TURN, turn), turn + 1)

    def get(cache: Any, turn: int) -> float:
        keys = [key_of(index) for index in sample(count, 5 * CALLS_A_TURN, ROUNDS + turn)]
        return 1e6 * seconds(get_each, cache, keys) / len(keys)

    with (
        options.scratch() as scratch,
        diskcache.Cache(str(scratch / "theirs")) as theirs,
        compat.Cache(scratch / "ours") as ours,
    ):
        caches = {"spillcache": ours, "diskcache": theirs}
        pairs = [(key_of(index), make_value(index)) for index in range(count)]
        set_each(ours, pairs)
        with theirs.transact():
            set_each(theirs, pairs)

        def contest(turn: Callable[[Any, int], float]) -> dict[str, float]:
            return in_turns({name: partial(turn, cache) for name, cache in caches.items()}, ROUNDS)

        inserts, overwrites = contest(insert), contest(overwrite)
        keys = [key_of(index) for index in sample(count, count)]
        first = {name: 1e6 * seconds(get_each, each, keys) / count for name, each in caches.items()}
        gets = contest(get)
    sets = {name: (inserts[name] + overwrites[name]) / 2 for name in caches}
    return {"first get": first, "get": gets, "set": sets}


def run(options: Options) -> Iterator[Finding]:
    """diskcache's interface: the compatibility module against diskcache"""
    count = options.scale(100_000, quick=10_000)
    times = {shape: measure(make_value, count, options) for shape, make_value in SHAPES.items()}
    for call in ("first get", "get", "set"):
        rows = {
            name: {shape: times[shape][call][name] for shape in SHAPES}
            for name in ("spillcache", "diskcache")
        }
        yield Table(f"{call}: microseconds a call, {count:,} keys (less is better)", rows)
        for shape in SHAPES if call != "first get" else ():
            speed = rows["diskcache"][shape] / rows["spillcache"][shape]
            yield Figure(
                f"compat {call}, {shape}: speed over diskcache", speed, "x", "at least", 10
            )
