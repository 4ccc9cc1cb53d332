"""An embedded, persistent, multi-process cache with a RAM tier and a flash tier."""

from spillcache.cache import Cache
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
from spillcache.keyspace import KeyInfo
from spillcache.settings import Settings
from spillcache.stats import Stats

__all__ = [
    "Cache",
    "CacheFull",
    "Damaged",
    "DiskFull",
    "KeyInfo",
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
