"""The commands on when keys expire."""

import math
from collections.abc import Mapping
from typing import Any

from spillcache.tools.server import words
from spillcache.tools.server.commands.direct import Handler
from spillcache.tools.server.forms import name_of
from spillcache.tools.server.shapes import Refusal
from spillcache.tools.server.view import At, Served

TIMES: dict[str, words.Reader] = dict.fromkeys(("ex", "px", "exat", "pxat"), words.integer)
"""The options that give an expiry."""


def instant(cache: Served, form: str, amount: int, command: str, least: float = -math.inf) -> At:
    """The time that an amount stands for, in one of the forms of `TIMES`."""
    unix_ms = amount * (1000 if form.startswith("ex") else 1)
    unix_ms += 0 if form.endswith("at") else cache.now_ms()
    if amount < least or not -(2**63) <= unix_ms < 2**63:
        raise Refusal(f"ERR invalid expire time in '{command}' command")
    return At(unix_ms)


def chosen(cache: Served, given: Mapping[str, Any], other: str, command: str) -> Any:
    """The expiry that a command's options give, if any. The option `other` excludes them."""
    form = words.one_of(given, *TIMES, other)
    return instant(cache, form, given[form], command, least=1) if form in TIMES else None


def expire(command: str, form: str) -> Handler:
    """EXPIRE or one of its kin."""

    def run(cache: Served, key: bytes, amount: bytes, *rest: bytes) -> bool:
        given, name = words.options(rest, "nx xx gt lt"), name_of(key)
        if ("nx" in given and len(given) > 1) or {"gt", "lt"} <= given.keys():
            raise Refusal("ERR NX and XX, GT or LT options at the same time are not compatible")
        when: Any = instant(cache, form, words.integer(amount), command)
        if not given:
            return cache.touch(name, when)
        with cache.transact():
            old = cache.expiry_ms(name) or math.inf
            holds = {
                "nx": old == math.inf,
                "xx": old != math.inf,
                "gt": when.unix_ms > old,
                "lt": when.unix_ms < old,
            }
            return all(map(holds.get, given)) and cache.touch(name, when)

    return run


def time_of(form: str) -> Handler:
    """TTL or one of its kin."""
    unit_ms = 1000 if form.startswith("ex") else 1

    def run(cache: Served, key: bytes) -> int:
        if not (unix_ms := cache.expiry_ms(name_of(key))):
            return -2 if unix_ms is None else -1
        amount_ms = unix_ms if form.endswith("at") else max(unix_ms - cache.now_ms(), 0)
        return (amount_ms + unit_ms // 2) // unit_ms

    return run


def persist(cache: Served, key: str | bytes) -> bool:
    """PERSIST."""
    with cache.transact():
        return bool(cache.expiry_ms(key)) and cache.touch(key, math.inf)
