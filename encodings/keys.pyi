from collections.abc import Hashable

MAX_KEY_BYTES: int
MAX_KEY_DEPTH: int

def encode_key(key: object) -> bytes: ...
def decode_key(data: bytes) -> Hashable: ...
