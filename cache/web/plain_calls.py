"""Calls that the cache backends of Django and Flask share."""

from collections.abc import Hashable
from typing import Any

from spillcache.cache import Cache

MISSING: Any = object()


def add(cache: Cache, key: Hashable, value: object, expire: float) -> bool:
    """`Cache.add`, for which a value that cannot be read, as after a new secret, is absent."""
    if cache.add(key, value, expire):
        return True
    if cache.get(key, MISSING) is not MISSING:
        return False
    with cache.transact():
        return cache.get(key, MISSING) is MISSING and cache.set(key, value, expire)
