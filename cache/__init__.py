"""An embedded, persistent, multi-process cache with a RAM tier and a flash tier."""

from typing import TYPE_CHECKING

from spillcache import platforms  # noqa: F401 (first, so that its refusal is the one seen)
from spillcache.cache import Cache
from spillcache.calls.keyspace import KeyInfo
from spillcache.encodings.errors import (
    CacheFull,
    Damaged,
    DiskFull,
    ReadOnly,
    SettingError,
    SpillcacheError,
    StorageError,
    Timeout,
    UnsupportedType,
    ValueTooLarge,
    WrongType,
)
from spillcache.recipes.locks import LockNotHeld
from spillcache.settings import Settings
from spillcache.stats import Stats

__version__ = "0.1.0"

if TYPE_CHECKING:
    from spillcache.asynchronous import AsyncCache
else:

    def __getattr__(name):
        """`AsyncCache` comes on first use, since asyncio is slow to import."""
        if name != "AsyncCache":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from spillcache.asynchronous import AsyncCache

        return AsyncCache


__all__ = [
    "AsyncCache",
    "Cache",
    "CacheFull",
    "Damaged",
    "DiskFull",
    "KeyInfo",
    "LockNotHeld",
    "ReadOnly",
    "SettingError",
    "Settings",
    "SpillcacheError",
    "Stats",
    "StorageError",
    "Timeout",
    "UnsupportedType",
    "ValueTooLarge",
    "WrongType",
]
