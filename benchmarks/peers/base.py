"""What the speed section asks of a store.

The unit is a whole loop, not one call. Each store writes its own loops, the way that its users
would, so no adapter sits between the clock and any of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

# A key is str or bytes, as the store prefers, and a value is bytes or a dict.
Keys = Sequence[Any]
Pairs = Sequence[tuple[Any, Any]]


class Peer(ABC):
    name: ClassVar[str]
    # Keys are encoded before the clock starts for a store that takes bytes.
    bytes_keys: ClassVar[bool] = False
    # A slow store holds all the keys too, but a turn times only some of its calls.
    slow: ClassVar[bool] = False
    # The server that must be on PATH, if any.
    program: ClassVar[str | None] = None

    def __init__(self, directory: Path, structured: bool, cleanup: ExitStack) -> None:
        """`structured` says that the values are dicts, which a store of bytes has to pickle."""
        self.structured = structured
        self.open(directory, cleanup)

    @abstractmethod
    def open(self, directory: Path, cleanup: ExitStack) -> None:
        """Start empty, and leave with `cleanup` whatever has to be closed."""

    @abstractmethod
    def set_each(self, pairs: Pairs) -> None:
        """One call a pair."""

    @abstractmethod
    def get_each(self, keys: Keys) -> object:
        """One call a key. Raise on a miss, and return the last value."""

    def load(self, pairs: Pairs) -> None:
        """Store the pairs by the quickest means. This is not timed."""
        self.set_each(pairs)
