"""The same requests to this server and to Valkey give the same replies, in form and content."""

import random
import re

import pytest
from hypothesis import settings

from spillcache.integrity import check
from spillcache.tools.server.commands.table import COMMANDS
from tests.left_out import leave_out
from tests.tools.server import requests
from tests.tools.server.support import Error

UNORDERED = {"keys", "hkeys", "hvals", "smembers", "sunion", "sinter", "sdiff", "spop"}
UNORDERED |= {"srandmember", "hrandfield", "hgetall", "scan", "hscan", "sscan"}
OTHERWISE_IN_REDIS_7 = ("bitpos", "bitcount", "withscore", "exat", "pxat")
TINY = {
    **{f"{name}_max_listpack_entries": 2 for name in ("hash", "set", "zset")},
    "list_max_listpack_size": 2,
    "set_max_intset_entries": 2,
    "inline_limit": 16,
}


def comparable(reply, is_unordered=False):
    """With each type spelled out, since 1 equals 1.0, and of an error only its code."""
    if isinstance(reply, list):
        items = [comparable(item, is_unordered) for item in reply]
        return sorted(items, key=repr) if is_unordered else items
    return type(reply).__name__, reply.code if isinstance(reply, Error) else reply


def agree(both, request):
    ours, theirs = (client(*request) for client in both)
    if isinstance(ours, Error) and ours.code == "ERR" and str(theirs).startswith("WRONGTYPE"):
        # Both its words and its key may be wrong. Then an empty database refuses it too.
        selected = re.search(r" db=(\d+)", str(both[1]("client", "info")))[1]
        _, theirs, _ = both[1]("select", 9), both[1](*request), both[1]("select", selected)
    is_unordered = request[0] in UNORDERED
    assert comparable(ours, is_unordered) == comparable(theirs, is_unordered), (request, theirs)
    return ours


def is_valkey(client):
    return "valkey_version" in str(client("info", "server"))


def comparable_requests(both, chance, templates, count):
    """Draw `count` requests. Against Redis, omit those on which its version 7.0 differs."""
    omitted = () if is_valkey(both[1]) else OTHERWISE_IN_REDIS_7
    for _ in range(count):
        request = requests.draw(chance.choice(templates), chance)
        if not any(word in request for word in omitted):
            yield request


def play(both, cache, pool):
    seed = 0 if settings().derandomize else random.randrange(1 << 32)
    print("seed", seed)
    chance, templates, failed = random.Random(seed), requests.templates(pool), []
    for thresholds in ({}, TINY):
        cache.configure(**thresholds)
        for request in comparable_requests(both, chance, templates, 8 * settings().max_examples):
            failed.append(isinstance(agree(both, request), Error))
    assert 0.02 < sum(failed) / len(failed) < 0.6
    assert check(cache) == []


@pytest.mark.parametrize(
    "pool",
    [
        "STRINGS",
        "HASHES",
        "SETS",
        "SORTED_SETS",
        "LISTS",
        "NUMBERS_AS_MEMBERS",
        "BITS",
        "SORTING",
        "DATABASES",
    ],
)
def test_random_requests_get_valkeys_replies(both, cache, pool):
    play(both, cache, getattr(requests, pool))


def test_requests_on_which_redis_7_differs_get_valkeys_replies(both, cache):
    if not is_valkey(both[1]):
        words = ", ".join(OTHERWISE_IN_REDIS_7).upper()
        leave_out("newer-server", f"the comparison of requests with {words}, which needs Valkey")
    pool = "set K V; set K V exat|pxat T; bitcount K; bitpos K 0|1; zadd Z 1 M; zrank Z M withscore"
    play(both, cache, pool)


def test_the_newest_commands_get_valkeys_replies(both, cache, server_with_field_expiry):
    play(both, cache, requests.SINCE_VALKEY_9)


def test_transactions_get_valkeys_replies(both, cache, server_with_field_expiry):
    play(both, cache, requests.TRANSACTIONS)


