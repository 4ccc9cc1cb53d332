"""What a server cannot be asked about: Python values, time, chance, cursors and bad arguments."""

import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from uuid import UUID

import pytest

from spillcache import ReadOnly, SettingError, UnsupportedType, ValueTooLarge, WrongType
from spillcache.integrity import check

MEMBERS = ["1", b"1", 1, 2**70, 1.5, None, (1, "a"), UUID(int=1), ""]
VALUES = [None, False, 0, 0.0, "", b"", [1, (2,)], {"a": {3}}, datetime(2020, 1, 1), "x" * 900]
LARGE = {
    "hash_max_listpack_entries": 0,
    "set_max_intset_entries": 0,
    "set_max_listpack_entries": 0,
    "zset_max_listpack_entries": 0,
    "list_max_listpack_size": 1,
}


@pytest.fixture(params=[{}, LARGE], ids=["compact", "large"])
def cache(request, open_cache, clock):
    return open_cache(clock=clock, **request.param)


def one_of_each(cache):
    cache.set("value", "v" * 900)
    cache.hset("hash", mapping={"a": 1, "b": 2})
    cache.sadd("set", "a", "b")
    cache.zadd("zset", {"b": 1, "a": math.inf})
    cache.rpush("list", "a", "b")
    return {
        "value": "v" * 900,
        "hash": {"a": 1, "b": 2},
        "set": {"a", "b"},
        "zset": {"b": 1, "a": math.inf},
        "list": ["a", "b"],
    }


def test_members_follow_the_rules_for_keys(cache):
    assert cache.sadd("set", *MEMBERS, True, 1.0) == len(MEMBERS)
    assert cache.zadd("zset", dict.fromkeys(MEMBERS, 0)) == len(MEMBERS)
    assert cache.hset("hash", mapping=dict.fromkeys(MEMBERS, 0)) == len(MEMBERS)
    assert cache.smembers("set") == set(cache.zrange("zset", 0, -1)) == set(cache.hkeys("hash"))
    assert cache.smembers("set") == set(MEMBERS)


def test_items_and_values_keep_their_types_and_are_found_by_them(cache):
    cache.rpush("list", *VALUES)
    cache.hset("hash", mapping=dict(enumerate(VALUES)))
    assert repr(cache.lrange("list", 0, -1)) == repr(VALUES)
    assert repr(cache.hmget("hash", range(len(VALUES)))) == repr(VALUES)
    assert [cache.lpos("list", value) for value in VALUES] == list(range(len(VALUES)))
    assert cache.blpop("list") == ("list", None)
    cache.rpush("list", {"a": 1, "b": 2})
    assert cache.lrem("list", 0, {"b": 2, "a": 1}) == 1


def test_integers_with_equal_scores_sort_by_value(cache):
    numbers = [sign * (base + n) for sign in (1, -1) for base in (1, 255, 2**64) for n in (0, 1)]
    cache.zadd("zset", dict.fromkeys(numbers, 0))
    assert cache.zrange("zset", 0, -1) == sorted(numbers)


@pytest.mark.parametrize(
    ("error", "name", "arguments", "options"),
    [
        (SettingError, "zadd", ("zset", {"c": 1, "d": math.nan}), {}),
        (ValueTooLarge, "zadd", ("zset", {"c": 1, "d": 10**400}), {}),
        (UnsupportedType, "zadd", ("zset", {"c": 1, "d": None}), {}),
        (UnsupportedType, "zadd", ("zset", ["c"]), {}),
        (SettingError, "zadd", ("zset", {"c": 1}), {"nx": True, "gt": True}),
        (SettingError, "zincrby", ("zset", -math.inf, "a"), {}),
        (SettingError, "zrangebylex", ("zset", "a", "+"), {}),
        (SettingError, "zrangebyscore", ("zset", "low", 1), {}),
        (SettingError, "zrange", ("zset", 0, 1), {"offset": 0, "num": 1}),
        (WrongType, "zunionstore", ("zset", ["zset", "list"]), {}),
        (ValueTooLarge, "hincrby", ("hash", "a", 2**63 - 1), {}),
        (ValueTooLarge, "hincrbyfloat", ("hash", "a", math.inf), {}),
        (UnsupportedType, "hincrby", ("hash", "a", 1.5), {}),
        (UnsupportedType, "hset", ("hash",), {"mapping": {"c": 1, "d": object()}}),
        (SettingError, "hset", ("hash",), {"items": ["c", 1, "d"]}),
        (SettingError, "hexpire", ("hash", -1, "a"), {}),
        (SettingError, "hexpire", ("hash", math.inf, "a"), {}),
        (SettingError, "hexpire", ("hash", 1), {}),
        (UnsupportedType, "sadd", ("set", "c", []), {}),
        (SettingError, "sadd", ("set",), {}),
        (SettingError, "spop", ("set", -1), {}),
        (ValueTooLarge, "srandmember", ("set", -(10**12)), {}),
        (SettingError, "sscan", ("set", -1), {}),
        (WrongType, "smove", ("set", "list", "a"), {}),
        (WrongType, "lmove", ("list", "set"), {}),
        (SettingError, "lmove", ("list", "other", "UP"), {}),
        (UnsupportedType, "rpush", ("list", "c", object()), {}),
        (IndexError, "lset", ("list", 2, "c"), {}),
        (KeyError, "lset", ("absent", 0, "c"), {}),
        (SettingError, "blpop", ("list", -1), {}),
        (KeyError, "rename", ("absent", "list"), {}),
        (WrongType, "get", ("list",), {}),
        (WrongType, "hget", ("value", "a"), {}),
        (WrongType, "hset", ("zset", "a", 1), {}),
    ],
)
def test_a_refused_call_changes_nothing(cache, error, name, arguments, options):
    before = one_of_each(cache)
    with pytest.raises(error):
        getattr(cache, name)(*arguments, **options)
    assert dict(cache.items()) == before


