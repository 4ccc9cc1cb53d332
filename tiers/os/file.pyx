"""Open files, and the hook that all I/O passes, through which tests watch it and make it fail.

Without a hook nothing here runs Python code, so it may be used under the writer lock. A descriptor
is closed when the last reference to its File goes, so never while a thread is still reading it.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.errno cimport EAGAIN, EINTR, ENOENT, errno
from posix.stat cimport struct_stat
from posix.uio cimport iovec, preadv
from posix.unistd cimport close, ftruncate, pread, pwrite

from spillcache.tiers.os.machine cimport at_once, sync_data

import os
from collections import namedtuple
from errno import EACCES, EDQUOT, EFBIG, ENOSPC

from spillcache.encodings.errors import DiskFull, StorageError


cdef extern from "<fcntl.h>" nogil:
    enum: O_CLOEXEC, O_NOFOLLOW, O_NONBLOCK, O_RDONLY, O_RDWR
    int openat(int directory_fd, const char* name, int flags)

cdef extern from "<sys/stat.h>" nogil:
    int fstatat(int directory_fd, const char* name, struct_stat* status, int flags)

cdef extern from * nogil:
    "int getdtablesize(void);  /* which a Mac's headers hide from strictly POSIX programs */"
    int getdtablesize()

cdef extern from "machine.h" nogil:
    const bint SC_IS_LINUX
    void sc_filesystem_type(int fd, char* name, size_t room)


cdef enum:
    LONGEST_TYPE_NAME = 32

USES_LINUX_CALLS = SC_IS_LINUX
RESERVE = "spillcache.reserve"  # see files/reserve.py

# A filesystem's bytes. `free` leaves out those that are reserved for root.
DiskSpace = namedtuple("DiskSpace", "free total")

cdef uint8_t zeros[BURST_FILL_SIZE]
cdef object hook = None
cdef object write_watcher = None


def set_hook(function):
    """Have `function(action, path)` called before each I/O call. It may raise OSError."""
    global hook
    hook = function


def set_write_watcher(function):
    """Have `function(path, offset, size)` called after each plain write that succeeds."""
    global write_watcher
    write_watcher = function


cpdef announce(str action, str path):
    """Tell the hook, if there is one, of an I/O call that is about to be made."""
    if hook is not None:
        try:
            hook(action, path)
        except OSError as error:
            raise failure(error.errno, action, path) from None


cpdef failure(int number, str action, str path):
    """The error to raise for an I/O call that failed with errno `number`."""
    reason = f"cannot {action}: {os.strerror(number)}"
    if number in (ENOSPC, EDQUOT, EFBIG):
        return DiskFull(number, f"{reason}; free some space or lower flash_limit", path)
    if number == EACCES:
        reason += "; give this user access with chmod or chown"
    return StorageError(number, reason, path)


def perform(str action, str path, function, *args, **kwargs):
    """Announce an I/O call and make it. An OSError is raised as StorageError or DiskFull."""
    announce(action, path)
    try:
        return function(*args, **kwargs)
    except OSError as error:
        raise failure(error.errno, action, path) from None


def most_open_files():
    """How many descriptors this process can have. On macOS that may be under its soft limit."""
    return getdtablesize()


cpdef str file_name(str kind, uint64_t id):
    return f"spillcache-{id:016x}.{kind}"


@cython.final
cdef class File:
    """Owns a descriptor."""

    def __cinit__(self, int fd, str path):
        self.fd = fd
        self.path = path

    def __dealloc__(self):
        if self.is_retired:  # the last close of a removed file frees its pages and blocks
            with nogil:
                close(self.fd)
        else:
            close(self.fd)

    cdef Py_ssize_t read_into(self, uint64_t offset, uint8_t* target, size_t size) except -1:
        """Read without the GIL. Returns less than `size` only at the end of the file."""
        cdef size_t done = 0
        cdef Py_ssize_t step = 1
        cdef int error = 0
        announce("read", self.path)
        with nogil:
            while done < size and step and not error:
                step = pread(self.fd, target + done, at_once(size - done), offset + done)
                if step >= 0:
                    done += step
                elif errno != EINTR:
                    error = errno
        if error:
            raise failure(error, "read", self.path)
        return done

    cdef bint read_with_prefix(
        self, uint64_t offset, uint64_t* prefix, uint8_t* target, size_t size
    ) except -1:
        """Read a word and the `size` bytes after it, mostly in one call. False at the end."""
        cdef iovec pieces[2]
        cdef Py_ssize_t done
        cdef int error
        pieces[0].iov_base, pieces[0].iov_len = prefix, 8
        pieces[1].iov_base, pieces[1].iov_len = target, at_once(size)
        announce("read", self.path)
        with nogil:
            done = preadv(self.fd, pieces, 2, offset)
            error = errno
        if done < 0 and error != EINTR:
            raise failure(error, "read", self.path)
        if done < 8:
            done = self.read_into(offset, <uint8_t*>prefix, 8)
        if 8 <= done < 8 + <Py_ssize_t>size:
            done += self.read_into(offset + done, target + done - 8, size + 8 - done)
        return done == 8 + <Py_ssize_t>size

    cdef int write_from(
        self, uint64_t offset, const uint8_t* source, size_t size, bint yields
    ) except -1:
        """Write all of `source`, without the GIL if `yields`."""
        cdef int error
        announce("write", self.path)
        if yields:
            with nogil:
                error = write_all(self.fd, offset, source, size)
        else:
            error = write_all(self.fd, offset, source, size)
        if error:
            raise failure(error, "write", self.path)
        if write_watcher is not None:
            write_watcher(self.path, offset, size)
        return 0

    cdef int write_zeros(self, uint64_t offset, uint64_t size) except -1:
        cdef uint64_t step
        while size:
            step = min(size, BURST_FILL_SIZE - offset % BURST_FILL_SIZE)
            self.write_from(offset, zeros, step, False)
            offset += step
            size -= step
        return 0

    def read(self, uint64_t offset, size_t size):
        """Up to `size` bytes from `offset`."""
        cdef bytes data = PyBytes_FromStringAndSize(NULL, size)
        return data[:self.read_into(offset, <uint8_t*>PyBytes_AS_STRING(data), size)]

    def write(self, uint64_t offset, const uint8_t[::1] data):
        self.write_from(offset, &data[0], data.shape[0], True)

    def size(self):
        return perform("stat", self.path, os.fstat, self.fd).st_size

    cpdef truncate(self, uint64_t size):
        announce("truncate", self.path)
        if ftruncate(self.fd, size):
            raise failure(errno, "truncate", self.path)

    cpdef sync(self):
        cdef int error = EINTR
        announce("sync", self.path)
        with nogil:
            while error == EINTR:
                error = errno if sync_data(self.fd) else 0
        if error:
            raise failure(error, "sync", self.path)


cdef int write_all(int fd, uint64_t offset, const uint8_t* source, size_t size) noexcept nogil:
    cdef Py_ssize_t step
    while size:
        step = pwrite(fd, source, at_once(size), offset)
        if step >= 0:
            source += step
            offset += step
            size -= step
        elif errno != EINTR:
            return errno
    return 0


cdef class Folder:
    """An open directory, whose files are found through its descriptor whatever its path becomes."""

    def __init__(self, File handle not None, bint readonly):
        self.handle = handle
        self.path = handle.path
        self.readonly = readonly

    cpdef File open(self, str name):
        """The file called `name`, or None if there is none.

        The name is looked up again once the file is open. So whoever renames a file, and then finds
        that nobody has it open, can be sure that no call in flight will return it.
        """
        cdef int access = O_RDONLY if self.readonly else O_RDWR
        cdef const char* encoded = PyUnicode_AsUTF8(name)
        cdef int fd = -1, error = EINTR
        cdef struct_stat status
        path = f"{self.path}/{name}"
        announce("open", path)
        with nogil:
            while error == EINTR:
                fd = openat(self.handle.fd, encoded, access | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)
                error = errno if fd < 0 else 0
            if error in (0, EAGAIN) and fstatat(self.handle.fd, encoded, &status, 0):
                if errno == ENOENT:
                    error = ENOENT
                    close(fd)
        if error == ENOENT:
            return None
        if error:
            raise failure(error, "open", path)
        return File(fd, path)

    cpdef bint make_room_to_overwrite(self) except -1:
        """Give the disk a piece of the reserve. False if that is spent, or could not help.

        Where the filesystem copies on write, or a copy shares our blocks, even overwriting a file
        takes new ones.
        """
        cdef File reserve = None if self.maps_writes else self.open(RESERVE)
        cdef Py_ssize_t held = reserve.size() if reserve is not None else 0
        if held:
            reserve.truncate(max(held - FILL_SIZE, 0))
        return held != 0

    def filesystem_type(self):
        """As macOS names it, or "remote". It is "" on other systems."""
        cdef char name[LONGEST_TYPE_NAME]
        sc_filesystem_type(self.handle.fd, name, sizeof(name))
        return name.decode(errors="replace")

    def space(self):
        """The filesystem's DiskSpace, or None if it does not tell, as a ramfs does not."""
        try:
            status = os.fstatvfs(self.handle.fd)
        except OSError:
            return None
        if not status.f_blocks:
            return None
        return DiskSpace(status.f_bavail * status.f_frsize, status.f_blocks * status.f_frsize)
