"""Locks, semaphores and rate limiters."""

import gc
import math
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from spillcache import Cache, LockNotHeld, ReadOnly, SettingError, Timeout, UnsupportedType
from tests.kills.processes import Child, shared_words, wait_until


def in_threads(function, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: function(), range(count)))


@pytest.mark.parametrize("limit", [1, 3])
def test_no_more_than_the_limit_hold_at_once_across_processes(cache, limit):
    guard = cache.lock("job") if limit == 1 else cache.semaphore("job", limit)

    def work():
        for _ in range(10):
            with guard:
                assert cache.incr("inside") <= limit
                time.sleep(0.001)
                cache.decr("inside")
                cache.incr("done")

    for child in [Child(in_threads, work, 2) for _ in range(3)]:
        child.wait()
    assert cache["done"] == 60
    assert not guard.locked()


def test_a_semaphore_admits_exactly_its_limit(cache):
    semaphore = cache.semaphore("pool", 3)
    assert [semaphore.acquire(0) for _ in range(4)] == [True, True, True, False]
    assert semaphore.locked()
    assert cache.lock("pool").acquire(0)
    semaphore.release()
    assert [semaphore.acquire(0), semaphore.acquire(0)] == [True, False]


def test_a_lock_is_not_reentrant_and_every_wait_can_end(cache):
    with cache.lock("job") as lock:
        started = time.monotonic()
        assert not lock.acquire(timeout=timedelta(milliseconds=30))
        assert time.monotonic() - started >= 0.03
        with pytest.raises(Timeout, match="'job'"), cache.lock("job", timeout=0.01):
            pass
    assert lock.acquire(0)


def test_a_killed_holder_frees_its_lock_at_once(cache):
    def hold():
        cache.lock("job", expire=math.inf).acquire()
        time.sleep(60)

    with Child(hold):
        wait_until(cache.lock("job").locked)
        assert not cache.lock("job").acquire(0)
    assert cache.lock("job").acquire(0)


def test_a_late_release_leaves_the_next_holder_alone(open_cache, clock):
    cache = open_cache(clock=clock)
    late, following = cache.lock("job", expire=5), cache.lock("job")
    late.acquire()
    clock.advance(4.999)
    assert not following.acquire(0)
    clock.advance(0.001)
    assert following.acquire(0)
    for call in (late.extend, late.release):
        with pytest.raises(LockNotHeld, match="raise expire"):
            call()
    assert following.locked()


def test_a_late_release_through_a_shared_object_leaves_the_next_thread_alone(open_cache, clock):
    lock = open_cache(clock=clock).lock("job")
    lock.acquire()
    clock.advance(31)
    assert in_threads(lock.acquire, 1) == [True]
    with pytest.raises(LockNotHeld):
        lock.release()
    assert lock.locked()


def test_extend_keeps_a_hold(open_cache, clock):
    with open_cache(clock=clock).lock("job", expire=10) as lock:
        for expire in (None, 100):
            clock.advance(9)
            lock.extend(expire)
        clock.advance(99)
        assert lock.locked()


def test_a_lost_lease_is_reported_but_hides_no_other_error(open_cache, clock):
    lock = open_cache(clock=clock).lock("job")
    with pytest.raises(LockNotHeld), lock:
        clock.advance(31)
    with pytest.raises(ZeroDivisionError), lock:
        clock.advance(31)
        raise ZeroDivisionError


def test_only_the_holder_releases(cache):
    def try_release(lock):
        with pytest.raises(LockNotHeld):
            lock.release()

    with cache.lock("job") as lock:
        try_release(cache.lock("job"))
        try_release(pickle.loads(pickle.dumps(lock)))
        Child(try_release, lock).wait()
        assert lock.locked()
    try_release(lock)


def test_a_release_that_timed_out_can_be_repeated(open_cache):
    cache = open_cache(timeout=0.01)
    lock = cache.lock("job")
    lock.acquire()
    with cache.transact(), pytest.raises(Timeout):
        in_threads(lock.release, 1)
    lock.release()
    assert not lock.locked()


