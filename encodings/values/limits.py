"""How deep, how wide and how large a value may be.

An object that a value refers to twice is written twice, so a value that takes little memory can
stand for more bytes than any disk holds. Encoding therefore counts what it is about to write, and
stops at the store's limit. It never counts too much, so the store has the last word near the limit.
"""

from collections.abc import Callable
from typing import NamedTuple

from spillcache.encodings.errors import ValueTooLarge

# Comparing and printing a value take a Python frame a level. This leaves most of the default
# recursion limit to the caller.
MAX_DEPTH = 128

# In a rich tree a datetime's node holds its zone's, and neither counts as the value's nesting.
MAX_TREE_DEPTH = MAX_DEPTH + 2

# Reading a value back takes a pointer for each item, and often an object.
MAX_ITEMS = 1 << 28

# Up to this size a value is encoded without a look at the store's limits. It is the highest
# inline_limit, under which a value stays in RAM whatever the limit of flash.
UNCHECKED_BYTES = 1 << 20

# The limit where the store has none that is known beforehand, as with compression.
FALLBACK_BYTES = 4 << 30

TOO_DEEP = (
    f"the value contains itself, or is nested more than {MAX_DEPTH} levels deep: "
    "flatten it, or open the cache with allow_pickle=True"
)
TOO_MANY = (
    f"the value has more than {MAX_ITEMS} items, counting each reference to a shared one: "
    "split it, or open the cache with allow_pickle=True"
)


class SizeLimits(NamedTuple):
    """The encoded sizes beyond which a store is sure to refuse a write."""

    value_bytes: int = FALLBACK_BYTES
    call_bytes: int = FALLBACK_BYTES
    """For the values of one call together."""
    remedy: str = "split it"
    count_refusal: Callable[[ValueTooLarge], object] = lambda error: None
    """Is given each error that these limits cause, for the store's statistics."""

    def before_compression(self) -> "SizeLimits":
        """The limits of the same store if it compresses what it is given."""
        value_bytes = max(self.value_bytes, FALLBACK_BYTES)
        call_bytes = max(self.call_bytes, FALLBACK_BYTES)
        return SizeLimits(value_bytes, call_bytes, count_refusal=self.count_refusal)


class Budget:
    """Counts the bytes of one value as it is encoded, and raises ValueTooLarge at the limit."""

    def __init__(self, size_limits: Callable[[], SizeLimits] = SizeLimits) -> None:
        self._size_limits = size_limits
        self._spent = 0
        self._allowed = UNCHECKED_BYTES

    def spend(self, size_bytes: int) -> None:
        """Count bytes, if possible before any memory is taken for them."""
        self._spent += size_bytes
        if self._spent > self._allowed:
            self.require(0)

    def require(self, size_bytes: int) -> None:
        """Raise unless that many more bytes would fit. They are not counted."""
        if self._spent + size_bytes > self._allowed:
            limits = self._size_limits()
            self._allowed = self._limit(limits)
            if self._spent + size_bytes > self._allowed:
                raise self._refusal(limits)

    def _limit(self, limits: SizeLimits) -> int:
        return limits.value_bytes

    def _refusal(self, limits: SizeLimits) -> ValueTooLarge:
        return too_large(limits)


class CallBudget(Budget):
    """The same for all the values of one call."""

    def _limit(self, limits: SizeLimits) -> int:
        return limits.call_bytes

    def _refusal(self, limits: SizeLimits) -> ValueTooLarge:
        return _refusal(
            limits,
            f"the values of one call take over {limits.call_bytes:,} bytes, which is more than "
            "this cache takes at once; write less at once",
        )


def too_large(limits: SizeLimits) -> ValueTooLarge:
    return _refusal(
        limits,
        f"the value takes over {limits.value_bytes:,} bytes (an object that it holds twice counts "
        f"twice); {limits.remedy}",
    )


def _refusal(limits: SizeLimits, message: str) -> ValueTooLarge:
    limits.count_refusal(error := ValueTooLarge(message))
    return error
