from collections.abc import Hashable
from typing import Any

from spillcache.core.handle import Handle

def quick_hget(handle: Handle, key: Hashable, field: Hashable, default: Any) -> Any: ...
def quick_hset(handle: Handle, key: Hashable, field: Hashable, value: object) -> int: ...
