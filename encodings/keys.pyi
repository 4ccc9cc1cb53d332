from collections.abc import Hashable

MAX_KEY_BYTES: int
MAX_KEY_DEPTH: int
NAMESPACE_MARK: bytes
PROTECTED_MARK: bytes

def encode_key(key: object) -> bytes: ...
def decode_key(data: bytes) -> Hashable: ...
