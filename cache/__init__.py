"""An embedded, persistent, multi-process cache with a RAM tier and a flash tier.

Start with `Cache`, or `AsyncCache` under asyncio. `open` takes a directory or a server's URL.
"""

from typing import TYPE_CHECKING

from spillcache.tiers.os import first_import  # noqa: F401

# isort: split
from spillcache.backend.keys import KeyInfo
from spillcache.cache import Cache
from spillcache.encodings.errors import (
    CacheFull,
    Conflict,
    CrossSlot,
    Damaged,
    DiskFull,
    ReadOnly,
    SettingError,
    SpillcacheError,
    StorageError,
    Timeout,
    Unavailable,
    Unconfirmed,
    UnsupportedType,
    ValueTooLarge,
    WrongType,
)
from spillcache.locations import open as open  # not in __all__, where it would hide the built-in
from spillcache.recipes.locks import AsyncLock, Lock, LockNotHeld
from spillcache.recipes.rate_limiter import AsyncRateLimiter, RateLimiter
from spillcache.settings import Settings
from spillcache.stats import Stats

__version__ = "0.2.0"

if TYPE_CHECKING:
    from spillcache.async_cache import AsyncCache
    from spillcache.recipes.memoize.decorator import Memoized
    from spillcache.recipes.memoize.modes import memoizing
    from spillcache.remote.cache import RemoteCache
else:
    # These come on first use, since asyncio, inspect and the client are slow to import.
    _LATE = {
        "AsyncCache": "spillcache.async_cache",
        "Memoized": "spillcache.recipes.memoize.decorator",
        "RemoteCache": "spillcache.remote.cache",
        "memoizing": "spillcache.recipes.memoize.modes",
    }

    def __getattr__(name):
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_LATE[name]), name)

    def __dir__():
        return [*__all__, "__version__", "open"]


__all__ = [
    "AsyncCache",
    "AsyncLock",
    "AsyncRateLimiter",
    "Cache",
    "CacheFull",
    "Conflict",
    "CrossSlot",
    "Damaged",
    "DiskFull",
    "KeyInfo",
    "Lock",
    "LockNotHeld",
    "Memoized",
    "RateLimiter",
    "ReadOnly",
    "RemoteCache",
    "SettingError",
    "Settings",
    "SpillcacheError",
    "Stats",
    "StorageError",
    "Timeout",
    "Unavailable",
    "Unconfirmed",
    "UnsupportedType",
    "ValueTooLarge",
    "WrongType",
    "memoizing",
]
