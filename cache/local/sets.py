"""Sets in a local cache."""

from typing import Any

from spillcache.backend.keys import Pattern
from spillcache.backend.sets import Operation, SetBackend
from spillcache.encodings.keys import decode_key
from spillcache.local.common_calls import CommonSetCalls
from spillcache.local.engine.transaction import ReadTransaction, Transaction
from spillcache.local.types.access import opened, using
from spillcache.local.types.set import StoredSet

Members = dict[bytes, Any]
"""Each decoded member, under its name."""


class LocalSets(CommonSetCalls, SetBackend):
    def size(self, key: bytes) -> int:
        return self.peek(key, StoredSet.size)

    def contains(self, key: bytes, names: list[bytes]) -> list[bool]:
        return self.read(key, StoredSet.has_each, names)

    def members(self, key: bytes) -> set[Any]:
        return self.read(key, all_members)

    def sample(self, key: bytes, count: int) -> list[Any]:
        return self.read(key, lambda it: list(map(decode_key, _draw(it, count))))

    def scan(self, key: bytes, cursor: int, count: int, pattern: Pattern) -> tuple[int, list[Any]]:
        following, found = self.read(
            key, lambda it: it.scan_matching(cursor, count, pattern, lambda *_: None)
        )
        return following, [member for member, _ in found]

    def delete(self, key: bytes, names: list[bytes]) -> int:
        return self.change(key, StoredSet.delete_all, names)

    def pop(self, key: bytes, count: int) -> list[Any]:
        def take(stored: StoredSet) -> list[Any]:
            if count >= stored.size():
                return list(map(decode_key, stored.take_all()))
            return [decode_key(name) for name in _draw(stored, count) if stored.delete(name)]

        return self.change(key, take)

    def move(self, source: bytes, target: bytes, name: bytes) -> bool:
        def move(transaction: Transaction) -> bool:
            if transaction.get(source) is None:
                return False
            opened(StoredSet, transaction, target, transaction.get(target))  # checks its type
            take = StoredSet.has if source == target else StoredSet.delete
            if not self.change_in(transaction, source, lambda it: take(it, name)):
                return False
            self.change_in(transaction, target, lambda it: it.insert(name))
            return True

        return self.connection.write(move)

    def combine(self, operation: Operation, keys: list[bytes]) -> set[Any]:
        return set(self.connection.read(_combine, operation, keys).values())

    def count_common(self, keys: list[bytes]) -> int:
        return len(self.connection.read(_combine, "inter", keys))

    def store_combined(self, target: bytes, operation: Operation, keys: list[bytes]) -> int:
        def store(transaction: Transaction) -> int:
            names = _combine(transaction, operation, keys)
            transaction.put(target, None)
            return self.change_in(transaction, target, StoredSet.insert_all, list(names))

        return self.connection.write(store)


def _members(stored: StoredSet) -> Members:
    return using(stored, lambda it: {name: decode_key(name) for name in it.names()})


def _kept(members: Members, other: StoredSet, is_member: bool) -> Members:
    """Those of `members` that `other` has, or lacks."""
    return using(other, lambda it: {n: m for n, m in members.items() if it.has(n) == is_member})


def _union(sets: list[StoredSet]) -> Members:
    return {name: member for each in sets for name, member in _members(each).items()}


def _intersection(sets: list[StoredSet]) -> Members:
    smallest, *others = sorted(sets, key=lambda each: using(each, StoredSet.size))
    members = _members(smallest)
    for other in others:
        members = _kept(members, other, True)
    return members


def _difference(sets: list[StoredSet]) -> Members:
    members = _members(sets[0])
    for other in sets[1:]:
        members = _kept(members, other, False)
    return members


_OPERATIONS = {"union": _union, "inter": _intersection, "diff": _difference}


def _combine(transaction: ReadTransaction, operation: Operation, keys: list[bytes]) -> Members:
    entries = zip(keys, transaction.get_together(keys), strict=True)
    return _OPERATIONS[operation](
        [opened(StoredSet, transaction, key, entry) for key, entry in entries]
    )


def all_members(stored: StoredSet) -> set[Any]:
    """Every member."""
    return set(map(decode_key, stored.names()))


def _draw(stored: StoredSet, count: int) -> list[bytes]:
    return [stored.resolve_name(record[0]) for record in stored.sample(count)]
