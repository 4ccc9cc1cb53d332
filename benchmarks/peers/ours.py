"""spillcache, with its default settings."""

from contextlib import ExitStack
from pathlib import Path

from benchmarks.checks import missed
from benchmarks.peers.base import Keys, Pairs, Peer
from spillcache import Cache


class Spillcache(Peer):
    name = "spillcache"

    def open(self, directory: Path, cleanup: ExitStack) -> None:
        self._cache = cleanup.enter_context(Cache(directory))

    def set_each(self, pairs: Pairs) -> None:
        put = self._cache.set
        for key, value in pairs:
            put(key, value)

    def get_each(self, keys: Keys) -> object:
        get = self._cache.get
        for key in keys:
            if (value := get(key)) is None:
                raise missed(key)
        return value
