"""The replies that no built-in type stands for. replies.pyx writes them."""

from typing import Any


class Verbatim(bytes):
    """A reply that is written already."""


class Text(bytes):
    """A string for people to read."""


class Members(list[bytes]):
    """A set in RESP3, and an array in RESP2."""


class Pairs(list[tuple[Any, Any]]):
    """An array of pairs in RESP3, and one flat array in RESP2."""


class Refusal(Exception):
    """An error reply. The message starts with its code, such as ERR."""


class ReplyTooLarge(Exception):
    """A reply would pass the limit on its size."""


OK = Verbatim(b"+OK\r\n")
NO_ARRAY = object()
"""RESP2 has a null of its own for an array that is missing."""


def status(text: str) -> Verbatim:
    """A simple string, which is never a client's text."""
    return Verbatim(f"+{text}\r\n".encode())
