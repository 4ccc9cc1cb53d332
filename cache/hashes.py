"""The calls on hashes."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from spillcache.base import Base
from spillcache.encodings.errors import SettingError, UnsupportedType, WrongType
from spillcache.encodings.keys import decode_key, encode_key
from spillcache.fields import Fields, get_field, set_fields
from spillcache.messages import show_key
from spillcache.transaction import Transaction

_MISSING: Any = object()


class Hashes(Base):
    """A hash maps fields, which follow the rules for keys, to values."""

    def hset(
        self,
        key: Hashable,
        field: Hashable = _MISSING,
        value: object = _MISSING,
        mapping: Mapping[Any, object] | None = None,
    ) -> int:
        """Set one field, or those of `mapping`, or both. Returns how many are new."""
        if (field is _MISSING) != (value is _MISSING) or (field is _MISSING and not mapping):
            raise SettingError("hset needs a field and a value, or a mapping that is not empty")
        encoded = encode_key(key)
        pack = self._caller.codec.pack
        items = [] if field is _MISSING else [(encode_key(field), *pack(value, encoded))]
        if mapping:
            items += [(encode_key(name), *pack(item, encoded)) for name, item in mapping.items()]
        return self._write(set_fields, encoded, items, self._deadline(self._store(), None))

    def hget(self, key: Hashable, field: Hashable, default: Any = None) -> Any:
        """The value of a field, or `default`."""
        encoded = encode_key(key)
        stored = self._read(get_field, encoded, encode_key(field))
        value = _MISSING if stored is None else self._decode(encoded, *stored, _MISSING)
        self._count(value is not _MISSING)
        return default if value is _MISSING else value

    def hmget(
        self, key: Hashable, fields: Iterable[Hashable] | Hashable, *more: Hashable
    ) -> list[Any]:
        """The values of some fields, with None for each that is absent."""
        encoded = encode_key(key)
        is_one = isinstance(fields, str | bytes) or not isinstance(fields, Iterable)
        names = [encode_key(name) for name in (*([fields] if is_one else fields), *more)]  # type: ignore[misc]
        found = self._read(lambda reading: list(map(Fields(reading, encoded).get, names)))
        self._count(any(found))
        return [stored and self._decode(encoded, *stored, None) for stored in found]

    def hgetall(self, key: Hashable) -> dict[Any, Any]:
        """Every field with its value. Empty if the key is absent."""
        encoded = encode_key(key)
        items = self._read(lambda reading: Fields(reading, encoded).items())
        fields = self._decode_fields(encoded, items)
        self._count(bool(fields))
        return fields

    def _decode_fields(self, key: bytes, items: list[tuple[bytes, int, bytes]]) -> dict[Any, Any]:
        """The whole hash, or none of it if this handle cannot rebuild a value."""
        fields = {}
        for field, kind, payload in items:
            value = self._decode(key, kind, payload, _MISSING)
            if value is _MISSING:
                return {}
            fields[decode_key(field)] = value
        return fields

    def hdel(self, key: Hashable, *fields: Hashable) -> int:
        """Remove fields, and the key with its last one. Returns how many were there."""
        encoded, names = encode_key(key), [encode_key(field) for field in fields]
        return self._write(lambda transaction: sum(map(Fields(transaction, encoded).remove, names)))

    def hlen(self, key: Hashable) -> int:
        """The number of fields."""
        encoded = encode_key(key)
        return self._read(lambda reading: Fields(reading, encoded).count())

    def hexists(self, key: Hashable, field: Hashable) -> bool:
        """Whether the hash has `field`."""
        encoded, name = encode_key(key), encode_key(field)
        return self._read(lambda reading: Fields(reading, encoded).has(name))

    def hincrby(self, key: Hashable, field: Hashable, amount: int = 1) -> int:
        """Add to a field that holds an int, or is absent. Returns the new value."""
        if not isinstance(amount, int) or isinstance(amount, bool):
            raise UnsupportedType(f"amount cannot be a {type(amount).__name__}: give an int")
        encoded, name = encode_key(key), encode_key(field)

        def add(transaction: Transaction) -> int:
            stored = Fields(transaction, encoded).get(name)
            value = self._decode(encoded, *stored, 0) if stored else 0
            if type(value) is not int:
                raise WrongType(
                    f"the field {show_key(name)} of {show_key(encoded)} holds a "
                    f"{type(value).__name__}, and hincrby needs an int"
                )
            item = (name, *self._caller.codec.pack(value + amount, encoded))
            set_fields(transaction, encoded, [item], self._deadline(transaction.store, None))
            return value + amount

        return self._write(add)
