"""The commands on lists that are more than one call."""

from spillcache.tools.server import words
from spillcache.tools.server.commands.direct import Handler, Pop
from spillcache.tools.server.forms import name_of, value_of, word_of
from spillcache.tools.server.shapes import NO_ARRAY, Refusal
from spillcache.tools.server.view import Served


def _side(word: bytes) -> str:
    return words.choice(word, "LEFT", "RIGHT")


def pop(method: Handler, command: str) -> Handler:
    """LPOP or RPOP."""

    def run(cache: Served, key: bytes, *rest: bytes) -> object:
        if len(rest) > 1:
            raise words.wrong_count(command)
        taken = method(cache, name_of(key), *map(words.natural, rest))
        return NO_ARRAY if taken is None and rest else taken

    return run


def linsert(cache: Served, key: bytes, where: bytes, pivot: bytes, word: bytes) -> int:
    """LINSERT."""
    side = words.choice(where, "BEFORE", "AFTER")
    return cache.linsert(name_of(key), side, pivot, value_of(word))


def lpos(cache: Served, key: bytes, word: bytes, *rest: bytes) -> object:
    """LPOS."""
    given = words.options(
        rest,
        rank=words.integer,
        count=words.at_least(0, "ERR COUNT can't be negative"),
        maxlen=words.at_least(0, "ERR MAXLEN can't be negative"),
    )
    return cache.lpos(name_of(key), word, **given)


def blocking_pop(side: str) -> Handler:
    """BLPOP or BRPOP."""

    def run(cache: Served, *given: bytes) -> Pop:
        keys = list(map(name_of, given[:-1]))

        def attempt() -> object:
            found = cache.lmpop(len(keys), *keys, direction=side)
            return found and (word_of(found[0]), found[1][0])

        return Pop("list", keys, words.wait_seconds(given[-1]), attempt)

    return run


def blmpop(cache: Served, timeout: bytes, *given: bytes) -> Pop:
    """BLMPOP."""
    keys, rest = words.counted_keys(given)
    if not rest:
        raise Refusal(words.SYNTAX)
    side, named = _side(rest[0]), words.options(rest[1:], count=words.positive_count)

    def attempt() -> object:
        found = cache.lmpop(len(keys), *keys, direction=side, **named)
        return found and (word_of(found[0]), found[1])

    return Pop("list", keys, words.wait_seconds(timeout), attempt)


def lmpop(cache: Served, *given: bytes) -> object:
    """LMPOP."""
    return blmpop(cache, b"0", *given).attempt() or NO_ARRAY


def blmove(
    cache: Served, source: bytes, target: bytes, start: bytes, end: bytes, timeout: bytes
) -> Pop:
    """BLMOVE."""
    given = name_of(source), name_of(target), _side(start), _side(end)
    return Pop("list", [given[0]], words.wait_seconds(timeout), lambda: cache.lmove(*given), None)


def lmove(cache: Served, source: bytes, target: bytes, start: bytes, end: bytes) -> object:
    """LMOVE."""
    return blmove(cache, source, target, start, end, b"0").attempt()


def brpoplpush(cache: Served, source: bytes, target: bytes, timeout: bytes) -> Pop:
    """BRPOPLPUSH."""
    return blmove(cache, source, target, b"right", b"left", timeout)
