"""The calls that look at keys: membership, iteration, and what is known of one."""

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from spillcache import kinds, lookup
from spillcache.encodings.entry import Entry, anchor_key, part_key
from spillcache.encodings.errors import Unreadable, UnsupportedType
from spillcache.encodings.keys import decode_key, encode_key
from spillcache.fields import Fields
from spillcache.hashes import Hashes
from spillcache.tiers.interruptions import Detached
from spillcache.transaction import Reading

_BUCKETS_AT_ONCE = 64
_MISSING: Any = object()


class KeyInfo(NamedTuple):
    """How one key is stored."""

    type: str
    """"value" or "hash"."""
    encoding: str
    """For a hash, "listpack" or "hashtable"; for a value, the form of its bytes."""
    tier: str
    """"flash" if any of it is there, else "ram"."""
    ram_bytes: int
    """Its entries, without their slots in the index."""
    flash_bytes: int
    ttl: float
    tag: Hashable


class Keyspace(Hashes):
    """None of these count as a hit or a miss, or as a use for eviction."""

    def __contains__(self, key: Hashable) -> bool:
        return self._read(Reading.get, encode_key(key), False) is not None

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self._pending():
            return sum(1 for _ in self._live_entries())
        return self._retrying(lambda: lookup.count_keys(self._store(), self._caller))

    def __iter__(self) -> Iterator[Any]:
        return self.keys()

    def keys(self, match: str | bytes | None = None) -> Iterator[Any]:
        """The keys, in no order. One that is present throughout is given exactly once.

        `match` is a shell pattern, as for `fnmatch`, and selects only keys of its own type.
        """
        keys = (key for _, key in self._live_entries())
        if match is None:
            return keys
        if not isinstance(match, str | bytes):
            raise UnsupportedType(f"match cannot be a {type(match).__name__}: give str or bytes")
        from fnmatch import fnmatchcase

        kind = str if isinstance(match, str) else bytes
        return (key for key in keys if isinstance(key, kind) and fnmatchcase(key, match))  # type: ignore[type-var]

    def items(self) -> Iterator[tuple[Any, Any]]:
        """The keys with their values, as for `keys`. A hash comes as a dict."""
        for encoded, key in self._live_entries():
            kind, stored = self._read(_whole, encoded)
            if isinstance(stored, bytes):
                value = self._decode(encoded, kind, stored, _MISSING)
            else:
                value = self._decode_fields(encoded, stored) or _MISSING
            if value is not _MISSING:
                yield key, value

    def _live_entries(self) -> Iterator[tuple[bytes, Hashable]]:
        """Each live key, encoded and not."""
        for found in self._entries():
            now_ms = self._caller.now(self._store().region)
            for encoded, entry in found:
                if entry is not None and not 0 < entry.expires_ms <= now_ms:
                    try:
                        yield encoded, decode_key(encoded)
                    except Unreadable:  # one of the engine's own
                        continue

    def _entries(self) -> Iterator[list[tuple[bytes, Entry | None]]]:
        pending = self._pending()
        yield list(pending.items())
        cursor = 0
        while True:
            try:
                cursor, found = lookup.scan(self._store(), self._caller, cursor, _BUCKETS_AT_ONCE)
            except Detached:
                continue
            yield [pair for pair in found if pair[0] not in pending]
            if not cursor:
                return

    def ttl(self, key: Hashable) -> float | None:
        """The seconds that a key has left: `math.inf` if it never expires, None if it is absent."""
        entry = self._read(Reading.get, encode_key(key), False)
        return None if entry is None else self._seconds_left(entry)

    def _seconds_left(self, entry: Entry) -> float:
        if not entry.expires_ms:
            return math.inf
        return max(entry.expires_ms - self._caller.now(self._store().region), 1) / 1000

    def info(self, key: Hashable) -> KeyInfo | None:
        """How a key is stored, or None if it is absent."""
        measured = self._read(_measure, encode_key(key))
        if measured is None:
            return None
        entry, ram_bytes, flash_bytes = measured
        return KeyInfo(
            type=kinds.type_of(entry.kind),
            encoding=kinds.encoding_of(entry.kind),
            tier="flash" if flash_bytes else "ram",
            ram_bytes=ram_bytes,
            flash_bytes=flash_bytes,
            ttl=self._seconds_left(entry),
            tag=None if entry.tag is None else decode_key(entry.tag),
        )


def _whole(reading: Reading, key: bytes) -> tuple[int, bytes | list[tuple[bytes, int, bytes]]]:
    entry = reading.get(key, False)
    if entry is None:
        return 0, []
    if entry.kind < kinds.FIRST_COLLECTION:
        return entry.kind, reading.value(key, entry)
    return entry.kind, Fields(reading, key).items()


def _measure(reading: Reading, key: bytes) -> tuple[Entry, int, int] | None:
    root = reading.get(key, False)
    if root is None:
        return None
    ram_bytes, flash_bytes = reading.sizes(key, root)
    collection = root.collection_id
    if collection and (anchor := reading.get(anchor_key(collection), False)):
        keys = (part_key(collection, number) for number in range(anchor.as_anchor()[1]))
        for part in (anchor_key(collection), *keys):
            if entry := reading.get(part, False):
                in_ram, on_flash = reading.sizes(part, entry)
                ram_bytes += in_ram
                flash_bytes += on_flash
    return root, ram_bytes, flash_bytes
