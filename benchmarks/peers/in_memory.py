"""Stores that keep references inside one process: they copy, share and persist nothing."""

import sys
from contextlib import ExitStack
from pathlib import Path

import cachebox

from benchmarks.checks import missed
from benchmarks.peers.base import Keys, Pairs, Peer


class Dict(Peer):
    name = "dict"

    def open(self, directory: Path, cleanup: ExitStack) -> None:
        self._store: dict[str, object] = {}

    def set_each(self, pairs: Pairs) -> None:
        store = self._store
        for key, value in pairs:
            store[key] = value

    def get_each(self, keys: Keys) -> object:
        get = self._store.get
        for key in keys:
            if (value := get(key)) is None:
                raise missed(key)
        return value


class Cachebox(Peer):
    """Its LRU cache, with room for every key."""

    name = "cachebox"

    def open(self, directory: Path, cleanup: ExitStack) -> None:
        self._store = cachebox.LRUCache(sys.maxsize)

    def set_each(self, pairs: Pairs) -> None:
        store = self._store
        for key, value in pairs:
            store[key] = value

    def get_each(self, keys: Keys) -> object:
        store = self._store
        for key in keys:
            value = store[key]  # Quicker than its get, and raises on a miss.
        return value
