"""The commands on sets that are more than one call."""

from spillcache.tools.server import words
from spillcache.tools.server.commands.direct import Handler, listed, maybe, members
from spillcache.tools.server.forms import name_of
from spillcache.tools.server.shapes import Refusal
from spillcache.tools.server.view import Served


def spop(cache: Served, key: bytes, *rest: bytes) -> object:
    """SPOP."""
    if len(rest) > 1:
        raise Refusal(words.SYNTAX)
    taken = cache.spop(name_of(key), *map(words.natural, rest))
    return members(taken) if rest else maybe(taken)


def srandmember(cache: Served, key: bytes, *rest: bytes) -> object:
    """SRANDMEMBER."""
    if len(rest) > 1:
        raise Refusal(words.SYNTAX)
    found = cache.srandmember(name_of(key), *map(words.sample_size, rest))
    return listed(found) if rest else maybe(found)


def smove(cache: Served, source: bytes, target: bytes, word: bytes) -> bool:
    """SMOVE."""
    [member] = cache.names("set", name_of(source), [word])
    return cache.smove(name_of(source), name_of(target), member)


def intercard(method: Handler) -> Handler:
    """SINTERCARD or ZINTERCARD."""

    def run(cache: Served, *given: bytes) -> object:
        keys, rest = words.counted_keys(given)
        return method(cache, len(keys), keys, **words.options(rest, limit=words.limit_count))

    return run
