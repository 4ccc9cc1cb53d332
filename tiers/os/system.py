"""What differs between systems: a plain POSIX form, and what Linux does better."""

import errno
import fcntl
import mmap
import os
import signal
import struct
import sys
from contextlib import suppress

from spillcache.tiers.os import flock
from spillcache.tiers.os.file import USES_LINUX_CALLS, File, Folder, perform
from spillcache.tiers.os.forking import LockFile

PAGE_SIZE = mmap.PAGESIZE
PEER_PREFIX = "spillcache-peer-"
FIRST_HOLDER_TOKEN = 1 << 60
"""Tokens from here on only show that a holder of leases is alive. They do not count as peers."""
FIRST_REQUEST_TOKEN = 1 << 61
"""Tokens from here on stand for a request to move the region. Several processes may show one."""

_NETWORKED = ("nfs", "nfs4", "cifs", "smb3", "smbfs", "ceph", "afs", "lustre", "fuse.sshfs")
_PASSED_THROUGH = ("fuse", "virtiofs", "9p", "vboxsf", "prl_fs", "fakeowner", "gfs2", "ocfs2")
_MAC_FUSE = ("macfuse", "osxfuse")  # a driver may add its own name
# Not XFS: `cp` shares a file's blocks with its copy, after which a write needs new ones.
_WRITES_IN_PLACE = ("ext2", "ext3", "ext4", "tmpfs")
_GET_INODE_FLAGS, _EXT4_EXTENTS = 0x80086601, 0x80000  # FS_IOC_GETFLAGS and FS_EXTENT_FL


class Posix:
    """The portable form. It tells who is attached by `flock` on one file for each process.

    A process is known by a random liveness token and never by its id, which containers reuse.
    """

    has_shared_memory = False
    has_futex = False
    has_file_leases = False

    def join(self, folder: Folder, token: int) -> LockFile:
        """Show `token` as attached until the result is closed. Under the directory lock."""
        self.remove_dead_peers(folder)
        lock = LockFile(_peer_name(token), os.O_RDONLY | os.O_CREAT, folder.handle.fd)
        os.fchmod(lock.fd, 0o444)
        flock.lock_exclusive(lock.fd)
        return lock

    def files_of(self, token: int) -> tuple[str, ...]:
        """The files without which others could not see that `token` has joined."""
        return (_peer_name(token),)

    def is_alive(self, folder: Folder, token: int) -> bool:
        """Whether the process that joined with `token` is still attached."""
        try:
            lock = LockFile(_peer_name(token), os.O_RDONLY, folder.handle.fd)
        except FileNotFoundError:
            return False
        try:
            return not flock.try_lock_shared(lock.fd)
        finally:
            lock.close()

    def has_peers(self, folder: Folder, own_token: int = 0) -> bool:
        """Whether any process but that of `own_token` is attached."""
        return any(
            token != own_token and token < FIRST_HOLDER_TOKEN and self.is_alive(folder, token)
            for token in _peer_tokens(folder)
        )

    def dead_peers(self, folder: Folder) -> list[int]:
        """The tokens that have ended and left a file. Sure only under the directory lock."""
        return [token for token in _peer_tokens(folder) if not self.is_alive(folder, token)]

    def remove_dead_peers(self, folder: Folder) -> None:
        """Remove those files. Under the directory lock."""
        for token in self.dead_peers(folder):
            with suppress(OSError):
                os.unlink(_peer_name(token), dir_fd=folder.handle.fd)

    def path_in(self, folder: Folder, name: str) -> str:
        """A path for a library that takes no directory descriptor."""
        return os.path.join(folder.path, name)

    def filesystem(self, folder: Folder) -> str:
        """The type of the filesystem, or "" if that cannot be told."""
        return folder.filesystem_type()

    def mount_id(self, folder: Folder) -> str:
        """A name that is the same only for processes that share the folder's locks and pages."""
        return f"{os.fstat(folder.handle.fd).st_dev} {self._boot_id()}"

    def _boot_id(self) -> str:
        return os.uname().nodename

    def for_folder(self, folder: Folder) -> "Posix":
        """This form, or a plainer one if the kernel lacks what it needs."""
        return self

    def is_unshared(self, file: File) -> bool:
        """Whether `file` is sure to have no other name, descriptor or mapping, in any process."""
        return False

    def allocate(self, file: File, start: int, end: int) -> None:
        """Take disk blocks for a range that holds nothing yet."""
        zeros = bytes(1 << 16)
        for offset in range(start, end, len(zeros)):
            file.write(offset, zeros[: end - offset])


