"""Servers on loopback, with one round trip a call."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks import clients, servers
from benchmarks.checks import expect, missed
from benchmarks.peers.base import Keys, Pairs, Peer

BATCH_SIZE = 500


class Remote(Peer):
    """Both clients spell get and set alike, and take only bytes."""

    bytes_keys = True
    slow = True
    _client: Any

    def set_each(self, pairs: Pairs) -> None:
        put, dumps, structured = self._client.set, pickle.dumps, self.structured
        for key, value in pairs:
            put(key, dumps(value, -1) if structured else value)

    def get_each(self, keys: Keys) -> object:
        get, loads, structured = self._client.get, pickle.loads, self.structured
        for key in keys:
            if (value := get(key)) is None:
                raise missed(key)
            if structured:
                value = loads(value)
        return value

    def _batches(self, pairs: Pairs) -> Iterator[dict[bytes, bytes]]:
        for start in range(0, len(pairs), BATCH_SIZE):
            yield {
                key: pickle.dumps(value, -1) if self.structured else value
                for key, value in pairs[start : start + BATCH_SIZE]
            }


class Valkey(Remote):
    name = "Valkey"
    program = servers.VALKEY

    def open(self, directory: Path, cleanup: ExitStack) -> None:
        self._client = clients.connect_valkey(cleanup.enter_context(servers.valkey(directory)))
        cleanup.callback(self._client.close)

    def load(self, pairs: Pairs) -> None:
        for batch in self._batches(pairs):
            self._client.mset(batch)


class Memcached(Remote):
    name = "memcached"
    program = servers.MEMCACHED

    def open(self, directory: Path, cleanup: ExitStack) -> None:
        server = cleanup.enter_context(servers.memcached(directory))
        self._client = clients.connect_memcached(server)
        cleanup.callback(self._client.close)

    def load(self, pairs: Pairs) -> None:
        for batch in self._batches(pairs):
            expect("the list of keys that memcached refused", self._client.set_many(batch), [])
