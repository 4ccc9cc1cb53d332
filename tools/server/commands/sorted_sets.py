"""The commands on sorted sets that are more than one call."""

from collections import Counter
from typing import Any

from spillcache.tools.server import words
from spillcache.tools.server.commands.direct import (
    Handler,
    Pop,
    lex_bound,
    listed,
    paired,
    score_bound,
)
from spillcache.tools.server.forms import name_of, word_of
from spillcache.tools.server.limits import MAX_SOURCE_REPEATS
from spillcache.tools.server.shapes import NO_ARRAY, Refusal
from spillcache.tools.server.view import Served

_ZADD_FLAGS = (b"nx", b"xx", b"gt", b"lt", b"ch", b"incr")
_BOUNDS: dict[str | None, words.Reader] = {
    None: words.integer,
    "byscore": score_bound,
    "bylex": lex_bound,
}


def zadd(cache: Served, key: bytes, *rest: bytes) -> object:
    """ZADD."""
    start = next((at for at, word in enumerate(rest) if word.lower() not in _ZADD_FLAGS), len(rest))
    flags, name = {word.lower().decode(): True for word in rest[:start]}, name_of(key)
    rows = words.pairs(rest[start:], Refusal(words.SYNTAX))
    if "nx" in flags and "xx" in flags:
        raise Refusal("ERR XX and NX options at the same time are not compatible")
    if len(flags.keys() & {"nx", "gt", "lt"}) > 1:
        raise Refusal("ERR GT, LT, and/or NX options at the same time are not compatible")
    if "incr" in flags and len(rows) > 1:
        raise Refusal("ERR INCR option supports a single increment-element pair")
    scores = [words.number(score) for score, _ in rows]
    scored = list(zip(cache.names("zset", name, rest[start + 1 :: 2]), scores, strict=True))
    if len(mapping := dict(scored)) == len(scored):
        return cache.zadd(name, mapping, **flags)
    with cache.transact():  # a member comes twice, and each time counts
        return sum(cache.zadd(name, dict([row]), **flags) for row in scored)


def zincrby(cache: Served, key: bytes, amount: bytes, member: bytes) -> object:
    """ZINCRBY."""
    words.number(amount)
    return zadd(cache, key, b"incr", amount, member)


def rank(method: Handler) -> Handler:
    """ZRANK or ZREVRANK."""

    def run(cache: Served, key: bytes, word: bytes, *rest: bytes) -> object:
        given, name = words.options(rest, "withscore"), name_of(key)
        found = method(cache, name, *cache.names("zset", name, [word]), **given)
        return NO_ARRAY if found is None and given else found

    return run


def _query(start: bytes, end: bytes, rest: words.Words, flags: str, implied: str) -> dict[str, Any]:
    """The arguments of `zrange`, from a command that takes some `flags` and implies others."""
    given = words.options(rest, flags, limit=(words.integer, words.integer))
    given |= dict.fromkeys(implied.split(), True)
    by = words.one_of(given, "byscore", "bylex")
    offset, count = given.pop("limit", (0, -1))
    if by is None and count != -1:
        raise Refusal(
            f"{words.SYNTAX}, LIMIT is only supported in combination with either BYSCORE or BYLEX"
        )
    if by == "bylex" and "withscores" in given:
        raise Refusal(f"{words.SYNTAX}, WITHSCORES not supported in combination with BYLEX")
    read = _BOUNDS[by]
    given |= {"offset": offset, "num": count} if by else {}
    return {"start": read(start), "end": read(end), "desc": given.pop("rev", False), **given}


def _rows(found: list[Any], given: dict[str, Any]) -> object:
    return paired(found) if "withscores" in given else listed(found)


def zrange(implied: str | None) -> Handler:
    """ZRANGE, or one of the older commands that stand for it with some flags."""
    flags = "withscores byscore bylex rev" if implied is None else "withscores"

    def run(cache: Served, key: bytes, start: bytes, end: bytes, *rest: bytes) -> object:
        query = _query(start, end, rest, flags, implied or "")
        return _rows(cache.zrange(name_of(key), **query), query)

    return run


def zrangestore(
    cache: Served, target: bytes, key: bytes, start: bytes, end: bytes, *rest: bytes
) -> int:
    """ZRANGESTORE."""
    query = _query(start, end, rest, "byscore bylex rev", "")
    return cache.zrangestore(name_of(target), name_of(key), **query)


def _weight(word: bytes) -> float:
    return words.number(word, "ERR weight value is not a float")


def _aggregate(word: bytes) -> str:
    return words.choice(word, "SUM", "MIN", "MAX")


class _Weighted(dict[Any, float]):
    """Keys with their weights, where a key may come twice."""

    def __init__(self, keys: list[Any], weights: list[float]) -> None:
        self._keys, self._weights = keys, weights

    def __iter__(self) -> Any:
        return iter(self._keys)

    def values(self) -> Any:
        return self._weights


def algebra(method: Handler, *, stores: bool = False, has_weights: bool = True) -> Handler:
    """ZUNION, ZINTER or ZDIFF, or the form of one that stores its result."""

    def run(cache: Served, *given: bytes) -> object:
        keys, rest = words.counted_keys(given[stores:])
        if max(Counter(keys).values()) > MAX_SOURCE_REPEATS:
            raise Refusal(f"ERR a key may be among the sources {MAX_SOURCE_REPEATS} times")
        readers: dict[str, Any] = {"weights": (_weight,) * len(keys), "aggregate": _aggregate}
        named = words.options(
            rest, "" if stores else "withscores", **readers if has_weights else {}
        )
        sources = _Weighted(keys, named.pop("weights")) if "weights" in named else keys
        found: Any = method(cache, *map(name_of, given[:stores]), sources, **named)
        return found if stores else _rows(found, named)

    return run


def pop(method: Handler) -> Handler:
    """ZPOPMIN or ZPOPMAX."""

    def run(cache: Served, key: bytes, *rest: bytes) -> object:
        found: Any = method(cache, name_of(key), *words.optional(rest, words.natural))
        return paired(found) if rest else [each for row in paired(found) for each in row]

    return run


def blocking_pop(end: str) -> Handler:
    """BZPOPMIN or BZPOPMAX."""

    def run(cache: Served, *given: bytes) -> Pop:
        keys = list(map(name_of, given[:-1]))

        def attempt() -> object:
            found = cache.zmpop(len(keys), keys, min=end == "min", max=end == "max")
            return found and (word_of(found[0]), *paired(found[1])[0])

        return Pop("zset", keys, words.wait_seconds(given[-1]), attempt)

    return run


def bzmpop(cache: Served, timeout: bytes, *given: bytes) -> Pop:
    """BZMPOP."""
    keys, rest = words.counted_keys(given)
    end = words.choice(rest[0] if rest else b"", "MIN", "MAX").lower()
    named = {end: True, **words.options(rest[1:], count=words.positive_count)}

    def attempt() -> object:
        found = cache.zmpop(len(keys), keys, **named)
        return found and (word_of(found[0]), list(paired(found[1])))

    return Pop("zset", keys, words.wait_seconds(timeout), attempt)


def zmpop(cache: Served, *given: bytes) -> object:
    """ZMPOP."""
    return bzmpop(cache, b"0", *given).attempt() or NO_ARRAY
