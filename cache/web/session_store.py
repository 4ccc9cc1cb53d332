"""Where a site keeps its sessions."""

import math
import time
from collections.abc import Callable, Hashable
from datetime import timedelta
from typing import Any, TypeVar

from spillcache.cache import Cache
from spillcache.encodings.errors import SettingError, UnsupportedType
from spillcache.settings import NEVER, parse_expire
from spillcache.web.local_sessions import EvictionWatch, LocalSessions
from spillcache.web.opener import Opener
from spillcache.web.session_backend import Backend
from spillcache.web.session_ids import NAMESPACE

Result = TypeVar("Result")
Duration = float | timedelta | None

# A login's digest or a token is over the usual 64 bytes, and would take a session out of its
# listpack: more RAM, and slower.
_DEFAULTS = {"hash_max_listpack_value": 256}


def seconds_of(name: str, duration: Duration) -> float:
    """A positive length of time, with `math.inf` for None."""
    try:
        milliseconds = NEVER if duration is None else parse_expire(duration)
    except (SettingError, UnsupportedType):
        milliseconds = 0
    if not milliseconds:
        raise SettingError(
            f"{name} cannot be {duration!r}: give a positive number of seconds, a timedelta or None"
        )
    return math.inf if milliseconds == NEVER else milliseconds / 1000


class Sessions:
    """Hands out the `Backend` for a location, which is opened on first use."""

    def __init__(
        self,
        location: object,
        *,
        max_lifetime: Duration = None,
        namespace: Hashable = NAMESPACE,
        **settings: Any,
    ) -> None:
        if "default_expire" in settings:
            raise SettingError(
                "default_expire does not apply to sessions: set the framework's session lifetime, "
                "or max_lifetime"
            )
        self._max_seconds = seconds_of("max_lifetime", max_lifetime)
        self._opener = Opener(location, namespace, _DEFAULTS | settings)
        self._watch = EvictionWatch()
        self.options = self._opener.options

    def _over(self, cache: Cache) -> Backend:
        return LocalSessions(cache, self._max_seconds, self.options.clock or time.time, self._watch)

    def backend(self) -> Backend:
        """The backend, for code that may block."""
        return self._over(self._opener.cache())

    async def run(self, call: Callable[[Backend], Result]) -> Result:
        """Use the backend from an event loop. `call` may start twice, so it must write once."""
        return await self._opener.run(lambda cache: call(self._over(cache)))
