"""Checks and conversions for the arguments of the public calls. They touch no storage."""

import math
from collections.abc import Hashable, Iterable, Mapping, Set
from datetime import MAXYEAR, MINYEAR, datetime, timedelta
from numbers import Real
from operator import index
from typing import Any

from spillcache.backend.keys import Pattern
from spillcache.backend.lists import Search
from spillcache.backend.sorted_sets import Bound
from spillcache.encodings.errors import SettingError, UnsupportedType, ValueTooLarge
from spillcache.encodings.keys import encode_key
from spillcache.encodings.showing import shown

INT64 = range(-(2**63), 2**63)
MOST_REPEATS = 2**24
LATEST_DEADLINE_MS = 2**47  # so that now and a span together fit in 48 bits


def wrong_type(name: str, value: object, wanted: str) -> UnsupportedType:
    given = type(value).__name__
    article = "an" if given[:1].lower() in "aeio" else "a"
    return UnsupportedType(f"{name} cannot be {article} {given}: give {wanted}")


def integer(name: str, value: Any, least: int | None = None) -> int:
    """An argument that must be an int."""
    if type(value) is int and (least is None or value >= least):
        return value
    if isinstance(value, bool):
        raise wrong_type(name, value, "an int")
    try:
        number = index(value)
    except TypeError:
        raise wrong_type(name, value, "an int") from None
    if least is not None and number < least:
        raise SettingError(f"{name} cannot be {shown(number)}: give {least} or more")
    return number


def number(name: str, value: object) -> float:
    """A score or an amount. Text is taken as Valkey takes it, as in "1.5" or "-inf"."""
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, int | str | bytes | Real):
            raise wrong_type(name, value, "an int or a float")
        try:
            value = float(value)
        except TypeError:
            raise wrong_type(name, value, "a number") from None
        except OverflowError:
            raise ValueTooLarge(f"{name} overflows a float: give one under 1.8e308") from None
        except ValueError:
            raise SettingError(f"{name} cannot be {shown(value)}: give a number") from None
    if math.isnan(value):
        raise SettingError(f"{name} cannot be NaN: give a number, or an infinity")
    return value


def sample_size(name: str, value: object) -> int:
    """How many to draw: different ones if it is positive, and with repeats if it is negative."""
    count = integer(name, value)
    if count < -MOST_REPEATS:
        raise ValueTooLarge(f"{name} may ask for {MOST_REPEATS:,} repeats at most: draw in turns")
    return count


def some(call: str, what: str, values: tuple[Any, ...] | list[Any]) -> None:
    """Refuse a call that was given none of what it works on."""
    if not values:
        raise SettingError(f"{call} needs at least one {what}")


def pairs(mapping: Any) -> Iterable[tuple[Any, Any]]:
    """The items of an argument that must be a mapping."""
    if isinstance(mapping, type) or not callable(getattr(mapping, "items", None)):
        raise wrong_type("mapping", mapping, "a dict")
    items: Iterable[tuple[Any, Any]] = mapping.items()
    return items


def alternating(items: Any) -> list[tuple[Any, Any]]:
    """The pairs of an argument that is a field, its value, and so on."""
    if not is_iterable(items) or (isinstance(items, Mapping | Set) and items):
        raise wrong_type("items", items, "a list of a field, its value, and so on")
    flat = list(items)
    if len(flat) % 2:
        raise SettingError("items must be a field, its value, and so on; one value is missing")
    return list(zip(flat[::2], flat[1::2], strict=True))


def function(name: str, value: object) -> None:
    """Refuse an argument that cannot be called."""
    if not callable(value):
        raise wrong_type(name, value, "a function")


def is_iterable(value: object) -> bool:
    """Whether a loop over `value` can start. NumPy's arrays of no dimension only claim so."""
    return isinstance(value, Iterable) and getattr(value, "ndim", None) != 0


def listed(first: Any, more: Iterable[Hashable] = ()) -> list[Hashable]:
    """Keys or members, given as one or as an iterable, and then any more."""
    is_one = isinstance(first, str | bytes) or not is_iterable(first)
    return [*([first] if is_one else first), *more]


def encoded(first: Any, more: Iterable[Hashable] = ()) -> list[bytes]:
    """Members or fields, as for `listed`."""
    return list(map(encode_key, listed(first, more)))


def keys_of(call: str, first: Any, more: Iterable[Hashable], count: object) -> list[Hashable]:
    """As `listed`, for a call that needs some keys, and may have been told how many."""
    keys = listed(first, more)
    some(call, "key", keys)
    if count is not None and integer("numkeys", count) != len(keys):
        raise SettingError(f"{call} was told of {shown(count)} keys and given {len(keys)}")
    return keys


