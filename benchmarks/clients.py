"""Connections to the servers that the benchmark started."""

from pymemcache.client.base import Client
from valkey import Valkey

from benchmarks.checks import expect
from benchmarks.servers import HOST, Server


def connect_valkey(server: Server) -> Valkey:
    """One connection, which saves a trip through the pool on every call."""
    client = Valkey(HOST, server.port, single_connection_client=True)
    _check_identity(client.info("server")["process_id"], server)
    return client


def connect_memcached(server: Server) -> Client:
    """A client that waits for each set to be acknowledged, as every other peer does."""
    client = Client((HOST, server.port), no_delay=True, default_noreply=False)
    _check_identity(client.stats()[b"pid"], server)
    return client


def _check_identity(pid: int, server: Server) -> None:
    """Another program can take a free port before ours binds it, and must not be written to."""
    expect(f"the process on port {server.port}", pid, server.pid)
