"""Reads damaged values that are so large that their arrays borrow the pages that they are in."""

import random

import numpy as np

from spillcache import Cache
from spillcache.condition import Condition
from spillcache.encodings.values.codec import Codec
from tests.fuzz.mutations import odd_bytes
from tests.power.support import scratch

CASES = 4  # for each seed
_WINDOW = 40


def try_seed(seed):
    """Each read must give a miss, or a value whose arrays can be read. Returns how many hit."""
    rng, hits = random.Random(seed), 0
    value = ["x" * rng.randrange(8), np.full(140_000, -1), np.full((9, 17_000), -1).T, "end"]
    kind, payload = Codec().pack(value, b"key")
    # The arrays are all ones, so any other byte is part of the value's structure.
    structure = np.flatnonzero(np.frombuffer(payload, np.uint8) != 255).tolist()
    with scratch() as root, Cache(root, durability="never") as cache:
        for _ in range(CASES):
            start = rng.choice(structure)
            middle = odd_bytes(rng, payload[start : start + _WINDOW])
            damaged = payload[:start] + middle + payload[start + _WINDOW :]
            cache._backend.values.put(b"key", kind, damaged, -1, None, Condition.ALWAYS)
            for found in (cache.get("key"), cache.get_view("key")):
                hits += found is not None
                for item in found if type(found) is list else ():
                    assert type(item) is not np.ndarray or len(item.tobytes()) <= len(damaged)
    return hits
