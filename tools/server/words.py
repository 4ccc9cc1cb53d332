"""Reading a command's words, with Valkey's errors."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from spillcache.tools.server.forms import integer_of, name_of
from spillcache.tools.server.limits import MAX_REPEATS
from spillcache.tools.server.shapes import Refusal

Words = Sequence[bytes]
Reader = Callable[[bytes], Any]

SYNTAX = "ERR syntax error"
NOT_AN_INTEGER = "ERR value is not an integer or out of range"
NOT_A_FLOAT = "ERR value is not a valid float"
NOT_POSITIVE = "ERR value is out of range, must be positive"

DECIMAL = re.compile(rb"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?+\d++)?+|(inf(?:inity)?))", re.I)


def quoted(word: bytes) -> str:
    """A client's word, to stand in an error."""
    return f"'{word[:128].decode(errors='replace')}'"


def wrong_count(command: str) -> Refusal:
    """The error for too many words or too few."""
    return Refusal(f"ERR wrong number of arguments for '{command}' command")


def integer(word: bytes, complaint: str = NOT_AN_INTEGER) -> int:
    """An integer of 64 bits."""
    if (found := integer_of(word)) is None:
        raise Refusal(complaint)
    return found


def at_least(least: int, complaint: str) -> Callable[[bytes], int]:
    """The reader of an integer with a lower bound."""

    def read(word: bytes) -> int:
        if (found := integer(word, complaint)) < least:
            raise Refusal(complaint)
        return found

    return read


natural = at_least(0, NOT_POSITIVE)
positive_count = at_least(1, "ERR count should be greater than 0")
limit_count = at_least(0, "ERR LIMIT can't be negative")


def sample_size(word: bytes) -> int:
    """How many to draw at random, with repeats if it is negative."""
    if (count := integer(word)) < -MAX_REPEATS:
        raise Refusal(f"ERR value is out of range: a count may ask for {MAX_REPEATS} repeats")
    return count


def number(word: bytes, complaint: str = NOT_A_FLOAT) -> float:
    """A float, which may be an infinity, but not by overflow."""
    found = DECIMAL.fullmatch(word)
    if found is None or (math.isinf(amount := float(word)) and not found[1]):
        raise Refusal(complaint)
    return amount


def wait_seconds(word: bytes) -> float:
    """How long a blocking pop waits."""
    seconds = number(word, "ERR timeout is not a float or out of range")
    if seconds < 0:
        raise Refusal("ERR timeout is negative")
    if seconds * 1000 >= 2**63:
        raise Refusal("ERR timeout is out of range")
    return seconds or math.inf


def optional(words: Words, read: Reader) -> list[Any]:
    """The last word of a command, which may be left out: a list of it alone, or an empty one."""
    if len(words) > 1:
        raise Refusal(SYNTAX)
    return list(map(read, words))


def choice(word: bytes, *keywords: str) -> str:
    """One of some upper-case keywords, given in either case."""
    if (keyword := word.upper().decode("latin-1")) not in keywords:
        raise Refusal(SYNTAX)
    return keyword


def options(
    words: Words, flags: str = "", **readers: Reader | tuple[Reader, ...]
) -> dict[str, Any]:
    """The options that are given, by their lower-case names.

    `flags` names those that stand alone. The others take a word for each of their readers.
    """
    found: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        name = word.lower().decode("latin-1")
        if name in flags.split():
            found[name] = True
        elif isinstance(reader := readers.get(name), tuple):
            found[name] = [each(_next(rest)) for each in reader]
        elif reader is not None:
            found[name] = reader(_next(rest))
        else:
            raise Refusal(SYNTAX)
    return found


def _next(rest: Iterator[bytes]) -> bytes:
    if (word := next(rest, None)) is None:
        raise Refusal(SYNTAX)
    return word


def one_of(given: Mapping[str, object], *names: str) -> str | None:
    """Which is given, of some options that exclude each other."""
    present = [name for name in names if name in given]
    if len(present) > 1:
        raise Refusal(SYNTAX)
    return present[0] if present else None


def pairs(words: Words, complaint: Refusal) -> list[tuple[bytes, bytes]]:
    """Words two by two."""
    if len(words) % 2 or not words:
        raise complaint
    return list(zip(words[::2], words[1::2], strict=True))


def counted_keys(words: Words) -> tuple[list[Any], Words]:
    """The keys that follow their count, and the words after them."""
    if (count := integer(words[0])) < 1:
        raise Refusal("ERR numkeys should be greater than 0")
    if count >= len(words):
        raise Refusal(SYNTAX)
    return list(map(name_of, words[1 : count + 1])), words[count + 1 :]
