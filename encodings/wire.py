"""Keys and values as a server holds them. docs/format-remote.md is the specification.

value    kind:1 | payload
tagged   kind + 0x80:1 | size:2 | tag | payload
"""

from spillcache.encodings.errors import ValueTooLarge

VERSION = 1
TAGGED = 0x80
MAX_VALUE_SIZE = 512 << 20  # the servers' default proto-max-bulk-len

_TAG_START = 3
_NO_KIND = 31  # which no release gives a meaning


def key_prefix(name: str) -> bytes:
    """What comes before each encoded key of the cache called `name`."""
    return f"{name}:{VERSION}:".encode()


def tag_header(tag: bytes) -> bytes:
    """What follows the first byte of a value with this encoded tag."""
    return len(tag).to_bytes(2, "little") + tag


def pack_value(kind: int, payload: bytes, tag: bytes | None = None) -> bytes:
    """A plain value, a field's value or a list's item."""
    head = bytes([kind]) if tag is None else bytes([kind | TAGGED]) + tag_header(tag)
    if len(head) + len(payload) > MAX_VALUE_SIZE:
        raise ValueTooLarge(
            f"a value on a server must be under 512 MiB, and this one has {len(payload):,} "
            "bytes; split it"
        )
    return head + payload


def unpack_value(stored: bytes) -> tuple[int, bytes]:
    """The kind and the payload. Bytes that are no value get a kind that the codec refuses."""
    if stored and stored[0] < TAGGED:
        return stored[0], stored[1:]
    start = _payload_start(stored)
    return (stored[0] - TAGGED, stored[start:]) if start <= len(stored) else (_NO_KIND, b"")


def tag_of(stored: bytes) -> bytes | None:
    """The encoded tag, from a value or from enough of its start."""
    return stored[_TAG_START : _payload_start(stored)] if stored and stored[0] & TAGGED else None


def _payload_start(stored: bytes) -> int:
    return _TAG_START + int.from_bytes(stored[1:_TAG_START], "little")
