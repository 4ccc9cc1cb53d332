"""Keys that come or go in the order of a scan all fall into a few buckets, and none is lost."""

import pytest

from spillcache import Cache
from spillcache.integrity import check
from tests.power.support import drop
from tests.systems import LARGE_PAGE_ALLOWANCE

KEYS = 60_000


@pytest.fixture(params=["s3-fifo", "none"])
def cache(request, tmp_path):
    with Cache(tmp_path, ram_limit="16MiB", eviction=request.param) as cache:
        cache.set_many(dict.fromkeys(range(KEYS), 0))
        yield cache


def assert_holds(cache, keys):
    assert set(cache) == set(keys)
    assert cache.stats().evictions == 0
    assert check(cache) == []


def test_a_cache_is_refilled_from_its_own_listing(cache):
    listed = list(cache)
    cache.clear()
    for key in listed:
        cache[key] = 1
    assert_holds(cache, listed)
    drop(cache)
    assert_holds(cache, listed)


def test_the_last_keys_of_a_removal_outlive_a_snapshot(cache):
    listed = list(cache)
    for key in listed[:-500]:
        del cache[key]
    cache.compact()
    cache.close()
    assert_holds(cache, listed[-500:])


def test_writes_evict_nothing_beside_the_last_keys_of_a_removal(cache):
    listed = list(cache)
    for key in listed[:-500]:
        del cache[key]
    cache.compact()
    for key in listed[-1000:-500]:
        cache[key] = 1
    assert_holds(cache, listed[-1000:])


def test_the_index_shrinks_once_the_removal_ends(cache):
    for key in list(cache):
        del cache[key]
    cache.compact()
    assert cache.stats().ram_used < (256 << 10) + LARGE_PAGE_ALLOWANCE


def test_clear_keeps_any_number_of_rate_limits(tmp_path):
    with Cache(tmp_path) as cache:
        limiters = [cache.rate_limiter(client, 1, per=1000) for client in range(25_000)]
        assert all(limiter.acquire(0) for limiter in limiters)
        cache.clear()
        drop(cache)
        assert not any(limiter.acquire(0) for limiter in limiters)
