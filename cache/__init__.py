"""An embedded, persistent, multi-process cache with a RAM tier and a flash tier."""

from typing import TYPE_CHECKING

from spillcache import platforms  # noqa: F401 (first, so that its refusal is the one seen)
from spillcache.cache import Cache
from spillcache.calls.keyspace import KeyInfo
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
from spillcache.recipes.locks import LockNotHeld
from spillcache.settings import Settings
from spillcache.stats import Stats

__version__ = "0.1.0"

if TYPE_CHECKING:
    from spillcache.asynchronous import AsyncCache
    from spillcache.remote.cache import RemoteCache
else:

    def __getattr__(name):
        """Two classes come on first use, since asyncio and the client are slow to import."""
        if name == "AsyncCache":
            from spillcache.asynchronous import AsyncCache

            return AsyncCache
        if name == "RemoteCache":
            from spillcache.remote.cache import RemoteCache

            return RemoteCache
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AsyncCache",
    "Cache",
    "CacheFull",
    "Conflict",
    "CrossSlot",
    "Damaged",
    "DiskFull",
    "KeyInfo",
    "LockNotHeld",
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
]
