"""Filling a cache with numbered keys, and reading them back."""

from collections.abc import Iterable

from benchmarks.checks import expect, missed
from benchmarks.workloads import key_of, sample, value_of
from spillcache import Cache

VERIFIED_COUNT = 10_000


def fill(cache: Cache, count: int, size_bytes: int = 16) -> None:
    for index in range(count):
        cache.set(key_of(index), value_of(index, size_bytes))


def verify(cache: Cache, count: int, size_bytes: int = 16) -> None:
    """Check that all the keys are there, and that a sample of them have their values."""
    expect("the number of keys", len(cache), count)
    for index in sample(count, VERIFIED_COUNT):
        expect(key_of(index), cache.get(key_of(index)), value_of(index, size_bytes))


def get_each(store: Cache | dict[str, bytes], keys: Iterable[str]) -> None:
    get = store.get
    for key in keys:
        if get(key) is None:
            raise missed(key)
