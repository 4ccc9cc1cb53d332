"""diskcache's interface on spillcache: `import spillcache.compat.diskcache as diskcache`.

Like diskcache, and unlike the rest of spillcache, this module loads pickles: whoever can write to
a cache's directory can run code in its readers. docs/diskcache.md lists the differences.
"""

from typing import Any

from spillcache import Timeout
from spillcache.compat.diskcache.constants import (
    DEFAULT_SETTINGS,
    ENOVAL,
    EVICTION_POLICY,
    UNKNOWN,
    EmptyDirWarning,
    UnknownFileWarning,
)
from spillcache.compat.diskcache.core import Cache
from spillcache.compat.diskcache.deque import Deque
from spillcache.compat.diskcache.disk import Disk, JSONDisk
from spillcache.compat.diskcache.fanout import FanoutCache
from spillcache.compat.diskcache.index import Index
from spillcache.compat.diskcache.migration import Migration, migrate
from spillcache.compat.diskcache.recipes import (
    Averager,
    BoundedSemaphore,
    Lock,
    RLock,
    barrier,
    memoize_stampede,
    throttle,
)

__all__ = [
    "DEFAULT_SETTINGS",
    "ENOVAL",
    "EVICTION_POLICY",
    "UNKNOWN",
    "Averager",
    "BoundedSemaphore",
    "Cache",
    "Deque",
    "Disk",
    "EmptyDirWarning",
    "FanoutCache",
    "Index",
    "JSONDisk",
    "Lock",
    "Migration",
    "RLock",
    "Timeout",
    "UnknownFileWarning",
    "barrier",
    "memoize_stampede",
    "migrate",
    "throttle",
]


def __getattr__(name: str) -> Any:
    if name != "DjangoCache":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Only this class needs Django.
    from spillcache.compat.diskcache.djangocache import DjangoCache

    return DjangoCache
