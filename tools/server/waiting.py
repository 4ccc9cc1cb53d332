"""Commands that wait, which they do on timers and never on the loop."""

import time
from asyncio import AbstractEventLoop, TimerHandle
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from spillcache.core import kinds
from spillcache.encodings.errors import SpillcacheError
from spillcache.tools.server.commands.direct import Pop
from spillcache.tools.server.handles import set_patience
from spillcache.tools.server.view import Served

PATIENCE = 0.002
"""Seconds for which the loop itself waits for another writer, which is mostly done by then."""

_RETRY_SECONDS = 0.002
_POLL_SECONDS = 0.005
_POLL_SHARE = 0.1  # of the loop's time, however many keys are waited for


class Stalled:
    """The commands that found the cache held by another writer, in their order.

    While there are any, no call waits at all, so a stopped peer costs the loop one short wait.
    """

    def __init__(self, loop: AbstractEventLoop, cache: Served, timeout: float) -> None:
        self._loop, self._cache, self._timeout = loop, cache, timeout
        self._retries: deque[tuple[float, Callable[[bool], bool]]] = deque()

    def add(self, retry: Callable[[bool], bool]) -> None:
        """Call `retry(is_last_try)` until it returns True, which it must on the last try."""
        if not self._retries:
            set_patience(self._cache, 0)
            self._loop.call_later(_RETRY_SECONDS, self._retry)
        self._retries.append((time.monotonic() + self._timeout, retry))

    def _retry(self) -> None:
        for _ in range(len(self._retries)):
            deadline, retry = self._retries[0]
            if not retry(time.monotonic() >= deadline):
                break
            self._retries.popleft()
        if self._retries:
            self._loop.call_later(_RETRY_SECONDS, self._retry)
        else:
            set_patience(self._cache, PATIENCE)


class Popper(Protocol):
    """A client in a blocking pop."""

    def try_pop(self, pop: Pop) -> bool:
        """Make an attempt, and say whether the client has stopped waiting."""


class Blocked:
    """The clients in blocking pops. Any process may push, so their keys are polled."""

    def __init__(self, loop: AbstractEventLoop, cache: Served) -> None:
        self._loop, self._cache = loop, cache
        self._lines: dict[tuple[str, Any], dict[Popper, Pop]] = {}
        self._timer: TimerHandle | None = None

    def add(self, client: Popper, pop: Pop) -> None:
        """Put a client last in line for each of its keys."""
        for key in pop.keys:
            self._lines.setdefault((pop.type, key), {})[client] = pop
        if self._timer is None:
            self._timer = self._loop.call_later(_POLL_SECONDS, self._poll)

    def remove(self, client: Popper, pop: Pop) -> None:
        """Undo `add`."""
        for key in set(pop.keys):
            line = self._lines[pop.type, key]
            del line[client]
            if not line:
                del self._lines[pop.type, key]

    def _poll(self) -> None:
        started = time.monotonic()
        with suppress(SpillcacheError):  # the next poll tries again
            for place in list(self._lines):
                while (line := self._lines.get(place)) and self._holds(*place):
                    client, pop = next(iter(line.items()))
                    if not client.try_pop(pop):
                        break
        pause = max(_POLL_SECONDS, (time.monotonic() - started) / _POLL_SHARE)
        self._timer = self._loop.call_later(pause, self._poll) if self._lines else None

    def _holds(self, type_name: str, key: Any) -> bool:
        [kind] = self._cache.kinds_of([key])
        return kind is not None and kinds.type_of(kind) == type_name
