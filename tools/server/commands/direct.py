"""Commands that are one call on the cache, and the forms of their replies."""

import random
from collections.abc import Callable, Iterable
from itertools import chain, repeat
from typing import Any, NamedTuple

from spillcache.tools.server import words
from spillcache.tools.server.forms import name_of, value_of, word_of
from spillcache.tools.server.shapes import NO_ARRAY, OK, Members, Pairs, Refusal
from spillcache.tools.server.view import Served

Handler = Callable[..., object]


class Pop(NamedTuple):
    """What a blocking command returns. `attempt` gives the reply, or None if there is nothing."""

    type: str
    keys: list[Any]
    seconds: float
    attempt: Callable[[], object]
    nothing: object = NO_ARRAY
    """The reply inside MULTI, where it cannot wait."""


def score_bound(word: bytes) -> bytes:
    """One end of a range of scores."""
    words.number(word.removeprefix(b"("), "ERR min or max is not a float")
    return word


def lex_bound(word: bytes) -> str | bytes:
    """One end of a range of members."""
    if word not in (b"-", b"+") and word[:1] not in (b"[", b"("):
        raise Refusal("ERR min or max not valid string range item")
    return name_of(word)


_READERS: dict[str, words.Reader] = {
    "key": name_of,
    "value": value_of,
    "integer": words.integer,
    "score": score_bound,
    "lex": lex_bound,
}


def call(method: Handler, signature: str, shape: Callable[[Any], object] | None = None) -> Handler:
    """The handler that reads its words as `signature` names them; the last may repeat."""
    readers = [_READERS[name] for name in signature.split()]

    def run(cache: Served, *given: bytes) -> object:
        each = zip(chain(readers, repeat(readers[-1])), given, strict=False)
        result = method(cache, *[read(word) for read, word in each])
        return result if shape is None else shape(result)

    return run


def on_name(method: Handler, type_name: str) -> Handler:
    """The handler for a key and then fields or members, which are the call's arguments."""

    def run(cache: Served, key: bytes, *given: bytes) -> object:
        name = name_of(key)
        return method(cache, name, *cache.names(type_name, name, given))

    return run


def on_names(method: Handler, type_name: str) -> Handler:
    """As `on_name`, for a call that takes them as one list."""
    return on_name(lambda cache, key, *names: method(cache, key, names), type_name)


def ok(_: object) -> object:
    """For a call whose result says nothing."""
    return OK


def maybe(name: object) -> bytes | None:
    """A field or member, or null."""
    return None if name is None else word_of(name)


def listed(names: Iterable[object]) -> list[bytes]:
    """Fields or members, in order."""
    return list(map(word_of, names))


def members(names: Iterable[object]) -> Members:
    """A set's members."""
    return Members(map(word_of, names))


def paired(rows: Iterable[tuple[object, object]]) -> Pairs:
    """Fields with their values, or members with their scores."""
    return Pairs((word_of(name), detail) for name, detail in rows)


def sampled(take: Callable[[int], list[Any]], count: int) -> list[Any]:
    """As `take(count)`, in no more memory than the collection takes, however many the repeats."""
    distinct = take(abs(count))
    if count >= 0 or not distinct:
        return distinct
    if len(distinct) == -count:
        return take(count)
    return type(distinct)(random.choices(distinct, k=-count))


def drawn(method: Handler, keyword: str) -> Handler:
    """The handler for HRANDFIELD or ZRANDMEMBER, whose `keyword` asks for pairs."""

    def run(cache: Served, key: bytes, *rest: bytes) -> object:
        if not rest:
            return maybe(method(cache, name_of(key)))
        count, in_pairs = words.sample_size(rest[0]), bool(words.options(rest[1:], keyword))

        def take(amount: int) -> list[Any]:
            found: Any = method(cache, name_of(key), amount, in_pairs)
            return paired(zip(found[::2], found[1::2], strict=True)) if in_pairs else listed(found)

        return sampled(take, count)

    return run
