"""The calls that compute a value once, and those that coordinate processes."""

import os
from collections.abc import Callable, Hashable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from spillcache.api.base import Expire
from spillcache.api.keys import Keyspace
from spillcache.api.runners import Blocking, Result
from spillcache.api.values import Values
from spillcache.encodings.errors import Unavailable, UnsupportedType
from spillcache.missing import MISSING
from spillcache.recipes.locks import Lock
from spillcache.recipes.rate_limiter import RateLimiter
from spillcache.recipes.single_flight import SingleFlight, warn_not_cached
from spillcache.settings import parse_expire

if TYPE_CHECKING:
    from spillcache.recipes.memoize.decorator import Memoizer

_CO_COROUTINE = 0x80  # as in inspect, which is slow to import


class Recipes(Values, Keyspace):
    """These are made of other calls and of leases, so they work on any backend."""

    def get_or_set(self, key: Hashable, fn: Callable[[], Result], expire: Expire = None) -> Result:
        """Return the value under `key`. If it is absent, call `fn()` and store the result first.

        If several callers miss together, in any process, one runs `fn` and the rest wait for it. A
        result that cannot be stored is still returned, with a RuntimeWarning.

        Args:
            key: The key of the result.
            fn: A function without arguments. If it raises, nothing is stored.
            expire: Seconds or a timedelta until the result expires.

        Raises:
            UnsupportedType: `fn` is not callable, or is async, which needs `AsyncCache`.

        Example:
            >>> cache.get_or_set("rates", lambda: {"EUR": 1.1}, expire=60)
            {'EUR': 1.1}
        """
        check_computation(fn, expire)
        is_reached = True
        try:
            value: Result = self.get(key, MISSING)
        except Unavailable as error:
            warn_not_cached(error)
            value, is_reached = MISSING, False
        if value is MISSING:
            if getattr(getattr(fn, "__code__", None), "co_flags", 0) & _CO_COROUTINE:
                raise UnsupportedType("fn cannot be async here: use AsyncCache.get_or_set")
            value = SingleFlight(Blocking(self), key, expire).compute(fn) if is_reached else fn()
        return value

    def memoize(
        self,
        expire: Expire = None,
        tag: Hashable = None,
        ignore: Iterable[str] = (),
        key: Callable[..., object] | None = None,
        name: str | None = None,
        version: Hashable = None,
        unless: Callable[[Any], object] | None = None,
        files: Iterable[str | os.PathLike[str]] | os.PathLike[str] = (),
    ) -> "Memoizer[bool, int]":
        """Return a decorator that stores a function's results by its arguments.

        A result is computed again when the function's code changes, or a helper or global that it
        uses; docs/data-and-llm.md has the rules. Callers that miss together share one computation.
        The decorated function has the methods of `Memoized`.

        Args:
            expire: Seconds or a timedelta until a result expires.
            tag: A label on every result, for `delete_tagged`.
            ignore: Names of parameters that do not affect the result, such as a connection.
            key: A function of the same arguments. Its result identifies the call in their place.
            name: Identifies the function, in place of its module and qualified name.
            version: Turns off the tracking of code and globals. Change it to start afresh.
            unless: A function of the result. If it returns true, the result is not stored.
            files: Input files and folders, each as a `Path` or as the name of a parameter that
                holds a path. A change to their content makes the result stale.

        Raises:
            SettingError: Both `ignore` and `key` are given.
            UnsupportedType: An option has the wrong type. The decorated function raises it for an
                argument that cannot be hashed, such as a socket.

        Example:
            >>> @cache.memoize(expire=300)
            ... def square(number):
            ...     print("computing")
            ...     return number * number
            >>> square(4), square(4)
            computing
            (16, 16)
        """
        from spillcache.recipes.memoize.decorator import Memoizer
        from spillcache.recipes.memoize.options import Options

        return Memoizer(self, Options(expire, tag, ignore, key, name, version, unless, files))

    def lock(self, name: Hashable, expire: Expire = 30, timeout: Expire = None) -> Lock:
        """Return a lock that works across threads and processes. It is not re-entrant.

        Args:
            name: Any value that could be a key. Locks do not clash with keys of the same name.
            expire: The seconds after which a hold ends, even if its holder is still working.
                None or `math.inf` means never.
            timeout: The most seconds to wait for the lock. None waits for ever.

        Raises:
            Timeout: On entering `with`, if `timeout` passed.
            LockNotHeld: On leaving `with`, if the hold had expired.

        Example:
            >>> with cache.lock("nightly-import", expire=600):
            ...     cache.lock("nightly-import").acquire(timeout=0)
            False
        """
        return Lock(Blocking(self), "lock", name, 1, expire, timeout)

    def semaphore(
        self, name: Hashable, limit: int, expire: Expire = 30, timeout: Expire = None
    ) -> Lock:
        """Like `lock`, but up to `limit` callers can hold it at a time."""
        return Lock(Blocking(self), "semaphore", name, limit, expire, timeout)

    def rate_limiter(
        self,
        name: Hashable,
        limit: int,
        per: float | timedelta = 1,
        burst: int | None = None,
        timeout: Expire = None,
    ) -> RateLimiter:
        """Return a token-bucket rate limiter that all processes share.

        Args:
            name: Any value that could be a key.
            limit: The permits that become available in each `per`.
            per: Seconds or a timedelta.
            burst: The most permits that can be saved up. By default `limit`.
            timeout: The most seconds to wait for a permit. None waits for ever.

        Raises:
            Timeout: On entering `with`, if no permit can come within `timeout`.

        Example:
            >>> logins = cache.rate_limiter(("login", "alice"), limit=2, per=60)
            >>> [logins.acquire(timeout=0) for _ in range(3)]
            [True, True, False]
        """
        return RateLimiter(Blocking(self), name, limit, per, burst, timeout)


def check_computation(fn: object, expire: Expire) -> None:
    """Refuse wrong arguments to `get_or_set` before anything is computed."""
    if not callable(fn):
        raise UnsupportedType(
            f"fn must be a function, not {type(fn).__name__}; store a ready value with add()"
        )
    if expire is not None:
        parse_expire(expire)
