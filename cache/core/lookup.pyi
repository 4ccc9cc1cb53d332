from spillcache.core.caller import Caller
from spillcache.core.store import Store
from spillcache.encodings.entry import Entry

def scan(
    store: Store,
    caller: Caller,
    cursor: int,
    buckets: int,
    prefix: bytes = b"",
    tag: bytes | None = None,
) -> tuple[int, list[tuple[bytes, Entry]]]: ...
def count_keys(store: Store, caller: Caller, prefix: bytes | None = None) -> int: ...
