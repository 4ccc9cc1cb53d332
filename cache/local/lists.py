"""Lists in a local cache."""

from typing import Any

from spillcache.backend.lists import ListBackend, Search, Wanted
from spillcache.backend.packed import Packed, rebind
from spillcache.backend.values import decode_all
from spillcache.encodings.values.codec import Codec
from spillcache.local.common_calls import CommonListCalls
from spillcache.local.engine.transaction import Transaction
from spillcache.local.types.list import StoredList
from spillcache.missing import MISSING


class LocalLists(CommonListCalls, ListBackend):
    def size(self, key: bytes) -> int:
        return self.peek(key, StoredList.size)

    def range(self, key: bytes, start: int, end: int) -> list[Packed]:
        return self.read(key, StoredList.range, start, end)

    def positions(self, key: bytes, wanted: Wanted, search: Search) -> list[int]:
        return self.read(key, lambda it: _search(it, wanted, search))

    def pop_first(self, keys: list[bytes], count: int, codec: Codec, *, left: bool) -> Any:
        def pop(transaction: Transaction) -> Any:
            for key in keys:
                taken = self.change_in(transaction, key, StoredList.take, count, codec, left)
                if taken is not None:
                    return taken if taken is MISSING else (key, taken)
            return None

        return self.connection.write(pop)

    def move(
        self, source: bytes, target: bytes, codec: Codec, *, from_left: bool, to_left: bool
    ) -> Any:
        def move(transaction: Transaction) -> Any:
            index = 0 if from_left else -1
            items = self.change_in(transaction, source, StoredList.range, index, index)
            if not items or decode_all(codec, source, items) is None:
                return MISSING if items else None
            item = rebind(transaction.context.secret, source, target, items[0])
            # Push before popping. If both keys are one list of one item, it then keeps its expiry.
            self.change_in(transaction, target, StoredList.push, [item], to_left)
            return self.change_in(transaction, source, StoredList.take, 1, codec, from_left)

        return self.connection.write(move)

    def replace(self, key: bytes, index: int, item: Packed) -> int:
        def replace(stored: StoredList) -> int:
            size = stored.size()
            if -size <= index < size:
                stored.splice(index % size, item, replaces=True)
            return size

        return self.change(key, replace)

    def insert(self, key: bytes, pivot: Wanted, item: Packed, *, is_after: bool) -> int:
        def insert(stored: StoredList) -> int:
            found = _search(stored, pivot, Search(rank=1, most=1))
            if not found:
                return -1 if stored.size() else 0
            if found[0] + is_after == stored.size():
                stored.push([item], left=False)
            else:
                stored.splice(found[0] + is_after, item, replaces=False)
            return stored.size()

        return self.change(key, insert)

    def delete(self, key: bytes, wanted: Wanted, count: int) -> int:
        def delete(stored: StoredList) -> int:
            found = _search(stored, wanted, Search(rank=-1 if count < 0 else 1, most=abs(count)))
            stored.cut_each(sorted(found))
            return len(found)

        return self.change(key, delete)

    def trim(self, key: bytes, start: int, end: int) -> None:
        self.change(key, StoredList.trim, start, end)


def _search(stored: StoredList, wanted: Wanted, search: Search) -> list[int]:
    return search.run(stored.walk(backwards=search.rank < 0), stored.size(), wanted)
