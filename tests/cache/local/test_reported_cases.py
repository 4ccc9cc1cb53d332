"""Faults that users have reported against other caches.

Those about keys, stored falsy values, `add` and `expire` are in test_calls.py.
"""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spillcache import Cache, ValueTooLarge
from spillcache.tiers.os.file import set_hook
from tests.systems import LARGE_PAGE_ALLOWANCE, needs_shared_memory

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
forking = multiprocessing.get_context("fork")


def in_processes(count, work):
    """Run `work(number)` in forked processes that start at the same instant."""
    barrier = forking.Barrier(count)

    def start(number):
        barrier.wait()
        work(number)

    processes = [forking.Process(target=start, args=(n,), daemon=True) for n in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count


def directory_bytes(cache):
    return sum(file.stat().st_size for file in Path(cache.directory).iterdir())


def test_forking_while_a_thread_writes_loses_nothing(open_cache):
    cache, stop = open_cache(timeout=60), threading.Event()

    def write():
        count = 0
        while not stop.wait(0.0001 * (count % 20 == 0)):
            cache["thread", count] = bytes(count % 300)
            count += 1
        return count

    def child(number):
        cache["child", number] = bytes(number * 10)
        assert cache["child", number] == bytes(number * 10)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            for number in range(50):
                in_processes(1, lambda _, number=number: child(number))
        finally:
            stop.set()
    expected = {("thread", count): bytes(count % 300) for count in range(writing.result())}
    assert expected
    assert dict(cache.items()) == expected | {("child", n): bytes(n * 10) for n in range(50)}


@pytest.mark.parametrize("backing", ["auto", "file"])
def test_eight_processes_open_a_missing_directory_at_once(open_cache, tmp_path, backing):
    def work(number):
        with Cache(tmp_path / "a/b", ram_backing=backing, timeout=60) as cache:
            cache[number] = number

    in_processes(8, work)
    assert sorted(open_cache("a/b")) == list(range(8))


def test_four_processes_count_to_a_thousand(open_cache):
    cache = open_cache(timeout=60)
    in_processes(4, lambda _: [cache.incr("key") for _ in range(250)])
    assert cache["key"] == 1000


def test_threads_that_share_a_handle_lose_no_update(open_cache):
    cache = open_cache(timeout=60)

    def work(thread):
        for number in range(200):
            cache.incr("counted")
            cache.hincrby("hash", "field")
            cache.update_value("updated", lambda value: value + b"x", b"")
            if number % 50 == thread:
                cache.close()
        return sum(cache.add(number, thread) for number in range(200))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.00001)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(work, range(4))) == 200
    finally:
        sys.setswitchinterval(interval)
    assert cache["counted"] == cache.hget("hash", "field") == len(cache["updated"]) == 800


def test_a_value_too_large_for_the_cache_evicts_nothing(open_cache):
    cache = open_cache(flash_limit="10MB")
    cache["key"] = value = os.urandom(2_000_000)
    with pytest.raises(ValueTooLarge, match=r"20,000,000 bytes.*flash_limit"):
        cache["key"] = bytes(20_000_000)
    assert cache["key"] == value
    assert cache.stats().evictions == 0


@needs_shared_memory
def test_clear_works_by_the_file_and_shrinks_the_directory(open_cache):
    """What makes it quick at any size: it reads no value and journals no key."""
    cache = open_cache(flash_limit="256MiB", durability="never")
    cache.set_many(dict.fromkeys(range(50_000), 1))
    for number in range(3000):
        cache[-number] = bytes(10_000)
    cache.sync()
    before, actions = cache.stats(), []
    assert directory_bytes(cache) > 30_000_000
    set_hook(lambda action, path: actions.append(action))
    try:
        cache.clear()
    finally:
        set_hook(None)
    assert len(actions) < 150
    assert cache.stats().bytes_written - before.bytes_written < 10_000
    assert cache.stats().ram_used < before.ram_used / 3
    assert directory_bytes(cache) < 500_000 + LARGE_PAGE_ALLOWANCE
    cache.close()
    assert len(cache) == 0


def test_reaching_the_default_limit_is_logged_without_any_logging_set_up():
    code = """
import spillcache
with spillcache.Cache.temporary(inline_limit="1MiB", spill_keys=False) as cache:
    value, number = bytes(1 << 20), 0
    while not cache.stats().evictions:
        cache[number := number + 1] = value
"""
    result = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert b"has reached ram_limit (256MiB)" in result.stderr


@pytest.mark.parametrize("backing", ["auto", "file"])
def test_other_files_in_the_directory_are_never_touched(open_cache, tmp_path, backing):
    directory = tmp_path / "cache"
    (directory / "folder").mkdir(parents=True)
    names = ["notes.txt", "data.mdb", "lock.mdb", "spillcache-1.flash", "x.journal", "folder/a"]
    for name in names:
        (directory / name).write_text(name)

    def state():
        files = [directory / name for name in names]
        return [(file.read_text(), file.stat().st_ctime_ns) for file in files]

    before = state()
    with open_cache(ram_backing=backing, flash_limit="256KiB", mode=0o750) as cache:
        for number in range(300):
            cache[number] = bytes(2000)
        cache.compact()
    with open_cache(mode=0o700) as cache:
        cache.clear()
    assert state() == before
