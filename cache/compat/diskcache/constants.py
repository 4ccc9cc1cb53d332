"""The names and default values that diskcache's users refer to."""

from enum import Enum
from typing import Any


class _Marker(Enum):
    ENOVAL = "no value"
    UNKNOWN = "not known"

    def __repr__(self) -> str:
        return self.name


ENOVAL: Any = _Marker.ENOVAL
UNKNOWN: Any = _Marker.UNKNOWN

MODE_NONE, MODE_RAW, MODE_BINARY, MODE_TEXT, MODE_PICKLE = range(5)
"""The forms of a stored value, numbered as in diskcache's database."""

DEFAULT_SETTINGS: dict[str, Any] = {
    "size_limit": 1 << 30,
    "eviction_policy": "least-recently-stored",
    "cull_limit": 10,
    "statistics": 0,
    # The rest can be set and read back, and only a Disk subclass can give them an effect.
    "tag_index": 0,
    "disk_min_file_size": 32 << 10,
    "disk_pickle_protocol": 5,
    "sqlite_auto_vacuum": 1,
    "sqlite_cache_size": 8192,
    "sqlite_journal_mode": "wal",
    "sqlite_mmap_size": 64 << 20,
    "sqlite_synchronous": 1,
}

EVICTION_POLICY = {
    "least-recently-stored": "s3-fifo",
    "least-recently-used": "lru",
    "least-frequently-used": "lfu",
    "none": "none",
}
"""The `eviction` that stands in for each of diskcache's policies."""


class UnknownFileWarning(UserWarning):
    """Never issued, since other files in the directory are left alone. Filters may name it."""


class EmptyDirWarning(UserWarning):
    """Never issued, since values have no directories of their own. Filters may name it."""
