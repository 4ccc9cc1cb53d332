"""File locks that a forked child does not keep, and real threads under gevent."""

import _thread
import os
import sys
from typing import Any


def native(name: str) -> Any:
    """A name of the `_thread` module, as it was before gevent replaced it."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)


no_fork = native("RLock")()
"""Held over short steps that a child must not inherit half done."""

_open_locks: set["LockFile"] = set()


class LockFile:
    """A descriptor to take file locks on.

    A child closes its copy at once. Otherwise the locks would outlive a killed parent.
    """

    def __init__(self, name: str, flags: int, dir_fd: int) -> None:
        with no_fork:
            self.fd = os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=dir_fd)
            _open_locks.add(self)

    def close(self) -> None:
        """Close, which drops the locks."""
        with no_fork:
            if self in _open_locks:
                _open_locks.remove(self)
                os.close(self.fd)
                self.fd = -1


def _in_child() -> None:
    for lock in list(_open_locks):
        lock.close()
    no_fork.release()


os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_in_child
)
