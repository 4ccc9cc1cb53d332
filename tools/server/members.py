"""Which stored member or field a client's bulk string stands for.

Python's `7`, `"7"` and `b"7"` are three members, and a client sees each as `7`. A client's own `7`
is stored as an `int` in a set, which keeps intsets small, and as a `str` in a sorted set, which
keeps Valkey's order. So whatever compares members for a client must take the three as one.
"""

from spillcache.encodings.keys import decode_key, encode_key
from spillcache.local.sorted_algebra import Source
from spillcache.local.types.buckets import Buckets
from spillcache.tools.server.resp.conversions import bulk_of, integer_of, name_of, value_of


def usual_name(type_name: str, bulk: bytes) -> object:
    """The member or field that a client adds to a collection of this type."""
    return value_of(bulk) if type_name == "set" else name_of(bulk)


def stored_name(stored: Buckets, usual: object, bulk: bytes) -> object:
    """The name in the collection that appears as `bulk`, or else the `usual` one."""
    if stored.has(encode_key(usual)):
        return usual
    return next((it for it in _spellings(bulk) if stored.has(encode_key(it))), usual)


def _spellings(bulk: bytes) -> list[object]:
    number = integer_of(bulk)
    return [name_of(bulk), bulk] if number is None else [number, bulk.decode(), bulk]


def _bulk_of_name(name: bytes) -> bytes | None:
    """The bulk string by which a client can refer to an encoded name, if there is one."""
    member = decode_key(name)
    return bulk if member in _spellings(bulk := bulk_of(member)) else None


class ClientSource(Source):
    """A set or sorted set whose members go by the names that a client would give them in a zset."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.stored)
        self.stored_names: dict[bytes, bytes] = {}
        """The name under which each member that was found is stored."""

    def all_scores(self) -> dict[bytes, float]:
        scores = {}
        for name, score in super().all_scores().items():
            bulk = _bulk_of_name(name)
            common = name if bulk is None else encode_key(name_of(bulk))
            scores[common], self.stored_names[common] = score, name
        return scores

    def score(self, name: bytes) -> float | None:
        bulk = _bulk_of_name(name)
        for spelling in [name] if bulk is None else map(encode_key, _spellings(bulk)):
            if (score := super().score(spelling)) is not None:
                self.stored_names[name] = spelling
                return score
        return None


def name_in_result(name: bytes, type_name: str, sources: list[ClientSource]) -> bytes:
    """The name to store for a result's member: as a source of the result's type has it."""
    for source in sources:
        if type_name == source.stored.TYPE and name in source.stored_names:
            return source.stored_names[name]
    return name
