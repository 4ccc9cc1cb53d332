"""The names of the entry kinds, whose numbers are in encodings/entry.pxd."""

FIRST_COLLECTION = 32

_COLLECTIONS = {32: ("hash", "listpack"), 64: ("hash", "hashtable")}
_VALUE_ENCODINGS = (
    "bytes",
    "str",
    "int",
    "float",
    "none",
    "bool",
    "msgpack",
    "msgpack",
    "pickle",
    "pickle",
)


def _names(kind: int) -> tuple[str, str]:
    if kind < len(_VALUE_ENCODINGS):
        return "value", _VALUE_ENCODINGS[kind]
    return _COLLECTIONS.get(kind, ("value" if kind < FIRST_COLLECTION else "collection", "unknown"))


def type_of(kind: int) -> str:
    """The type of what a key holds: a value, or one of the collections."""
    return _names(kind)[0]


def encoding_of(kind: int) -> str:
    """How the value or collection is laid out."""
    return _names(kind)[1]
