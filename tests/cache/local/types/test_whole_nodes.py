"""Calls on many members work a node at a time, and must leave what single calls would."""

import random

import pytest

from spillcache.encodings.kinds import ZSET_TREE
from spillcache.integrity import check
from spillcache.local.engine.transaction import ReadTransaction

pytestmark = pytest.mark.usefixtures("tiny_nodes")


def names(count):
    """Some are long enough for parts of their own."""
    return [f"{number:04}" * (200 if number % 50 == 0 else 1) for number in range(count)]


def test_tiny_nodes_make_a_deep_tree(open_cache):
    cache = open_cache()
    cache.zadd("zset", dict.fromkeys(names(500), 0))
    root = cache._backend.connection.read(ReadTransaction.get, b"zset")
    assert root.kind == ZSET_TREE and root.value[-1] >= 3  # its last byte is the height


@pytest.mark.parametrize("seed", range(6))
def test_a_removed_range_leaves_both_the_tree_and_the_hashtable(open_cache, seed):
    cache, rng = open_cache(), random.Random(seed)
    scores = {name: float(rng.randrange(5)) for name in names(1500)}
    cache.zadd("zset", scores)
    rows = sorted(scores.items(), key=lambda row: row[::-1])
    while rows:
        start = rng.randrange(len(rows))
        stop = start + rng.choice([1, 10, 400, 1400])
        assert cache.zremrangebyrank("zset", start, stop - 1) == len(rows[start:stop])
        del rows[start:stop]
        assert cache.zrange("zset", 0, -1, withscores=True) == rows
        assert dict(cache.zscan_iter("zset")) == dict(rows) and not check(cache)


@pytest.mark.parametrize("count", [1, 2, 128, 129, 512, 513, 1500])
@pytest.mark.parametrize("members", [range, names, lambda count: [*map(str, range(count))]])
def test_all_at_once_gives_the_encoding_of_one_by_one(open_cache, members, count):
    whole, single = open_cache("whole"), open_cache("single")
    members = list(members(count))
    whole.sadd("set", *members, members[0])
    whole.lpush("list", *members)
    whole.zunionstore("zset", ["set"])
    whole.zadd("scores", {member: place % 7 for place, member in enumerate(members)})
    for place, member in enumerate(members):
        single.zadd("scores", {member: place % 7})
    assert whole.zrange("scores", 0, -1) == single.zrange("scores", 0, -1)
    for member in members:
        single.sadd("set", member)
        single.lpush("list", member)
        single.zadd("zset", {member: 1})
    assert dict(whole.items()) == dict(single.items()) and not check(whole)
    assert all(whole.info(key).encoding == single.info(key).encoding for key in single)
    assert whole.zmscore("zset", members) == [1] * count == [whole.scard("set") / count] * count
    assert set(whole.spop("set", count)) == set(members) and "set" not in whole and not check(whole)


@pytest.mark.parametrize("seed", range(4))
def test_lrem_takes_its_matches_from_every_node(open_cache, seed):
    cache, rng = open_cache(), random.Random(seed)
    kinds = ["a", "b", "c", "long" * 200]
    items = [it for _ in range(150) for it in [rng.choice(kinds)] * rng.choice([1, 1, 2, 40])]
    cache.rpush("list", *items)
    while items:
        item, count = rng.choice(items), rng.choice([0, 3, -3, 200, -200])
        found = [index for index, it in enumerate(items) if it == item]
        found = set(found[count:] if count < 0 else found[: count or None])
        items = [it for index, it in enumerate(items) if index not in found]
        assert cache.lrem("list", count, item) == len(found)
        assert cache.lrange("list", 0, -1) == items and not check(cache)
    assert "list" not in cache
