"""The calls on the cache as a whole."""

from contextlib import AbstractContextManager
from types import TracebackType
from typing import Self, Unpack

from spillcache.api.base import Calls
from spillcache.paths import PathLike
from spillcache.setting_types import StoredSettings
from spillcache.settings import Settings
from spillcache.stats import Stats


class Admin(Calls):
    """docs/scaling.md says what each of these does on a server."""

    @property
    def directory(self) -> str:
        """The absolute path of the cache's directory, or a server's URL without its login."""
        return self._bound_backend.location

    @property
    def settings(self) -> Settings:
        """The stored settings that are in effect. On a server, those given to this handle."""
        return self._bound_backend.settings()

    def transact(self) -> AbstractContextManager[None]:
        """Start a transaction: a `with` block whose writes all take effect at its end.

        If the block raises, none of them does. Other writers wait until it ends, so keep it short,
        and do not `await` in it. Readers do not wait, and see the old values meanwhile. On a server
        only other transactions wait.

        Raises:
            Timeout: Another writer held the cache for longer than the `timeout` setting.
            ValueTooLarge: The block wrote more than one transaction may; see docs/api.md.
            Conflict: On a server, another call changed a key that the block had used.

        Example:
            >>> with cache.transact():
            ...     cache["stock"] = 2
            ...     cache["sold"] = 1
            >>> cache.get_many(["stock", "sold"])
            {'stock': 2, 'sold': 1}
        """
        return self._bound_backend.transaction()

    def stats(self) -> Stats:
        """Return the counts and sizes of all processes together, or of all a server's clients.

        Example:
            >>> cache.get("absent")
            >>> cache.stats().misses
            1
        """
        return self._bound_backend.stats()

    def sync(self) -> None:
        """Flush to disk every write that has returned, in any process.

        Those writes then survive a power cut. On a server this does nothing.
        """
        self._bound_backend.sync()

    def compact(self) -> None:
        """Free the RAM and disk that expired, deleted and overwritten values still take.

        Background maintenance does this too, in its own time. On a server this does nothing.
        """
        self._bound_backend.compact()

    def configure(self, **settings: Unpack[StoredSettings]) -> None:
        """Change stored settings, for all processes. A lowered limit takes effect at once.

        Args:
            **settings: Any of the stored settings in docs/settings.md.

        Raises:
            SettingError: A name or a value is wrong, or the cache is on a server.

        Example:
            >>> cache.configure(max_entries=1000)
            >>> cache.settings.max_entries
            1000
        """
        self._bound_backend.configure(settings)

    def backup(self, directory: PathLike) -> None:
        """Copy the cache, as it is at one instant, while writers go on. The copy is a cache too.

        Args:
            directory: Where to put the copy. It is created if need be.

        Raises:
            SettingError: `directory` already holds a cache or is writable by every user, or this
                cache is on a server.
            StorageError: The copy cannot be written.

        Example:
            >>> cache["greeting"] = "hello"
            >>> cache.backup("copy")
            >>> with Cache("copy", readonly=True) as copy:
            ...     copy["greeting"]
            'hello'
        """
        self._bound_backend.backup(directory)

    def close(self) -> None:
        """Close this handle. Closing the process's last one syncs the cache and detaches from it.

        A later call on the handle opens it again, unless the cache was temporary. On a server, this
        closes the idle connections.
        """
        self._bound_backend.close(by_view=self._root is not None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.directory!r})"
