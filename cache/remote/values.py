"""The calls on plain values."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

from spillcache.calls.collection_calls import MISSING
from spillcache.core.handle import listed_keys
from spillcache.encodings import wire
from spillcache.encodings.compression import compress
from spillcache.encodings.keys import encode_key
from spillcache.recipes.runners import Expire
from spillcache.remote.base import RemoteBase
from spillcache.settings import NEVER

Key = TypeVar("Key", bound=Hashable)


class RemoteValues(RemoteBase):
    """Each is one request."""

    def get(self, key: Hashable, default: Any = None) -> Any:
        encoded = self._key(key)
        return self._unpack(encoded, self._source.get(self, encoded), default)

    def __getitem__(self, key: Hashable, /) -> Any:
        value = self.get(key, MISSING)
        if value is MISSING:
            raise KeyError(key)
        return value

    def get_many(self, keys: Iterable[Key]) -> dict[Key, Any]:
        given = listed_keys(keys)
        encoded = list(map(self._key, given))
        stored = self._source.get_many(self, encoded)
        values = (self._unpack(*pair, MISSING) for pair in zip(encoded, stored, strict=True))
        return {key: it for key, it in zip(given, values, strict=True) if it is not MISSING}

    def set(
        self, key: Hashable, value: object, expire: Expire = None, tag: Hashable = None
    ) -> bool:
        return self._put(key, value, expire, tag)

    def __setitem__(self, key: Hashable, value: object, /) -> None:
        self._put(key, value, None, None)

    def add(
        self, key: Hashable, value: object, expire: Expire = None, tag: Hashable = None
    ) -> bool:
        return self._put(key, value, expire, tag, "NX")

    def replace(
        self, key: Hashable, value: object, expire: Expire = None, tag: Hashable = None
    ) -> bool:
        return self._put(key, value, expire, tag, "XX")

    def _put(
        self, key: Hashable, value: object, expire: Expire, tag: Hashable, *condition: str
    ) -> bool:
        encoded = self._key(key)
        stored = self._stored(encoded, value, None if tag is None else encode_key(tag))
        span_ms = self._span_ms(expire)
        # A Unix time of 1 ms has passed, so the key goes if the condition holds.
        expiry = () if span_ms == NEVER else ("PX", span_ms) if span_ms else ("PXAT", 1)
        return self._tell("value", "SET", [encoded], stored, *condition, *expiry) is not None

    def _stored(self, key: bytes, value: object, tag: bytes | None = None) -> bytes:
        kind, payload = self._caller.codec.pack(value, key)
        if self._settings.compression and len(payload) > self._settings.inline_limit:
            self._caller.may_block()
            kind, payload = compress(kind, payload)
        return wire.pack_value(kind, payload, tag)

    def delete(self, key: Hashable) -> bool:
        return bool(self._tell("", "UNLINK", [self._key(key)]))

    def __delitem__(self, key: Hashable, /) -> None:
        if not self.delete(key):
            raise KeyError(key)
