"""Collections: speed and memory beside Valkey's, and a million members against a thousand."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from benchmarks import clients, servers
from benchmarks.checks import expect, missed
from benchmarks.findings import Figure, Finding, Note, Table
from benchmarks.options import Options
from benchmarks.timing import in_turns, seconds
from spillcache import Cache

HASH_SIZES = (10, 500, 100_000)
FIELD_COUNTS = (128, 512, 513, 1024, 2048)
BATCH_SIZE = 5000
SMALL_COUNT = 1000

# Each leaves its collection as large as it found it.
CALLS: dict[str, Callable[[Cache, str, int], object]] = {
    "hget": lambda cache, member, _: cache.hget("hash", member),
    "hset": lambda cache, member, number: cache.hset("hash", member, -number),
    "sismember": lambda cache, member, _: cache.sismember("set", member),
    "srem, sadd": lambda cache, member, _: cache.srem("set", member) + cache.sadd("set", member),
    "zrank": lambda cache, member, _: cache.zrank("zset", member),
    "zincrby": lambda cache, member, number: cache.zincrby("zset", number % 99 + 1, member),
    "rpush, lpop": lambda cache, member, _: cache.rpush("list", member) and cache.lpop("list"),
    "lindex": lambda cache, _, number: cache.lindex("list", number),
}


def fill_hash(store: Any, key: str, count: int) -> None:
    for start in range(0, count, BATCH_SIZE):
        numbers = range(start, min(start + BATCH_SIZE, count))
        store.hset(key, mapping={f"f{number}": f"v{number}" for number in numbers})
    expect("the number of fields", store.hlen(key), count)


def hget_each(store: Any, key: str, fields: list[str]) -> None:
    hget = store.hget
    for field in fields:
        if hget(key, field) is None:
            raise missed(field)


def hset_each(store: Any, key: str, fields: list[str]) -> None:
    hset = store.hset
    for field, value in zip(fields, reversed(fields), strict=True):
        hset(key, field, value)


def microseconds(work: Callable[..., None], store: Any, count: int, calls: int, turn: int) -> float:
    rng = random.Random(turn)
    fields = [f"f{rng.randrange(count)}" for _ in range(calls)]
    return 1e6 * seconds(work, store, f"hash{count}", fields) / calls


def speeds(stores: dict[str, Any], options: Options) -> Iterator[Finding]:
    rows: dict[str, dict[str, float]] = {name: {} for name in stores}
    calls = options.scale(5000, quick=1000)
    for count in HASH_SIZES:
        for store in stores.values():
            fill_hash(store, f"hash{count}", count)
        for call, work in (("hget", hget_each), ("hset", hset_each)):
            contenders = {
                n: partial(microseconds, work, it, count, calls) for n, it in stores.items()
            }
            for name, time in in_turns(contenders, rounds=7).items():
                rows[name][f"{call} of {count:,}"] = time
    yield Table("Microseconds a call, by the fields of the hash", rows)
    for column, time in rows.get("Valkey", {}).items():
        speed = time / rows["spillcache"][column]
        yield Figure(f"{column} fields: speed over Valkey", speed, "x", "at least", 20)


def sizes(cache: Cache, valkey: Any) -> Iterator[Finding]:
    rows: dict[str, dict[str, float]] = {"spillcache": {}} | ({"Valkey": {}} if valkey else {})
    for count in FIELD_COUNTS:
        fill_hash(cache, "h", count)
        info = cache.info("h")
        if info is None:
            raise missed("h")
        rows["spillcache"][f"{count:,} fields"] = info.ram_bytes
        if valkey:
            fill_hash(valkey, "h", count)
            rows["Valkey"][f"{count:,} fields"] = valkey.memory_usage("h", samples=0)
    yield Table("Bytes of a hash of f<i> to v<i>", rows, chart="linear")
    before, after = rows["spillcache"]["512 fields"], rows["spillcache"]["513 fields"]
    yield Figure("a hash of 512 fields", before, "B", "at most", 5955)
    yield Figure("a hash of 513 fields over one of 512", after / before, "x", "at most", 1.5)


def fill_all(cache: Cache, count: int) -> None:
    for start in range(0, count, BATCH_SIZE):
        members = {f"m{n}": n for n in range(start, min(start + BATCH_SIZE, count))}
        cache.hset("hash", mapping=members)
        cache.sadd("set", *members)
        cache.zadd("zset", members)
        cache.rpush("list", *members)
    cache.compact()


def time_call(cache: Cache, name: str, count: int, turn: int) -> float:
    call = CALLS[name]
    picks = [(f"m{n}", n) for n in random.Random(turn).choices(range(count), k=2000)]
    results: list[object] = []
    elapsed = seconds(results.extend, (call(cache, *pick) for pick in picks))
    expect(f"the misses of {name}", results.count(None), 0)
    return 1e6 * elapsed / len(picks)


def scaling(options: Options) -> Iterator[Finding]:
    large = options.scale(1_000_000, quick=50_000)
    with (
        options.scratch() as scratch,
        Cache(scratch / "small") as few,
        Cache(scratch / "large") as many,
    ):
        caches = {SMALL_COUNT: few, large: many}
        for count, cache in caches.items():
            fill_all(cache, count)
        rows = {
            name: in_turns(
                {f"{count:,}": partial(time_call, it, name, count) for count, it in caches.items()},
                rounds=7,
            )
            for name in CALLS
        }
        delete_s = seconds(many.delete_many, ["hash", "set", "zset", "list"])
    yield Table("Microseconds, by the members of the collection", rows)
    for name, row in rows.items():
        ratio = row[f"{large:,}"] / row[f"{SMALL_COUNT:,}"]
        yield Figure(f"{name}: {large:,} members over {SMALL_COUNT:,}", ratio, "x", "at most", 2)
    yield Figure("deleting all four large collections", 1000 * delete_s, "ms", "at most", 1)


def run(options: Options) -> Iterator[Finding]:
    """Hashes, sets, sorted sets and lists"""
    with options.scratch() as scratch, ExitStack() as cleanup:
        cache = cleanup.enter_context(Cache(scratch / "cache"))
        stores: dict[str, Any] = {"spillcache": cache}
        if servers.installed(servers.VALKEY):
            server = cleanup.enter_context(servers.valkey(scratch / "valkey"))
            stores["Valkey"] = cleanup.enter_context(closing(clients.connect_valkey(server)))
        else:
            yield Note(f"Left out: {servers.VALKEY} is not on PATH.")
        yield from speeds(stores, options)
        yield from sizes(cache, stores.get("Valkey"))
    yield from scaling(options)
