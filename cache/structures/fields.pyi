from collections.abc import Hashable
from typing import Any

from spillcache.calls.hashes import Hashes

def quick_hget(handle: Hashes, key: Hashable, field: Hashable, default: Any) -> Any: ...
def quick_hset(handle: Hashes, key: Hashable, field: Hashable, value: object) -> int: ...
