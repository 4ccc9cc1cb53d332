"""The calls on ranges of a sorted set: by rank, by score, and by member where scores are equal."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

from spillcache.api import arguments
from spillcache.api.base import Calls
from spillcache.backend.sorted_sets import Between, ByRank, Selection
from spillcache.encodings.errors import SettingError

Limit: TypeAlias = float | str | bytes
Cast: TypeAlias = Callable[[Any], Any]


def _by_rank(start: object, end: object, desc: bool = False) -> ByRank:
    return ByRank(arguments.integer("start", start), arguments.integer("end", end), desc)


def _between(
    least: object,
    most: object,
    *,
    is_lex: bool,
    desc: bool = False,
    window: tuple[int, int] | None = None,
) -> Between:
    parse = arguments.lex_bound if is_lex else arguments.score_bound
    return Between(parse("min", least), parse("max", most), desc, window)


def _selection(
    start: object,
    end: object,
    desc: bool,
    byscore: bool,
    bylex: bool,
    window: tuple[int, int] | None,
) -> Selection:
    if byscore or bylex:
        arguments.one_flag("zrange", byscore=byscore, bylex=bylex)
        least, most = (end, start) if desc else (start, end)
        return _between(least, most, is_lex=bylex, desc=desc, window=window)
    if window is not None:
        raise SettingError("zrange takes offset and num only with byscore or bylex")
    return _by_rank(start, end, desc)


class SortedRanges(Calls):
    """`zrange` describes the three kinds of bound."""

    def zrange(
        self,
        key: Hashable,
        start: Limit,
        end: Limit,
        desc: bool = False,
        withscores: bool = False,
        score_cast_func: Cast = float,
        byscore: bool = False,
        bylex: bool = False,
        offset: int | None = None,
        num: int | None = None,
    ) -> list[Any]:
        """Return a list of the members from `start` to `end`, both included, lowest first.

        Args:
            key: The sorted set's key.
            start: The first position, counted from 0. A negative one counts from the end.
            end: The last position.
            desc: Put the highest first. `start` is then the higher bound.
            withscores: Return (member, score) pairs.
            score_cast_func: Converts each score that is returned.
            byscore: The bounds are scores. Text such as "(5" leaves that score out, and "-inf" and
                "+inf" are the ends.
            bylex: The bounds are members, in a set whose scores are all equal. "[b" includes that
                member, "(b" leaves it out, and "-" and "+" are the ends.
            offset: With `byscore` or `bylex`, skip this many members. It needs `num`.
            num: Return at most this many, or all if it is negative. It needs `offset`.

        Raises:
            SettingError: A bound is malformed, or the options do not go together.

        Example:
            >>> cache.zadd("scores", {"alice": 12, "bob": 7, "carol": 9})
            3
            >>> cache.zrange("scores", 0, 1, desc=True, withscores=True)
            [('alice', 12.0), ('carol', 9.0)]
            >>> cache.zrange("scores", "(7", "+inf", byscore=True)
            ['carol', 'alice']
        """
        window = arguments.window(offset, num)
        selection = _selection(start, end, desc, byscore, bylex, window)
        pairs = self._bound_backend.sorted_sets.range(
            self._key(key), selection, with_scores=withscores
        )
        if withscores and score_cast_func is not float:
            arguments.function("score_cast_func", score_cast_func)
            pairs = [(member, score_cast_func(score)) for member, score in pairs]
        return pairs[::-1] if desc else pairs

    def zrevrange(
        self,
        key: Hashable,
        start: int,
        end: int,
        withscores: bool = False,
        score_cast_func: Cast = float,
    ) -> list[Any]:
        """Like `zrange` with `desc=True`: position 0 is the highest member."""
        return self.zrange(
            key, start, end, desc=True, withscores=withscores, score_cast_func=score_cast_func
        )

    def zrangebyscore(
        self,
        key: Hashable,
        min: Limit,
        max: Limit,
        start: int | None = None,
        num: int | None = None,
        withscores: bool = False,
        score_cast_func: Cast = float,
    ) -> list[Any]:
        """Like `zrange` with `byscore=True`. Here `start` is the number of members to skip."""
        return self.zrange(
            key, min, max, byscore=True,
            offset=start, num=num, withscores=withscores, score_cast_func=score_cast_func,
        )  # fmt: skip

    def zrevrangebyscore(
        self,
        key: Hashable,
        max: Limit,
        min: Limit,
        start: int | None = None,
        num: int | None = None,
        withscores: bool = False,
        score_cast_func: Cast = float,
    ) -> list[Any]:
        """Like `zrangebyscore`, highest first. The higher bound comes first too."""
        return self.zrange(
            key, max, min, byscore=True, desc=True,
            offset=start, num=num, withscores=withscores, score_cast_func=score_cast_func,
        )  # fmt: skip

    def zrangebylex(
        self,
        key: Hashable,
        min: Limit,
        max: Limit,
        start: int | None = None,
        num: int | None = None,
    ) -> list[Any]:
        """Like `zrange` with `bylex=True`. Here `start` is the number of members to skip."""
        return self.zrange(key, min, max, bylex=True, offset=start, num=num)

    def zrevrangebylex(
        self,
        key: Hashable,
        max: Limit,
        min: Limit,
        start: int | None = None,
        num: int | None = None,
    ) -> list[Any]:
        """Like `zrangebylex`, highest first. The higher bound comes first too."""
        return self.zrange(key, max, min, desc=True, bylex=True, offset=start, num=num)

    def zrangestore(
        self,
        dest: Hashable,
        key: Hashable,
        start: Limit,
        end: Limit,
        byscore: bool = False,
        bylex: bool = False,
        desc: bool = False,
        offset: int | None = None,
        num: int | None = None,
    ) -> int:
        """Store the result of `zrange` under `dest`, replacing it. Returns its size."""
        source, target = self._key(key), self._key(dest)
        window = arguments.window(offset, num)
        selection = _selection(start, end, desc, byscore, bylex, window)
        return self._bound_backend.sorted_sets.store_range(target, source, selection)

    def zcount(self, key: Hashable, min: Limit, max: Limit) -> int:
        """Count the members between two scores, given as for `zrange` with `byscore`."""
        return self._bound_backend.sorted_sets.count_range(
            self._key(key), _between(min, max, is_lex=False)
        )

    def zlexcount(self, key: Hashable, min: Limit, max: Limit) -> int:
        """Count the members between two bounds, given as for `zrange` with `bylex`."""
        return self._bound_backend.sorted_sets.count_range(
            self._key(key), _between(min, max, is_lex=True)
        )

    def zremrangebyrank(self, key: Hashable, min: int, max: int) -> int:
        """Remove the members from position `min` to `max`, both included. Returns how many."""
        return self._bound_backend.sorted_sets.delete_range(self._key(key), _by_rank(min, max))

    def zremrangebyscore(self, key: Hashable, min: Limit, max: Limit) -> int:
        """Remove the members that `zcount` would count. Returns how many."""
        return self._bound_backend.sorted_sets.delete_range(
            self._key(key), _between(min, max, is_lex=False)
        )

    def zremrangebylex(self, key: Hashable, min: Limit, max: Limit) -> int:
        """Remove the members that `zlexcount` would count. Returns how many."""
        return self._bound_backend.sorted_sets.delete_range(
            self._key(key), _between(min, max, is_lex=True)
        )
