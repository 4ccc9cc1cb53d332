from spillcache.caller import Caller
from spillcache.encodings.entry import Entry
from spillcache.store import Store

def scan(
    store: Store,
    caller: Caller,
    cursor: int,
    buckets: int,
    prefix: bytes = b"",
    tag: bytes | None = None,
) -> tuple[int, list[tuple[bytes, Entry]]]: ...
def count_keys(store: Store, caller: Caller, prefix: bytes | None = None) -> int: ...
