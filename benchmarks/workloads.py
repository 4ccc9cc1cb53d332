"""Keys and values. Each follows from its index, so any process can check it without a list."""

import random
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

_NOISE = random.Random(0).randbytes(64 * KIB)


def key_of(index: int) -> str:
    """16 bytes, in the form that valkey-benchmark uses."""
    return f"key:{index:012d}"


def value_of(index: int, size_bytes: int = 16) -> bytes:
    """From 8 bytes to 64 KiB: the index, then noise that does not compress."""
    start = index % (len(_NOISE) - size_bytes + 8)
    return index.to_bytes(8, "little") + _NOISE[start : start + size_bytes - 8]


def session_of(index: int) -> dict[str, object]:
    """What a web framework keeps for someone who is logged in."""
    return {
        "user_id": index,
        "name": f"user{index}",
        "csrf_token": value_of(index).hex(),
        "is_staff": index % 50 == 0,
        "last_seen": 1_700_000_000.5 + index,
        "cart": [index % 997, index % 991, index % 983],
    }


def shuffled(items: Iterable[T], seed: int) -> list[T]:
    result = list(items)
    random.Random(seed).shuffle(result)
    return result


def sample(count: int, size: int, seed: int = 0) -> list[int]:
    """Up to `size` distinct indexes below `count`, in random order."""
    return random.Random(seed).sample(range(count), min(size, count))
