"""The cache's directory: its checks, its lock, and the making and removing of our files in it."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spillcache.encodings.disk.headers import POSITION_LIMIT, SEGMENT_LIMIT
from spillcache.encodings.errors import DiskFull, SettingError, StorageError, Timeout
from spillcache.tiers.backoff import PeerWait
from spillcache.tiers.files import mount_claim
from spillcache.tiers.os import flock, system
from spillcache.tiers.os.file import RESERVE as RESERVE
from spillcache.tiers.os.file import File, Folder, failure, file_name, perform
from spillcache.tiers.os.forking import LockFile, in_child, notice
from spillcache.tiers.os.owner import current_owner

CATALOG = "spillcache.catalog"
REGION_ADDRESS = "spillcache.region"
RAM_FILE = "spillcache.ram"
KINDS = ("journal", "flash", "snapshot", "partial")
RECYCLABLE = "recycle"
"""The kind of a retired segment's file that waits to be used again. Nothing in it counts."""

# The lock that each owner holds or waits for, by directory and owner.
_locks: dict[object, LockFile] = {}
in_child(_locks.clear)


class Directory(Folder):
    """An open cache directory. Files in it that are not ours are never touched."""

    def __init__(self, path: str, readonly: bool, mode: int) -> None:
        super().__init__(_open(path, readonly, mode), readonly)
        self.system = system.current.for_folder(self)
        self.mode = mode
        self.joined_through: tuple[str, ...] = ()
        """The files that must be here for as long as this process shares the announced region."""
        self.claim: mount_claim.MountClaim | None = None
        self.status = os.fstat(self.handle.fd)
        filesystem = self.system.filesystem(self)
        self.maps_writes = not readonly and system.writes_in_place(self, filesystem)
        self.can_recycle = system.can_recycle(self.system, filesystem)
        self.is_passed_through = system.is_passed_through(filesystem)
        if system.is_networked(filesystem):
            raise SettingError(
                f"{path} is on a network filesystem ({filesystem}), where processes cannot share "
                "memory or trust locks; use a directory on a local disk"
            )
        if self.status.st_mode & stat.S_IWOTH and not readonly:
            raise SettingError(
                f"any user may write to {path}, and so could forge or remove its files; run "
                "`chmod o-w` on it, or name a new subdirectory of it"
            )
        if not readonly and not os.access(".", os.W_OK, dir_fd=self.handle.fd, effective_ids=True):
            raise StorageError(
                errno.EACCES,
                "cannot write to the cache directory: Permission denied or read-only filesystem; "
                "change its owner or permissions, or open it with readonly=True",
                path,
            )

    def claim_for_mount(self) -> None:
        """Raise StorageError if another mount has the cache open. Under the directory lock."""
        try:
            if self.is_passed_through:
                self.claim = self.claim or mount_claim.MountClaim(self, self.system.mount_id(self))
                self.claim.take(is_new_cache=not self.size_of(REGION_ADDRESS))
            elif mount_claim.exists(self) and not self.system.has_peers(self):
                mount_claim.take_back(self)
        except StorageError:
            raise
        except OSError as error:
            raise failure(error.errno or errno.EIO, "claim", self.path) from None

    def keep_claim(self, is_wanted: Callable[[], bool]) -> None:
        """Keep other mounts out for as long as `is_wanted()`."""
        if self.claim is not None:
            self.claim.keep(is_wanted)

    def is_at_path(self) -> bool:
        """Whether the path still leads to this cache.

        False if the directory was removed, replaced or emptied, or has passed to another mount. Any
        other error, such as a lack of permission, counts as True.
        """
        if self.claim is not None and self.claim.is_lost():
            return False
        try:
            for name in self.joined_through:
                os.stat(name, dir_fd=self.handle.fd)
            return os.path.samestat(os.stat(self.path), self.status)
        except OSError as error:
            return error.errno not in (errno.ENOENT, errno.ENOTDIR)

    def ids(self, kind: str) -> list[int]:
        """The ids of our files of one kind, in order."""
        ids = []
        limit = SEGMENT_LIMIT if kind == "flash" else POSITION_LIMIT
        for name in perform("list", self.path, system.list_directory, self):
            if name.startswith("spillcache-") and name.endswith(kind):
                with suppress(ValueError, OverflowError):
                    file_id = int(name[11:27], 16)
                    if 0 < file_id < limit and name == file_name(kind, file_id):
                        ids.append(file_id)
        return sorted(ids)

    def size_of(self, name: str) -> int:
        """A file's size, or 0 if it is gone."""
        try:
            return os.stat(name, dir_fd=self.handle.fd, follow_symlinks=False).st_size
        except FileNotFoundError:
            return 0
        except OSError as error:
            raise failure(error.errno or errno.EIO, "stat", f"{self.path}/{name}") from None

    def create(self, name: str) -> File:
        """A new file with the cache's permissions and the directory's owner."""
        path = f"{self.path}/{name}"
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        file = File(
            perform("create", path, os.open, name, flags, 0o600, dir_fd=self.handle.fd), path
        )
        self._hand_over(file)
        return file

    def open_or_create(self, name: str) -> File:
        """The file called `name`, made if it is missing."""
        while (file := self.open(name)) is None:
            try:
                return self.create(name)
            except StorageError as error:
                if error.errno != errno.EEXIST:
                    raise
        return file

    def _hand_over(self, file: File) -> None:
        """Give a file the cache's mode and the directory's group, and as root its owner too."""
        owner = self.status.st_uid if os.geteuid() == 0 else -1
        with suppress(OSError):  # not one of the group, or a filesystem without owners
            os.fchown(file.fd, owner, self.status.st_gid)
        with suppress(OSError):
            os.fchmod(file.fd, self.mode & 0o666)

    def apply_mode(self) -> None:
        """Give `mode` to the directory and to our files."""
        if stat.S_IMODE(self.status.st_mode) | stat.S_ISGID != self.mode | stat.S_ISGID:
            perform("change the mode of", self.path, os.fchmod, self.handle.fd, self.mode)
        names = [file_name(kind, file_id) for kind in KINDS for file_id in self.ids(kind)]
        for name in (*names, CATALOG, RESERVE, REGION_ADDRESS, RAM_FILE):
            if file := self.open(name):
                self._hand_over(file)

    def remove(self, name: str) -> None:
        """Remove a file, if it is there."""
        try:
            perform("remove", f"{self.path}/{name}", os.unlink, name, dir_fd=self.handle.fd)
        except StorageError as error:
            if error.errno != errno.ENOENT:
                raise

    def rename(self, name: str, new_name: str) -> None:
        """Rename a file, over any of that name."""
        fd = self.handle.fd
        path = f"{self.path}/{name}"
        perform("rename", path, os.rename, name, new_name, src_dir_fd=fd, dst_dir_fd=fd)

    def try_rename(self, name: str, new_name: str) -> bool:
        """As `rename`. False if the file is gone, or the disk has no room for the new name."""
        try:
            self.rename(name, new_name)
        except StorageError as error:
            if error.errno != errno.ENOENT and not isinstance(error, DiskFull):
                raise
            return False
        return True

    def open_unshared(self, name: str) -> File | None:
        """A file to write over, with the permissions of a new one. None if others can read it."""
        file = self.open(name)
        if file is None or not self.system.is_unshared(file):
            return None
        self._hand_over(file)
        return file

    @contextmanager
    def locked(self, timeout: float, reentrant: bool = True) -> Iterator[None]:
        """Hold the directory lock, which orders opening, closing and changes to the catalog.

        A signal handler or a finalizer that interrupts the holder shares its lock, or gets Timeout
        if `reentrant` is false.
        """
        notice()
        key = (self.status.st_dev, self.status.st_ino, current_owner())
        outer = _locks.get(key)  # set if this call has interrupted another of the same owner
        if outer and outer.fd < 0:
            outer = None
        if outer and not reentrant:
            raise Timeout(f"{self.path} cannot be opened or closed from inside its own maintenance")
        lock = outer or perform("lock", self.path, LockFile, ".", os.O_RDONLY, self.handle.fd)
        try:
            _locks[key] = lock
            wait = PeerWait(timeout)
            while not self._try_lock(lock):
                wait.sleep_or_raise("the directory lock", self.path)
            yield
        finally:
            if not outer:
                try:
                    lock.close()
                finally:  # Ctrl-C may come between the two
                    _locks.pop(key, None)

    def _try_lock(self, lock: LockFile) -> bool:
        try:
            return flock.try_lock_exclusive(lock.fd)
        except OSError as error:
            raise failure(error.errno or errno.EIO, "lock", self.path) from None


