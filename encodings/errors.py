"""The exceptions. They sit in the lowest layer because every layer raises them."""


class SpillcacheError(Exception):
    """The base of every error that spillcache raises."""


class Timeout(SpillcacheError, TimeoutError):
    """Another writer, or a stopped process, held the cache for longer than `timeout`."""


class CacheFull(SpillcacheError, MemoryError):
    """A limit is reached and the eviction policy may not free enough."""


class StorageError(SpillcacheError, OSError):
    """The directory or one of its files cannot be used. `errno` has the system's reason."""


class DiskFull(StorageError):
    """The filesystem has no room. Reads and deletes still work."""


class Damaged(StorageError):
    """Stored bytes failed their check, and the handle has `on_damage="raise"`."""


class ReadOnly(StorageError, PermissionError):
    """A write was asked of a handle opened with `readonly=True`."""


class ValueTooLarge(SpillcacheError, ValueError):
    """A key, tag or value is over a limit of size or nesting."""


class UnsupportedType(SpillcacheError, TypeError):
    """A key or value is of a type that this handle cannot store."""


class WrongType(SpillcacheError, TypeError):
    """The call does not apply to what the key holds."""


class SettingError(SpillcacheError, ValueError):
    """A setting or an argument has a wrong name or value."""


class Unreadable(Exception):
    """Intact stored bytes that this handle may not or cannot rebuild. Callers see a miss."""
