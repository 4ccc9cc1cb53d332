"""Reference eviction policies, exact and with no regard for memory."""

from collections import OrderedDict, deque
from typing import Protocol


class Policy(Protocol):
    def request(self, key: int) -> bool:
        """Whether the key was a hit. After a miss it is admitted."""


class Lru:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._keys: OrderedDict[int, None] = OrderedDict()

    def request(self, key: int) -> bool:
        if key in self._keys:
            self._keys.move_to_end(key)
            return True
        if len(self._keys) == self._capacity:
            self._keys.popitem(last=False)
        self._keys[key] = None
        return False


class S3Fifo:
    """S3-FIFO (Yang and others, SOSP 2023): a small queue, a main queue and a queue of ghosts."""

    MAX_USES = 3  # Two bits a key.
    USES_TO_PROMOTE = 2  # Hits that a key needs, while in the small queue, to move to the main one.

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._main_capacity = capacity - max(1, capacity // 10)
        self._small: deque[int] = deque()
        self._main: deque[int] = deque()
        self._ghosts: OrderedDict[int, None] = OrderedDict()
        self._uses: dict[int, int] = {}

    def request(self, key: int) -> bool:
        uses = self._uses.get(key)
        if uses is not None:
            if uses < self.MAX_USES:
                self._uses[key] = uses + 1
            return True
        queue = self._main if key in self._ghosts else self._small
        self._ghosts.pop(key, None)
        while len(self._uses) >= self._capacity:
            if len(self._main) > self._main_capacity:
                self._advance_main()
            else:
                self._advance_small()
        queue.append(key)
        self._uses[key] = 0
        return False

    def _advance_small(self) -> None:
        key = self._small.popleft()
        if self._uses[key] >= self.USES_TO_PROMOTE:
            self._uses[key] = 0
            self._main.append(key)
            return
        del self._uses[key]
        self._ghosts[key] = None
        if len(self._ghosts) > self._main_capacity:
            self._ghosts.popitem(last=False)

    def _advance_main(self) -> None:
        key = self._main.popleft()
        if self._uses[key]:
            self._uses[key] -= 1
            self._main.append(key)
        else:
            del self._uses[key]