def _open(path: str, readonly: bool, mode: int) -> File:
    try:
        if not readonly and not os.path.lexists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with suppress(FileExistsError):
                os.mkdir(path, mode & 0o700)
                os.chmod(path, mode)
                _sync_parent(path)
        return File(os.open(path, os.O_RDONLY | os.O_DIRECTORY), path)
    except OSError as error:
        number = errno.ENOTDIR if error.errno == errno.EEXIST else error.errno or 0
        remedy = {
            errno.ENOTDIR: "a cache needs a directory, and this path or a part of it is a file",
            errno.ENOENT: "check the path; readonly=True creates nothing",
        }.get(number) or _access_remedy(number, path, readonly)
        reason = f"cannot open the cache directory: {os.strerror(number)}; {remedy}"
        raise type(failure(number, "open", path))(number, reason, path) from None


def _access_remedy(number: int, path: str, readonly: bool) -> str:
    if number == errno.EACCES and os.path.exists(path):
        found = os.stat(path)
        return (
            f"it has owner {found.st_uid}, group {found.st_gid} and mode "
            f"{stat.S_IMODE(found.st_mode):o}, so give this user access with chmod -R or chown -R"
        )
    return f"name a directory that this user may {'read' if readonly else 'create or write to'}"


def _sync_parent(path: str) -> None:
    with suppress(PermissionError):  # a parent that we may write to but not read
        File(os.open(os.path.dirname(path), os.O_RDONLY), os.path.dirname(path)).sync()