def choice(name: str, value: object, *words: str) -> str:
    """One of some upper-case words, given in either case."""
    word = value.decode("latin-1") if isinstance(value, bytes) else value
    if not isinstance(word, str) or word.upper() not in words:
        raise SettingError(f"{name} cannot be {shown(value)}: give {' or '.join(map(repr, words))}")
    return word.upper()


def is_left(name: str, side: object) -> bool:
    """Which end of a list an argument names."""
    return choice(name, side, "LEFT", "RIGHT") == "LEFT"


def one_flag(call: str, **flags: object) -> str | None:
    """The name of the flag that is true, among some that exclude each other."""
    return one_of(call, **{name: bool(flag) for name, flag in flags.items()})


def one_of(call: str, **options: object) -> str | None:
    """The same for options that take a value, which may be 0."""
    given = [name for name, value in options.items() if value is not None and value is not False]
    if len(given) > 1:
        raise SettingError(f"{call} cannot take {' with '.join(given)}: give one of them")
    return given[0] if given else None


def score_bound(name: str, value: object) -> Bound:
    """A number, or text in which a leading "(" leaves the score itself out."""
    if isinstance(value, str | bytes) and value[:1] in ("(", b"("):
        return Bound(number(name, value[1:]), None, False)
    return Bound(number(name, value), None, True)


def lex_bound(name: str, value: object) -> Bound:
    """A bound on members: "[" or "(" and then a member, or "-" or "+" for the ends."""
    if isinstance(value, str | bytes):
        mark = value[:1].decode("latin-1") if isinstance(value, bytes) else value[:1]
        if mark in ("[", "("):
            return Bound(None, encode_key(value[1:]), mark == "[")
        if len(value) == 1 and mark in "-+":  # every encoded key lies between these two
            return Bound(None, b"" if mark == "-" else b"\xff", (name == "min") == (mark == "-"))
    raise SettingError(
        f"{name} cannot be {shown(value)}: give '[member', '(member' to leave it out, '-' or '+'"
    )


def window(offset: object, count: object) -> tuple[int, int] | None:
    """How many results to skip, and how many to give: all if that is negative."""
    if offset is None and count is None:
        return None
    if offset is None or count is None:
        raise SettingError("give both num and the offset (or start), or neither")
    return integer("the offset", offset), integer("num", count)


def list_search(rank: object = None, count: object = None, maxlen: object = None) -> Search:
    """The options of `lpos`."""
    first = 1 if rank is None else integer("rank", rank)
    if not first:
        raise SettingError("rank cannot be 0: give 1 for the first match, or -1 for the last")
    most = 1 if count is None else integer("count", count, 0)
    return Search(first, most, 0 if maxlen is None else integer("maxlen", maxlen, 0))


def milliseconds(name: str, value: object, unit_ms: int) -> int:
    """A span or a Unix time, given in units or as a timedelta or a datetime."""
    if isinstance(value, timedelta):
        amount = 1000 * value.total_seconds()
    elif isinstance(value, datetime):
        # Python cannot convert a local time at either end of its calendar.
        amount = 1000 * value.timestamp() if MINYEAR < value.year < MAXYEAR else math.inf
    else:
        amount = number(name, value) * unit_ms
    if not 0 <= amount < LATEST_DEADLINE_MS:
        raise SettingError(
            f"{name} cannot be {shown(value)}: give zero or more, and under 4,000 years"
        )
    return max(round(amount), 1) if amount else 0


def wait_seconds(timeout: object) -> float:
    """How long a blocking call waits. As in Valkey, 0 is for ever."""
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    seconds = 0 if timeout is None else number("timeout", timeout)
    if seconds < 0:
        raise SettingError(f"timeout cannot be {seconds:g}: give seconds, or 0 to wait for ever")
    return seconds or math.inf


def scan_position(cursor: object, count: object, cursor_bits: int = 32) -> tuple[int, int]:
    """A scan's cursor, and about how many results it should give."""
    position = integer("cursor", cursor)
    if not 0 <= position < 2**cursor_bits:
        raise SettingError(
            f"cursor cannot be {shown(position)}: give 0, or what the last call returned"
        )
    return position, 10 if count is None else min(integer("count", count, 1), 2**32)


def pattern(match: object) -> Pattern:
    """A shell pattern, which selects only keys of its own type. None selects all."""
    if match is None:
        return Pattern(None, lambda _: True)
    if not isinstance(match, str | bytes):
        raise wrong_type("match", match, "str or bytes")
    from fnmatch import fnmatchcase

    kind = str if isinstance(match, str) else bytes
    return Pattern(match, lambda key: isinstance(key, kind) and fnmatchcase(key, match))  # type: ignore[type-var]
