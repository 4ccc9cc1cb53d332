"""A death while values move on flash leaves the room to finish the move."""

import itertools
import shutil
from contextlib import suppress

from spillcache import Cache, CacheFull
from spillcache.integrity import check
from tests.kills.processes import Child, die
from tests.kills.test_kills import at_change
from tests.power.support import repeatable, scratch

VALUE = bytes(1000)


def fill(cache, name):
    """Write until flash is full. Returns how many values it then holds."""
    with suppress(CacheFull):
        for number in itertools.count():
            cache.set((name, number), VALUE)
    return len(cache)


def test_a_death_in_mid_move_does_not_bring_cache_full_early():
    def write():
        cache = Cache(copy)
        at_change(number, die)
        cache.set("needs a move", VALUE)

    with scratch() as root, repeatable(1):
        original, copy = f"{root}/original", f"{root}/copy"
        with Cache(original, flash_limit="512KiB", eviction="none", durability="always") as cache:
            capacity = fill(cache, "old")
            cache.delete_many([("old", key) for key in range(0, capacity, 4)])
        for number in itertools.count(1):
            shutil.copytree(original, copy)
            if not Child(write).wait():
                break
            with Cache(copy) as cache:
                cache.configure(durability="never")
                assert fill(cache, "new") > capacity * 0.95, f"after a death at change {number}"
                assert check(cache) == []
            shutil.rmtree(copy)
        assert number > 5
