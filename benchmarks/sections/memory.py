"""RAM a key as the kernel counts it: the growth of a fresh process, over the keys that it holds.

For spillcache that process is the caller's, from before the cache is opened. Keys are made one at
a time, so no list of them is counted. For a peer it is the server, from when it is up and idle.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchmarks import clients, kernel, servers
from benchmarks.checks import CheckFailed, expect
from benchmarks.findings import Figure, Finding, Note, Table
from benchmarks.options import Options
from benchmarks.processes import in_fresh_process
from benchmarks.workloads import KIB, key_of, value_of
from spillcache import Cache

Writes = Iterator[tuple[str, bytes | dict[str, object]]]

BATCH_SIZE = 2_000
VERIFIED_COUNT = 1_000
FLUSH_TIMEOUT_S = 30


def random_small_values(count: int) -> Writes:
    """The keys are drawn with replacement, so about 63% of them come up."""
    draw = random.Random(0).randrange
    for _ in range(count):
        index = draw(count)
        yield key_of(index), value_of(index)


def large_values(count: int) -> Writes:
    for index in range(count):
        yield f"key:{index:010d}", value_of(index, KIB)


def user_hashes(count: int) -> Writes:
    for index in range(count):
        yield f"user:{index}", {"name": "Alice", "age": 30, "city": "Toronto", "score": 100}


@dataclass(frozen=True)
class Workload:
    name: str
    writes: Callable[[int], Writes]
    target_bytes: int
    rival: str
    expire_s: int | None = None


WORKLOADS = (
    Workload("16 B values", random_small_values, 48, "Valkey"),
    Workload("16 B with expiry", random_small_values, 56, "Valkey", expire_s=3600),
    Workload("1 KiB on flash", large_values, 48, "memcached"),
    Workload("4-field hashes", user_hashes, 72, "Valkey"),
)


def spillcache_ram(directory: Path, workload: Workload, count: int) -> tuple[int, int, int]:
    """The kernel's count of bytes, the cache's own, and the number of keys."""
    before = kernel.ram_bytes()
    with Cache(directory) as cache:
        for key, value in workload.writes(count):
            if isinstance(value, dict):
                cache.hset(key, mapping=value)
            else:
                cache.set(key, value, expire=workload.expire_s)
        cache.sync()
        grown_bytes = kernel.ram_bytes() - before
        for key, value in islice(workload.writes(count), VERIFIED_COUNT):
            expect(key, cache.hgetall(key) if isinstance(value, dict) else cache.get(key), value)
        return grown_bytes, cache.stats().ram_used, len(cache)


def valkey_ram(directory: Path, workload: Workload, count: int) -> tuple[int, int]:
    """The kernel's count of bytes, and the number of keys."""
    with servers.valkey(directory) as server, closing(clients.connect_valkey(server)) as client:
        before = kernel.ram_bytes(server.pid)
        connection = client.connection  # A pipeline object would take several times as long.
        for batch in batches(workload.writes(count)):
            commands = [valkey_command(key, value, workload.expire_s) for key, value in batch]
            connection.send_packed_command(connection.pack_commands(commands))
            for _ in commands:
                connection.read_response()
        time.sleep(1)  # Let it finish a rehash, and then return the pages that it freed.
        client.memory_purge()
        return kernel.ram_bytes(server.pid) - before, client.dbsize()


def valkey_command(key: str, value: object, expire_s: int | None) -> tuple[object, ...]:
    if isinstance(value, dict):
        return ("HSET", key, *(part for field in value.items() for part in field))
    return ("SET", key, value, "EX", expire_s) if expire_s else ("SET", key, value)


def memcached_ram(directory: Path, workload: Workload, count: int) -> tuple[int, int]:
    """The kernel's count of bytes, and the number of keys.

    memcached never returns memory, so the writes wait for extstore to keep up. Otherwise values
    that were only passing through RAM would be counted against it.
    """
    eager = ("ext_item_age=0", "ext_wbuf_size=2", "ext_max_sleep=1000", "no_lru_maintainer")
    with (
        servers.memcached(directory, *eager) as server,
        closing(clients.connect_memcached(server)) as client,
    ):
        before = kernel.ram_bytes(server.pid)
        sent_count = 0
        for batch in batches(workload.writes(count)):
            expect("the list of keys that memcached refused", client.set_many(dict(batch)), [])
            deadline = time.monotonic() + FLUSH_TIMEOUT_S
            while client.stats()[b"extstore_objects_written"] < sent_count:
                if time.monotonic() > deadline:
                    raise CheckFailed("memcached stopped moving values to extstore")
                time.sleep(0.001)
            sent_count += len(batch)
        grown_bytes = kernel.ram_bytes(server.pid) - before
        for key, value in islice(workload.writes(count), VERIFIED_COUNT):
            expect(f"{key} in memcached", client.get(key), value)
        return grown_bytes, client.stats()[b"curr_items"]


def batches(writes: Writes) -> Iterator[list[tuple[str, object]]]:
    while batch := list[tuple[str, object]](islice(writes, BATCH_SIZE)):
        yield batch


RIVALS = {"Valkey": (servers.VALKEY, valkey_ram), "memcached": (servers.MEMCACHED, memcached_ram)}


def run(options: Options) -> Iterator[Finding]:
    """RAM a key, as the kernel counts it, beside Valkey and memcached"""
    count = options.scale(1_000_000, quick=100_000)
    yield from servers.left_out()
    rows: dict[str, dict[str, float]] = {"spillcache": {}}
    reported: dict[str, float] = {}
    for workload in WORKLOADS:
        key_count = len({key for key, _ in workload.writes(count)})
        yield Note(f"{workload.name}: {count:,} writes to {key_count:,} keys")
        with options.scratch() as scratch:
            grown_bytes, own_bytes, held = in_fresh_process(
                spillcache_ram, scratch, workload, count
            )
        expect("the number of keys", held, key_count)
        rows["spillcache"][workload.name] = grown_bytes / key_count
        reported[workload.name] = own_bytes / key_count

        program, rival_ram = RIVALS[workload.rival]
        if servers.installed(program):
            with options.scratch() as scratch:
                grown_bytes, held = rival_ram(scratch, workload, count)
            expect(f"the number of keys in {workload.rival}", held, key_count)
            rows.setdefault(workload.rival, {})[workload.name] = grown_bytes / key_count

    yield Table("Bytes of RAM a key (less is better)", rows, chart="linear")
    yield Table("Bytes of RAM a key, by stats().ram_used", {"spillcache": reported})
    for workload in WORKLOADS:
        name, ours = workload.name, rows["spillcache"][workload.name]
        yield Figure(f"{name}: RAM a key", ours, "B", "at most", workload.target_bytes)
        error = 100 * abs(reported[name] - ours) / ours
        yield Figure(f"{name}: stats() off the kernel's count by", error, "%", "at most", 5)
        if workload.rival in rows:
            share = ours / rows[workload.rival][name]
            yield Figure(f"{name}: RAM over {workload.rival}", share, "x", "at most", 1)