def test_a_readonly_handle_reads_every_type_and_writes_none(cache, open_cache):
    wanted, reader = one_of_each(cache), open_cache(readonly=True)
    assert dict(reader.items()) == wanted and reader.sinter("set", "set") == wanted["set"]
    with pytest.raises(ReadOnly):
        reader.lpop("list")


def test_a_new_collection_takes_the_default_expiry_and_writes_keep_it(open_cache, clock):
    cache = open_cache(clock=clock, default_expire=10)
    one_of_each(cache)
    clock.advance(4)
    cache.delete("value")
    cache.hset("hash", "c", 3), cache.sadd("set", 1), cache.zadd("zset", {1: 1})
    cache.ltrim("list", 0, 0), cache.lmove("list", "list")
    assert [cache.ttl(key) for key in cache] == [6] * 4


def test_a_namespace_has_collections_of_its_own(cache):
    shop = cache.namespace("shop")
    wanted = one_of_each(shop)
    assert not list(cache) and not list(cache.scan_iter()) and not cache.lrange("list", 0, -1)
    assert dict(shop.items()) == wanted and set(shop.scan_iter()) == wanted.keys()
    assert shop.blpop(["none", "list"]) == ("list", "a")
    assert shop.bzpopmin("zset") == ("zset", "b", 1)
    assert shop.sunionstore("copy", "set") == shop.zunionstore("both", ["set", "zset"]) == 2
    assert shop.rename("hash", "moved") and shop.hget("moved", "a") == 1
    with pytest.raises(WrongType, match="the key 'moved'"):
        shop.llen("moved")
    shop.clear()
    assert len(shop) == 0 and check(cache) == []


class TestFieldExpiry:
    def test_an_expired_field_is_never_seen(self, cache, clock):
        cache.hset("hash", mapping={"a": 1, "b": 2})
        assert cache.hexpire("hash", timedelta(seconds=5), "a", "z") == [1, -2]
        assert cache.httl("hash", "a", "b", "z") == [5, -1, -2]
        clock.advance(5)
        assert cache.hgetall("hash") == cache.hscan("hash")[1] == {"b": 2}
        assert (cache.hlen("hash"), cache.hget("hash", "a")) == (1, None)
        assert cache.hrandfield("hash", -9) == ["b"] * 9
        assert cache.hdel("hash", "a") == 0 and cache.hincrby("hash", "a") == 1

    def test_the_key_goes_with_its_last_field_and_keeps_its_own_expiry_until_then(
        self, cache, clock
    ):
        cache.hsetex("hash", mapping={"a": 1, "b": 2}, ex=5)
        cache.hexpireat("hash", datetime.fromtimestamp(clock() + 9, UTC), "b")
        assert cache.ttl("hash") == math.inf
        cache.touch("hash", 100)
        cache.close()
        clock.advance(8)
        assert (cache.ttl("hash"), cache.hkeys("hash")) == (92, ["b"])
        clock.advance(1)
        assert "hash" not in cache and len(cache) == 0 and cache.add("hash", 1)

    def test_later_writes_free_expired_fields(self, open_cache, clock):
        cache = open_cache(clock=clock)
        cache.hset("hash", "stays", 0)
        cache.hsetex("hash", mapping=dict.fromkeys(range(400), 0), px=1)
        clock.advance(1)
        for _ in range(50):
            cache.hincrby("hash", "stays")
        assert cache.info("hash").encoding == "listpack" and cache.info("hash").ram_bytes < 30

    def test_hgetdel_returns_what_it_removes(self, cache):
        cache.hsetex("hash", mapping={"a": 1, "b": 2}, ex=5)
        assert cache.hgetdel("hash", "a", "z", "b") == [1, None, 2] and "hash" not in cache


