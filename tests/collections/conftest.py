import shutil

import pytest

from benchmarks import servers
from spillcache import tree

PROGRAM = shutil.which("valkey-server") or shutil.which("redis-server")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A client of a real server, which is started on loopback for these tests."""
    if PROGRAM is None:
        pytest.skip("the comparison with Valkey needs valkey-server or redis-server on PATH")
    import redis

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(servers, "VALKEY", PROGRAM)
        started = servers.valkey(tmp_path_factory.mktemp("server"))
    with started as running, redis.Redis(servers.HOST, running.port, protocol=2) as client:
        assert client.info("server")["process_id"] == running.pid
        yield client


@pytest.fixture
def tiny_nodes(monkeypatch):
    """Trees of a few dozen rows get several levels."""
    monkeypatch.setattr(tree, "NODE_BYTES", 64)
