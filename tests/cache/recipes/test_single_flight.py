"""Callers that miss together compute once, and none waits for one that cannot finish."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from spillcache import AsyncCache, UnsupportedType
from spillcache.recipes import single_flight
from tests.kills.processes import Child, run_script, shared_words, wait_until


@pytest.mark.parametrize("form", ["get_or_set", "memoize", "async"])
def test_fifty_callers_in_four_processes_compute_once(cache, form):
    def compute():
        cache.incr("runs")
        wait_until(lambda: cache["callers"] == 50)
        time.sleep(0.05)
        return "result" * 100

    @cache.memoize()
    async def awaited():
        return await asyncio.to_thread(compute)

    call = {
        "get_or_set": lambda: cache.get_or_set("key", compute),
        "memoize": cache.memoize()(compute),
        "async": lambda: asyncio.run(awaited()),
    }[form]

    def caller(_):
        cache.incr("callers")
        return call()

    def process(count):
        with ThreadPoolExecutor(count) as pool:
            assert list(pool.map(caller, range(count))) == ["result" * 100] * count

    for child in [Child(process, count) for count in (12, 12, 13, 13)]:
        child.wait()
    assert cache["runs"] == 1


def test_greenlets_wait_for_each_other(cache):
    script = """
        from gevent import monkey
        monkey.patch_all()
        import gevent, sys, time, spillcache
        cache = spillcache.Cache(sys.argv[1])

        def work():
            cache.get_or_set("key", lambda: time.sleep(0.01) or cache.incr("runs"))
            with cache.lock("job"):
                count = cache.get("count", 0)
                time.sleep(0.001)
                cache["count"] = count + 1

        gevent.joinall([gevent.spawn(work) for _ in range(10)], raise_error=True)
    """
    run_script(script, cache.directory)
    assert (cache["runs"], cache["count"]) == (1, 10)


def test_get_or_set_stores_with_its_expiry_and_counts_one_miss(open_cache, clock):
    cache = open_cache(clock=clock)
    assert cache.get_or_set("key", lambda: None, expire=5) is None
    assert cache.get_or_set("key", pytest.fail) is None
    assert (cache.ttl("key"), cache.stats().misses, cache.stats().hits) == (5, 1, 1)
    assert cache.get_or_set("k" * 65536, lambda: 1) == cache["k" * 65536] == 1


def test_wrong_arguments_are_refused_before_computing(cache):
    with pytest.raises(UnsupportedType, match="must be a function"):
        cache.get_or_set("key", 5)
    with pytest.raises(UnsupportedType, match="expire"):
        cache.get_or_set("key", pytest.fail, expire="60")


def test_get_or_set_points_a_coroutine_to_async_cache(cache):
    async def compute():
        return 1

    with pytest.raises(UnsupportedType, match="AsyncCache"):
        cache.get_or_set("key", compute)


@pytest.fixture
def computing(cache):
    """Starts a process that never finishes computing "key"."""

    def start():
        started = shared_words(1)

        def compute():
            started[0] = 1
            time.sleep(60)

        child = Child(cache.get_or_set, "key", compute)
        wait_until(lambda: started[0])
        return child

    return start


def test_a_waiter_takes_over_from_a_killed_process(cache, computing, monkeypatch):
    monkeypatch.setattr(single_flight, "LEASE_SECONDS", 3600)
    with ThreadPoolExecutor() as pool, computing() as child:
        waiter = pool.submit(cache.get_or_set, "key", lambda: "mine")
        time.sleep(0.05)
        assert not waiter.done()
        child.kill()
        assert waiter.result() == "mine"


def test_a_long_computation_keeps_its_lease_until_its_process_stops(cache, computing, monkeypatch):
    monkeypatch.setattr(single_flight, "LEASE_SECONDS", 1)
    with ThreadPoolExecutor() as pool, computing() as child:
        waiter = pool.submit(cache.get_or_set, "key", lambda: "mine")
        time.sleep(1.5)
        assert not waiter.done()
        with cache.transact():  # so that it is not stopped in the middle of a write
            child.send(signal.SIGSTOP)
            child.wait_for_stop()
        assert waiter.result() == "mine"


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, StopIteration])
def test_a_waiter_takes_over_from_a_failure(cache, error, monkeypatch):
    monkeypatch.setattr(single_flight, "LEASE_SECONDS", 3600)
    waiters = []

    def fail():
        waiters.append(pool.submit(cache.get_or_set, "key", lambda: "second"))
        time.sleep(0.02)
        raise error

    with ThreadPoolExecutor() as pool, pytest.raises(error):
        cache.get_or_set("key", fail)
    assert waiters[0].result() == "second"


def test_a_waiter_takes_over_from_a_cancelled_task(cache, monkeypatch):
    monkeypatch.setattr(single_flight, "LEASE_SECONDS", 3600)

    async def main():
        shared, started = AsyncCache.wrap(cache), asyncio.Event()

        async def never():
            started.set()
            await asyncio.Event().wait()

        first = asyncio.create_task(shared.get_or_set("key", never))
        await started.wait()
        quitter, second = (
            asyncio.create_task(shared.get_or_set("key", lambda: asyncio.sleep(0, "second")))
            for _ in range(2)
        )
        quitter.cancel()
        await asyncio.sleep(0.02)
        assert not second.done()
        first.cancel()
        return await second

    assert asyncio.run(main()) == "second"


def test_other_keys_and_namespaces_do_not_wait(cache, computing):
    with computing():
        assert cache.get_or_set("other", lambda: 1) == 1
        assert cache.namespace("n").get_or_set("key", lambda: 2) == 2


def test_a_transaction_computes_rather_than_wait(cache, computing):
    with computing(), cache.transact():
        assert cache.get_or_set("key", lambda: "mine") == "mine"


def test_a_computation_does_not_wait_for_itself(cache):
    assert cache.get_or_set("a", lambda: cache.get_or_set("a", lambda: 1) + 1) == 2
    shared = AsyncCache.wrap(cache)

    async def nested():
        return await asyncio.create_task(shared.get_or_set("b", lambda: 1)) + 1

    async def blocking():
        return cache.get_or_set("c", lambda: 3)

    assert asyncio.run(shared.get_or_set("b", nested)) == 2
    assert asyncio.run(shared.get_or_set("c", blocking)) == 3
    assert asyncio.run(shared.get_or_set("d", lambda: cache.get_or_set("d", lambda: 4))) == 4
    assert cache.get_or_set("e", lambda: asyncio.run(shared.get_or_set("e", lambda: 5))) == 5


def test_a_blocking_call_does_not_wait_for_a_task_of_its_own_loop(cache):
    async def main():
        started = threading.Event()

        async def never():
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(AsyncCache.wrap(cache).get_or_set("key", never))
        await asyncio.to_thread(started.wait)
        assert cache.get_or_set("key", lambda: 1) == 1
        task.cancel()

    asyncio.run(main())


@pytest.mark.parametrize(
    ("settings", "result", "reason"),
    [
        ({}, object(), "allow_pickle"),
        ({"flash_limit": "10MB"}, bytes(5_000_000), "flash_limit"),
        ({"readonly": True}, 1, "readonly"),
        ({"eviction": "none", "max_entries": 1}, 1, "max_entries"),
    ],
    ids=["unsupported", "large", "readonly", "full"],
)
def test_a_result_that_cannot_be_stored_comes_with_a_warning(open_cache, settings, result, reason):
    open_cache().set("other", 0)
    open_cache().close()
    cache = open_cache(**settings)
    for call in (lambda: cache.get_or_set("key", lambda: result), cache.memoize()(lambda: result)):
        with pytest.warns(RuntimeWarning, match=reason) as caught:
            assert call() is result
        assert caught[0].filename == __file__
    assert list(cache) == ["other"]