def test_a_lock_is_no_key_and_outlasts_eviction_and_clear(open_cache):
    cache = open_cache(max_entries=10)
    with cache.lock("job") as lock:
        assert (len(cache), list(cache), cache.get("job")) == (0, [], None)
        for number in range(200):
            cache[number] = number
        cache.clear()
        assert lock.locked()
        assert cache.namespace("other").lock("job").acquire(0)


def test_a_hold_outlasts_the_collection_of_its_handle(tmp_path):
    def hold():
        Cache(tmp_path).lock("job").acquire()
        gc.collect()
        time.sleep(0.5)  # long enough for upkeep to detach, were there no handle
        steps[0] = 1
        time.sleep(60)

    steps = shared_words(1)
    with Child(hold):
        wait_until(lambda: steps[0])
        with Cache(tmp_path) as cache:
            assert cache.lock("job").locked()


def test_closing_the_last_handle_ends_a_hold(cache):
    cache.lock("job").acquire()
    cache.close()
    assert not cache.lock("job").locked()


def test_a_transaction_may_take_a_lock_but_not_wait_for_one(cache):
    with cache.transact(), cache.lock("free"):
        cache["key"] = 1
    with cache.lock("taken"), cache.transact(), pytest.raises(Timeout, match="before the trans"):
        cache.lock("taken").acquire()


def test_a_readonly_handle_cannot_lock(cache, open_cache):
    with cache.lock("job"), pytest.raises(ReadOnly):
        open_cache(readonly=True).lock("job").acquire()


def test_a_rate_limiter_allows_a_burst_and_then_its_rate(open_cache, clock):
    limiter = open_cache(clock=clock).rate_limiter("api", 10, per=60, burst=3)
    assert [limiter.acquire(0) for _ in range(4)] == [True, True, True, False]
    clock.advance(5.999)
    assert not limiter.acquire(0)
    clock.advance(0.001)
    assert [limiter.acquire(0), limiter.acquire(0)] == [True, False]
    clock.advance(3600)
    assert [limiter.acquire(0, cost=cost) for cost in (2, 2, 1)] == [True, False, True]


def test_a_rate_limit_is_shared_by_processes_and_survives_them(cache):
    limiter = cache.rate_limiter("api", 25, per=timedelta(days=1))

    def spend():
        cache.incr("allowed", sum(limiter.acquire(0) for _ in range(20)))

    for child in [Child(spend) for _ in range(3)]:
        child.wait()
    cache.close()
    assert cache["allowed"] == 25
    with pytest.raises(Timeout), cache.rate_limiter("api", 25, per=86400, timeout=600):
        pass


def test_a_rate_limiter_waits_for_its_permits(cache):
    started = time.monotonic()
    for _ in range(6):
        with cache.rate_limiter("api", 100, burst=1):
            pass
    assert time.monotonic() - started >= 0.048


@pytest.mark.parametrize(
    ("call", "error", "named"),
    [
        (lambda cache: cache.lock([]), UnsupportedType, "list"),
        (lambda cache: cache.lock("a", expire=0), SettingError, "expire"),
        (lambda cache: cache.lock("a", expire=math.nan), SettingError, "expire"),
        (lambda cache: cache.lock("a", expire="5"), UnsupportedType, "expire"),
        (lambda cache: cache.lock("a").acquire(-1), SettingError, "timeout"),
        (lambda cache: cache.lock("a").acquire(False), UnsupportedType, "timeout"),
        (lambda cache: cache.semaphore("a", 0), SettingError, "limit"),
        (lambda cache: cache.rate_limiter("a", 0.5), UnsupportedType, "limit"),
        (lambda cache: cache.rate_limiter("a", 1, per=math.inf), SettingError, "per"),
        (lambda cache: cache.rate_limiter("a", 2).acquire(cost=3), SettingError, "burst"),
    ],
)
def test_wrong_arguments_are_refused_by_name(cache, call, error, named):
    with pytest.raises(error, match=named):
        call(cache)
