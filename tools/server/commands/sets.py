"""The commands on sets that are more than one call."""

from functools import partial
from typing import Any

from spillcache.tools.server import words
from spillcache.tools.server.commands.direct import Handler, listed, maybe, members, sampled
from spillcache.tools.server.forms import name_of
from spillcache.tools.server.view import Served


def spop(cache: Served, key: bytes, *rest: bytes) -> object:
    """SPOP."""
    taken = cache.spop(name_of(key), *words.optional(rest, words.natural))
    return members(taken) if rest else maybe(taken)


def srandmember(cache: Served, key: bytes, *rest: bytes) -> object:
    """SRANDMEMBER."""
    draw = partial(cache.srandmember, name_of(key))
    if not rest:
        return maybe(draw())
    return sampled(lambda count: listed(draw(count)), *words.optional(rest, words.sample_size))


def smove(cache: Served, source: bytes, target: bytes, word: bytes) -> bool:
    """SMOVE."""
    [member] = cache.names("set", name_of(source), [word])
    return cache.smove(name_of(source), name_of(target), member)


def algebra(method: Handler, *, stores: bool = False) -> Handler:
    """SUNION, SINTER or SDIFF, or the form of one that stores its result."""

    def run(cache: Served, *given: bytes) -> object:
        first, others = given[: stores + 1], dict.fromkeys(given[stores + 1 :])  # each costs memory
        found: Any = method(cache, *map(name_of, (*first, *others)))
        return found if stores else members(found)

    return run


def intercard(method: Handler) -> Handler:
    """SINTERCARD or ZINTERCARD."""

    def run(cache: Served, *given: bytes) -> object:
        keys, rest = words.counted_keys(given)
        keys = list(dict.fromkeys(keys))
        return method(cache, len(keys), keys, **words.options(rest, limit=words.limit_count))

    return run