class PlainLinux(Posix):
    """Linux without open-file-description locks, such as gVisor before 2023."""

    has_futex = True

    def path_in(self, folder: Folder, name: str) -> str:
        through_descriptor = f"/proc/self/fd/{folder.handle.fd}"
        if os.path.isdir(through_descriptor):
            return f"{through_descriptor}/{name}"
        return super().path_in(folder, name)

    def filesystem(self, folder: Folder) -> str:
        try:
            with open(f"/proc/self/fdinfo/{folder.handle.fd}", "rb") as info:
                mount = info.read().partition(b"mnt_id:")[2].split()[0]
            with open("/proc/self/mountinfo", "rb") as mounts:
                line = next(line for line in mounts if line.startswith(mount + b" "))
        except (OSError, IndexError, StopIteration):
            return ""
        return line.partition(b" - ")[2].split()[0].decode()

    def _boot_id(self) -> str:
        with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
            return file.read()
        return super()._boot_id()

    def allocate(self, file: File, start: int, end: int) -> None:
        try:
            perform("allocate", file.path, os.posix_fallocate, file.fd, start, end - start)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise
            super().allocate(file, start, end)


class Linux(PlainLinux):
    """Tells who is attached by locks on bytes of the directory itself: no file can go missing."""

    has_shared_memory = True
    has_file_leases = True
    _FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid

    def for_folder(self, folder: Folder) -> Posix:
        try:
            self._is_locked(folder, 0, 1)
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
                return PlainLinux()
        return self

    def join(self, folder: Folder, token: int) -> LockFile:
        lock = LockFile(".", os.O_RDONLY, folder.handle.fd)
        fcntl.fcntl(lock.fd, fcntl.F_OFD_SETLK, self._FLOCK.pack(fcntl.F_RDLCK, 0, token, 1, 0))
        return lock

    def files_of(self, token: int) -> tuple[str, ...]:
        return ()

    def is_alive(self, folder: Folder, token: int) -> bool:
        return self._is_locked(folder, token, 1)

    def has_peers(self, folder: Folder, own_token: int = 0) -> bool:
        return self._is_locked(folder, own_token + 1, FIRST_HOLDER_TOKEN - own_token - 1) or (
            own_token > 0 and self._is_locked(folder, 0, own_token)
        )

    def dead_peers(self, folder: Folder) -> list[int]:
        return []

    def is_unshared(self, file: File) -> bool:
        # Only such a file can get a write lease. An open in the instant that the lease lasts sends
        # us a signal, so choose one that is ignored by default.
        try:
            fcntl.fcntl(file.fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file.fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file.fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return os.fstat(file.fd).st_nlink == 1
        except OSError:
            return False

    def _is_locked(self, folder: Folder, start: int, length: int) -> bool:
        asked = self._FLOCK.pack(fcntl.F_WRLCK, 0, start, length, 0)
        answer = fcntl.fcntl(folder.handle.fd, fcntl.F_OFD_GETLK, asked)
        return bool(self._FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def list_directory(folder: Folder) -> list[str]:
    """The names in a directory, read through a descriptor whose offset no other thread shares."""
    fd = os.open(".", os.O_RDONLY, dir_fd=folder.handle.fd)
    try:
        return os.listdir(fd)
    finally:
        os.close(fd)


def is_networked(filesystem: str) -> bool:
    """Whether a type of filesystem is remote, so that its locks and mappings cannot be trusted."""
    return filesystem in _NETWORKED or filesystem == "remote"


def is_passed_through(filesystem: str) -> bool:
    """Whether a type of filesystem may show one folder in mounts that share no locks or pages."""
    return filesystem.partition(".")[0] in _PASSED_THROUGH or filesystem.startswith(_MAC_FUSE)


def writes_in_place(folder: Folder, filesystem: str) -> bool:
    """Whether the filesystem of a writable folder can overwrite a block even when it is full.

    Only then is it safe to write through a mapping, where a lack of space would be SIGBUS.
    """
    return filesystem in _WRITES_IN_PLACE or (filesystem == "overlay" and _is_on_ext4(folder))


def can_recycle(form: Posix, filesystem: str) -> bool:
    """Whether it is safe, and pays, to write over a file in place of making a new one.

    Not on an overlay, where `is_unshared` would not see a mapping.
    """
    return form.has_file_leases and filesystem in _WRITES_IN_PLACE


def _is_on_ext4(folder: Folder) -> bool:
    """Whether an overlay keeps a folder's files on ext4, as a flag that only ext4 has shows."""
    try:
        os.utime(folder.handle.fd)  # brings the folder up from a lower layer, which may differ
        flags = fcntl.ioctl(folder.handle.fd, _GET_INODE_FLAGS, bytes(8))
    except OSError:
        return False
    return bool(int.from_bytes(flags[:4], sys.byteorder) & _EXT4_EXTENTS)


def private_pages(size: int) -> memoryview:
    """A buffer that goes back to the system when it is dropped. The C allocator might keep it."""
    return memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))


def shared_pages(size: int) -> memoryview:
    """A zeroed buffer that forked children share with their parent."""
    return memoryview(mmap.mmap(-1, size, flags=mmap.MAP_SHARED))


def _peer_tokens(folder: Folder) -> list[int]:
    names = (it for it in list_directory(folder) if it.startswith(PEER_PREFIX))
    digits = (name.removeprefix(PEER_PREFIX) for name in names)
    return [int(it, 16) for it in digits if len(it) == 16 and not it.strip("0123456789abcdef")]


def _peer_name(token: int) -> str:
    return f"{PEER_PREFIX}{token:016x}"


current: Posix = Linux() if USES_LINUX_CALLS else Posix()
