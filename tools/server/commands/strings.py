"""The commands on strings, which are the cache's plain values."""

import math
from collections.abc import Callable
from typing import Any

from spillcache.tools.server import words
from spillcache.tools.server.commands import counters, expiry
from spillcache.tools.server.commands.direct import Handler
from spillcache.tools.server.forms import name_of, value_of, word_of
from spillcache.tools.server.shapes import OK, Refusal
from spillcache.tools.server.view import At, Served

_LONGEST_PADDED = 1 << 24


def set_(cache: Served, key: bytes, word: bytes, *rest: bytes) -> object:
    """SET."""
    given = words.options(rest, "nx xx get keepttl", ifeq=bytes, **expiry.TIMES)
    condition = words.one_of(given, "nx", "xx", "ifeq")
    when = expiry.chosen(cache, given, "keepttl", "set")
    put = cache.add if condition == "nx" else cache.replace if condition else cache.set
    name, value = name_of(key), value_of(word)
    if given.keys().isdisjoint(("get", "keepttl", "ifeq")):
        return OK if put(name, value, when) else None
    with cache.transact():
        old = cache.get(name) if "get" in given or "ifeq" in given else None
        if "keepttl" in given and (unix_ms := cache.expiry_ms(name)):
            when = At(unix_ms)
        is_stored = given.get("ifeq", old) == old and put(name, value, when)
    return old if "get" in given else OK if is_stored else None


def getset(cache: Served, key: bytes, word: bytes) -> object:
    """GETSET."""
    return set_(cache, key, word, b"get")


def setex(command: str, form: str) -> Handler:
    """SETEX or PSETEX."""

    def run(cache: Served, key: bytes, amount: bytes, word: bytes) -> object:
        when: Any = expiry.instant(cache, form, words.integer(amount), command, least=1)
        cache.set(name_of(key), value_of(word), when)
        return OK

    return run


def getex(cache: Served, key: bytes, *rest: bytes) -> object:
    """GETEX."""
    given, name = words.options(rest, "persist", **expiry.TIMES), name_of(key)
    when = expiry.chosen(cache, given, "persist", "getex") or math.inf
    with cache.transact():
        if (word := cache.get(name)) is not None and given:
            cache.touch(name, when)
    return word


def delifeq(cache: Served, key: bytes, word: bytes) -> bool:
    """DELIFEQ."""
    with cache.transact():
        return bool(cache.get(name_of(key)) == word) and cache.delete(name_of(key))


def _mapping(command: str, given: words.Words) -> dict[Any, object]:
    pairs = words.pairs(given, words.wrong_count(command))
    return {name_of(key): value_of(word) for key, word in pairs}


def mset(cache: Served, *given: bytes) -> object:
    """MSET."""
    cache.set_many(_mapping("mset", given))
    return OK


def msetnx(cache: Served, *given: bytes) -> bool:
    """MSETNX."""
    mapping = _mapping("msetnx", given)
    with cache.transact():
        if is_free := not any(key in cache for key in mapping):
            cache.set_many(mapping)
    return is_free


def increment(sign: int) -> Handler:
    """INCR and INCRBY, or DECR and DECRBY."""

    def run(cache: Served, key: bytes, word: bytes = b"1") -> object:
        amount = sign * words.integer(word)
        if amount >= 2**63:
            raise Refusal("ERR decrement would overflow")
        return cache.update_value(name_of(key), lambda it: counters.integer_sum(it, amount), b"0")

    return run


def incrbyfloat(cache: Served, key: bytes, word: bytes) -> bytes:
    """INCRBYFLOAT."""
    return word_of(
        cache.update_value(
            name_of(key), lambda it: counters.float_sum(it, counters.decimal(word)), b"0"
        )
    )


def _revised(cache: Served, key: bytes, revise: Callable[[bytes], bytes]) -> int:
    return len(word_of(cache.update_value(name_of(key), lambda it: value_of(revise(it)), b"")))


def append(cache: Served, key: bytes, word: bytes) -> int:
    """APPEND."""
    return _revised(cache, key, lambda old: old + word)


def setrange(cache: Served, key: bytes, offset: bytes, word: bytes) -> int:
    """SETRANGE."""
    if (start := words.integer(offset)) < 0:
        raise Refusal("ERR offset is out of range")
    if not word:
        return cache.length(name_of(key))

    def overwrite(old: bytes) -> bytes:
        if start - len(old) > _LONGEST_PADDED:
            raise Refusal(f"ERR SETRANGE pads a string with {_LONGEST_PADDED} bytes at most")
        return old[:start].ljust(start, b"\0") + word + old[start + len(word) :]

    return _revised(cache, key, overwrite)


def getrange(cache: Served, key: str | bytes, start: int, end: int) -> bytes:
    """GETRANGE. An end before the string's start is taken for its first byte."""
    word: bytes = cache.get(key, b"")
    if end < start < 0:
        return b""
    return word[start : (max(end + len(word), 0) if end < 0 else end) + 1]
