"""`Cache`: all the families of calls, and how a handle on a directory is opened."""

import os
from collections.abc import Mapping, MutableMapping
from typing import Any, Self, Unpack

from spillcache.api.base import backend_of, view_of
from spillcache.api.field_expiry import FieldExpiry
from spillcache.api.handle import Handle
from spillcache.api.mapping import MappingMethods
from spillcache.api.sorted_algebra import SortedAlgebra
from spillcache.api.sorted_sets import SortedSets
from spillcache.backend.base import Backend
from spillcache.encodings.errors import SettingError
from spillcache.encodings.values.codec import Codec
from spillcache.local.attachment import attachment_for
from spillcache.local.backend import LocalBackend
from spillcache.paths import PathLike, directory_path
from spillcache.recipes.mixin import Recipes
from spillcache.setting_types import AllSettings
from spillcache.settings import Options, split


class Cache(Recipes, MappingMethods, FieldExpiry, SortedSets, SortedAlgebra):
    """A persistent cache in a directory, shared by every thread and process that opens it.

    Keys and short values live in shared RAM, and larger values in a log on disk.

    Args:
        directory: Where the cache lives. It is created, with its parents, if need be.
        **settings: Any of docs/settings.md. The usual ones are `ram_limit` ("256MiB" by default),
            `flash_limit` ("4GiB"), `eviction` ("none" never drops a key), `durability` ("always"
            syncs every write), `default_expire`, `types` (your classes to store) and `readonly`.

    Raises:
        SettingError: A setting is wrong, or the directory is on NFS or writable by every user.
        StorageError: The directory cannot be created, read or written.

    Example:
        >>> with Cache("shop-cache", ram_limit="64MiB") as shop:
        ...     shop.set("greeting", "hello", expire=60)
        ...     shop.get("greeting")
        True
        'hello'

    Many calls share these parameters:

    - `key` is a str, bytes, int, float, bool, None or UUID, or a tuple of those, of up to 64 KiB.
    - `value` is any type in docs/values.md. Other types need `types`, `codecs` or `allow_pickle`.
    - `expire` is seconds or a timedelta. None means the `default_expire` setting, which is never
      by default. `math.inf` means never, and zero or less means at once.
    - `tag` labels a key for `keys(tag=...)` and `delete_tagged`. It has the types of a key.

    They also share these errors, all of which derive from `SpillcacheError`:

    - `UnsupportedType`: a key, value or argument has a type that cannot be used.
    - `ValueTooLarge`: a key or value is over its limit.
    - `WrongType`: the key holds another type than the call works on, such as a hash for `get`.
    - `Timeout`: another writer held the cache for longer than the `timeout` setting.
    - `CacheFull`, `DiskFull`: there is no room for a write, and nothing more may be evicted.
    - `ReadOnly`: the call writes, and the handle was opened with `readonly=True`.

    The calls on hashes, sets, sorted sets and lists follow redis-py; see docs/data-types.md. In
    the examples of the methods, `cache` is an empty `Cache`.
    """

    def __init__(self, directory: PathLike, **settings: Unpack[AllSettings]) -> None:
        self._use_directory(directory_path(directory), *split(settings)).open()

    def _use_directory(self, path: str, named: Mapping[str, Any], options: Options) -> LocalBackend:
        backend = LocalBackend.at(path, named, options)
        self._use_backend(backend, named, options)
        return backend

    def _use_backend(self, backend: Backend, named: Mapping[str, Any], options: Options) -> None:
        self._named, self._options = named, options
        size_limits = backend.values.size_limits
        self._bind_backend(
            backend,
            Codec(options.types, options.allow_pickle, options.secret, size_limits, options.codecs),
        )

    @classmethod
    def temporary(cls, **settings: Unpack[AllSettings]) -> Self:
        """Open a cache in a new temporary directory, which is removed when the cache is closed.

        `settings` are as for `Cache`, except that `durability` is "never" by default.
        """
        import tempfile

        path = tempfile.mkdtemp(prefix="spillcache-")
        attachment = attachment_for(path, readonly=False)
        attachment.is_temporary = True
        attachment.remover_pid = os.getpid()
        try:
            settings.setdefault("durability", "never")
            return cls(path, **settings)
        except BaseException:
            attachment.close_at_exit()
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        if self._root is not None:
            return view_of, (self._root, self._prefix)
        return _blank, (type(self),), self.__getstate__()

    def __getstate__(self) -> Any:
        is_temporary = local_backend_of(self).connection.attachment.is_temporary
        return self.directory, self._named, self._options, is_temporary

    def __setstate__(self, state: Any) -> None:
        path, named, options, is_temporary = state
        self._use_directory(path, named, options).connection.attachment.is_temporary |= is_temporary


# Registered and not inherited, so that `==` and `hash` stay those of the handle.
MutableMapping.register(Cache)


def _blank(cls: type[Cache]) -> Cache:
    return cls.__new__(cls)


def local_backend_of(cache: Handle) -> LocalBackend:
    """The backend of a cache in a directory. Raises SettingError for one on a server."""
    backend = backend_of(cache)
    if not isinstance(backend, LocalBackend):
        raise SettingError(
            f"this call needs a cache in a directory, and {backend.location} is a server"
        )
    return backend