class TestMoving:
    def test_every_type_moves_with_its_expiry_and_a_copy_is_independent(self, cache):
        wanted = one_of_each(cache)
        for key in wanted:
            cache.touch(key, 50)
            assert cache.copy(key, (key, "copy")) and cache.rename((key, "copy"), (key, "moved"))
            cache.delete(key)
        cache.compact()
        cache.close()
        assert dict(cache.items()) == {(key, "moved"): value for key, value in wanted.items()}
        assert {cache.ttl(key) for key in cache} == {50} and check(cache) == []

    def test_signed_pickles_are_signed_again_or_stay(self, cache, open_cache):
        signer = open_cache(allow_pickle=True, secret="secret", clock=cache._caller.clock)
        small, large = Fraction(1, 3), [Fraction(n) for n in range(200)]
        signer.set("value", large)
        signer.hset("hash", mapping={1: small, 2: large})
        signer.rpush("list", small, large, small)
        wanted = dict(signer.items())
        for key in wanted:
            with pytest.raises(SettingError, match="secret"):
                cache.rename(key, "elsewhere")
            signer.copy(key, "between")
            signer.rename("between", key * 2)
        assert dict(signer.items()) == wanted | {key * 2: value for key, value in wanted.items()}
        assert signer.lmove("list", "other") == signer.lpop("other") == small

    def test_an_item_that_this_handle_cannot_rebuild_stays_in_its_list(self, cache, open_cache):
        open_cache(allow_pickle=True).rpush("list", Fraction(1, 3), 2)
        assert cache.lpop("list") is cache.blpop("list", 0.01) is cache.lmove("list", "to") is None
        assert cache.lrange("list", 0, -1) == [] and cache.llen("list") == 2


class TestCursors:
    @pytest.mark.parametrize("seed", range(3))
    def test_a_member_that_stays_is_given_once_however_the_set_grows_and_shrinks(self, cache, seed):
        rng, cursor, seen = random.Random(seed), None, Counter()
        cache.sadd("set", *range(1000))
        while cursor != 0:
            rng.choice([cache.sadd, cache.srem])("set", *range(1000, rng.randrange(1001, 5000)))
            cursor, found = cache.sscan("set", cursor or 0)
            seen.update(number for number in found if number < 1000)
        assert seen == Counter(range(1000))

    def test_scan_selects_by_pattern_and_type(self, cache):
        one_of_each(cache)
        cache.set_many(dict.fromkeys(range(2000), 0))
        assert Counter(cache.scan_iter(count=100)) == Counter(cache.keys())
        assert sorted(cache.scan_iter("*set")) == ["set", "zset"]
        assert list(cache.scan_iter(_type="ZSET")) == ["zset"]
        assert list(cache.hscan_iter("hash", "a")) == [("a", 1)]
        assert list(cache.hscan_iter("hash", "b", no_values=True)) == ["b"]


class TestChance:
    def test_every_member_of_a_large_set_is_drawn_about_as_often(self, open_cache):
        cache = open_cache()
        cache.sadd("set", *range(380))  # an intset
        cache.sadd("set", "text")  # and now buckets of two sizes
        drawn = Counter(cache.srandmember("set") for _ in range(381 * 50))
        spread = sum((count - 50) ** 2 / 50 for count in drawn.values())
        assert len(drawn) == 381 and spread < 380 + 8 * math.sqrt(2 * 380)  # chi-squared

    def test_a_positive_count_gives_different_members_and_a_negative_one_repeats(self, cache):
        cache.hset("hash", mapping={n: -n for n in range(3000)})
        cache.zadd("zset", {"a": 2})
        drawn = cache.hrandfield("hash", 20, withvalues=True)
        assert len(set(drawn[::2])) == 20 and drawn[1::2] == [-n for n in drawn[::2]]
        assert cache.zrandmember("zset", -2, withscores=True) == ["a", 2, "a", 2]
        assert cache.zrandmember("absent") is None and cache.srandmember("absent", -3) == []
