from typing import final

from spillcache.core.caller import Caller
from spillcache.core.store import Store

def list_records(window: bytes, start: int) -> tuple[list[tuple[bytes, int]], int | None]: ...
def find_values(
    store: Store, caller: Caller, segment: int
) -> tuple[list[tuple[bytes, int]], set[int]]: ...

@final
class Cleaner:
    def __init__(
        self,
        store: Store,
        caller: Caller,
        segment: int,
        ceiling: int,
        evicts: bool,
        spares: bool,
        pinned: object,
    ) -> None: ...
    def clean(self, records: list[tuple[bytes, int]], moves: bool) -> None: ...
    @property
    def damaged(self) -> list[bytes]: ...
    @property
    def spared_bytes(self) -> int: ...
    @property
    def moved_bytes(self) -> int: ...
