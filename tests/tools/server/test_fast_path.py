"""The fast path is taken. test_replies.py checks its replies."""

import random
import textwrap

import pytest

from spillcache import Cache
from tests.tools.server.support import Error, packed, patched, serving


def test_the_plain_forms_of_the_commonest_commands_run_no_python(tmp_path):
    refuse = "from spillcache.tools.server import connection; connection.look_up = None"
    with serving(tmp_path, command=patched(refuse)) as running:
        client = running.connect()
        requests = (
            "set a 1; set a 1 ex 99; SET a 2 PX 99000; incr a; incrby a -5; expire a 99; get a"
        )
        replies = [client(*request.split()) for request in requests.split(";")]
        assert replies == ["OK", "OK", "OK", 3, -2, 1, b"-2"]


def test_a_script_that_logs_in_a_short_list_calls_no_handler(tmp_path):
    refuse = "from spillcache.tools.server.commands import scripts; scripts._Host.execute = None"
    script = """
        local call = redis.call
        return {#call('time'), call('lpush', 'a', 1), call('rpush', 'a', 'x'),
            call('ltrim', 'a', 1, 1), call('lindex', 'a', 0), call('expire', 'a', 99)}
    """
    with serving(tmp_path, command=patched(refuse)) as running:
        assert running.connect()("eval", script, 0) == [2, 1, 2, "OK", b"x", 1]


def pipelined(client, requests):
    client.socket.sendall(b"".join(packed(*request) for request in requests))
    return [client.read() for _ in requests]


@pytest.mark.parametrize("count", [1, 5])
def test_a_write_whose_sync_fails_is_not_made_again(tmp_path, count):
    """A failed sync may leave its write standing."""
    fail_once = textwrap.dedent("""
        import errno, os
        from spillcache.tiers.os.file import set_hook

        def hook(action, path):
            flag = os.environ["FAIL"]
            if action == "sync" and path.endswith(".journal") and os.path.exists(flag):
                os.unlink(flag)
                raise OSError(errno.EIO, "injected")

        set_hook(hook)
    """)
    options, flag = ("--workers", 1, "--set", "durability=always"), tmp_path / "fail"
    command = patched(f"exec({fail_once!r})")
    with serving(tmp_path, *options, command=command, FAIL=str(flag)) as running:
        client = running.connect()
        assert client("incr", "n") == 1
        flag.touch()
        replies = pipelined(client, [("incr", "n")] * count)
        assert [reply.split()[0] for reply in replies] == ["ERR"] * count
        assert client("incr", "n") == 2
        assert f"failed_calls={count}".encode() in client("info", "commandstats")


def test_a_row_of_random_pops_takes_each_member_once(tmp_path):
    with serving(tmp_path) as running:
        client = running.connect()
        members = [f"m{number}".encode() for number in range(300)]
        client("sadd", "set", *members)
        *popped, last = pipelined(client, [("spop", "set")] * 301)
        assert (sorted(popped), last, client("exists", "set")) == (sorted(members), None, 0)


def draw_row(rng):
    """Some requests of one command on one key, of which a few are unusual or wrong."""

    def word():
        usual = [rng.randrange(900), f"w{rng.randrange(900)}"]
        return rng.choice([*usual * 20, b"\xff", "", "x" * 5000, 2**63 - 1, "1e3"])

    name, key, words = rng.choice(
        [
            *[(it, "list", 1) for it in ("lpush", "rpush", "rpush")],
            *[("lpop", "list", 0), ("rpop", "list", 0), ("sadd", "set", 1), ("hset", "hash", 2)],
            *[("zadd", "zset", 2), ("zpopmin", "zset", 0), ("incrby", "number", 1)],
            *[("sadd", "list", 1), ("incr", "number", 0), ("ltrim", "list", 2)],
            *[("expire", "list", 1), ("spop", "absent", 0)],
        ]
    )
    return [(name, key, *(word() for _ in range(words))) for _ in range(rng.randrange(1, 40))]


@pytest.mark.parametrize("seed", range(2))
def test_a_pipeline_gives_what_its_requests_give_one_by_one(tmp_path, seed):
    rng = random.Random(seed)
    requests = [request for _ in range(150) for request in draw_row(rng)]
    requests += [("lrange", "list", 0, -1), ("zrange", "zset", 0, -1), ("scard", "set")]
    with serving(tmp_path) as running:
        client = running.connect()
        expected = [client(*request) for request in requests]
        fields = client("hgetall", "hash")
        client("flushall")
        rows = [requests[start : start + 50] for start in range(0, len(requests), 50)]
        assert [reply for row in rows for reply in pipelined(client, row)] == expected
        assert sorted(client("hgetall", "hash")) == sorted(fields)
    assert any(isinstance(reply, Error) for reply in expected)


def test_pipelined_writes_to_one_key_share_a_sync_and_are_each_counted(tmp_path):
    with Cache(tmp_path / "cache", durability="always") as cache, serving(tmp_path) as running:
        client = running.connect()
        client("rpush", "list", 0)
        before = cache.stats().syncs
        assert pipelined(client, [("rpush", "list", 1)] * 16) == list(range(2, 18))
        assert cache.stats().syncs - before < 8
        assert b"cmdstat_rpush:calls=17," in client("info", "commandstats")