SCRIPT = """
nonsense a; config nonsense; object; config|get a; select 0; select 1000; select x; hello 4; hello x
auth a; auth default a; auth other a; client getname; client setname a; client getname; unwatch
set a 1 ex 100; ttl a; set b x px 100000; ttl b; setex c 100 x; ttl c; psetex c 50000 x; ttl c
expire c 200 gt; ttl c; getex c ex 300; ttl c; append c y; ttl c; set c 1 keepttl; incr c; ttl c
expire a 9223372036854775807; set a 1 ex 9223372036854775807; ttl none; pttl none; set a 1; pttl a
object encoding a; object encoding b; object encoding none; memory usage none
set f 0.1; incrbyfloat f 0.2; set f 10.50; incrbyfloat f 0.1; incrbyfloat f -10.6; incr f
sadd s 1 2; object encoding s; spop none; srandmember none; hrandfield none; zrandmember none
hset h a 1; hrandfield h; hrandfield h -2 withvalues; zadd z 1.5 a; zrandmember z 1 withscores
zscan z 0; scan 0 count 1000 type zset; scan 0 count 1000 match h*; scan x
rpush l a b c d e f g; blpop none l 1; brpop l 0; blmove l m left right 0; brpoplpush l m 0
blmpop 0 2 none l left count 2; blpop none 0.01; blmove none m left left 0.01; blpop h 1
blpop l -1; blpop l x; bzpopmin none 0.01; bzpopmax none z 0; zadd z 1 a 2 b
bzmpop 0 1 z min count 5
multi; blpop none 0; blmove none m left left 0; bzpopmin none 0; blpop l 0; exec
multi; get; set a 2; exec; get a; multi; nonsense; exec; multi; set a 3; lpop a; incr a; exec
watch a; set a 5; multi; set a 6; exec; watch a none; multi; set a 7; exec; multi; exec
multi; flushall; dbsize; exec; randomkey; set a 1; randomkey; flushdb async; flushall x; dbsize
reset
"""


def test_what_chance_would_not_reach_gets_valkeys_replies(both):
    for line in requests.templates(SCRIPT):
        agree(both, line.split())


ERRORS = """
nonsense; nonsense a b; config nonsense; get; config get; select 16; move a 0; exec; discard
set a x; incr a; lpush a 1; incrbyfloat a 1; set a 1 ex 0; set a 1 x; rename none b; lset none 0 1
hset h f x; hincrby h f 1; hincrbyfloat h f 1; zadd z x a; zadd z inf a; zincrby z -inf a
zcount z x y; zlexcount z x y; rpush l a; lset l 9 a; lpop l -1; lpos l a rank 0; blpop l -1
zunion 0 z; zinterstore d 0 z; sintercard 0 s; sintercard 2 s; expire a 1 nx xx; expire a 1 gt lt
expire a 1 x; scan x; auth a; auth a b; hello 4; client unblock 1 x; config set nonsense 1
setbit a -1 1; setbit a 1 2; bitpos a 2; bitop not a b c; bitfield a get u64 0; sort l; lcs a l
bitfield a overflow x; bitfield_ro a set u8 0 1; lcs a a len idx; function flush x; script flush x
script kill; script show abc; evalsha abc 0; eval x -1; eval x 2 a; multi; multi; watch a; exec
cluster slots; zintercard 0 z; zintercard 2 z; lmpop 0 l left; lmpop 3 l left
"""


def test_errors_that_clients_may_match_have_valkeys_text(both, server_with_field_expiry):
    lines = requests.templates(ERRORS)
    ours, theirs = ([(line, client(*line.split())) for line in lines] for client in both)
    assert [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]] == []


def test_the_table_has_valkeys_arities_and_keys(both, server_with_field_expiry):
    for name in COMMANDS:
        ours, theirs = (client("command", "info", name)[0] for client in both)
        if isinstance(theirs, list):
            assert [ours[:2], ours[3:6]] == [theirs[:2], theirs[3:6]]
        else:
            assert name == b"hgetdel"  # since Valkey 9.1
