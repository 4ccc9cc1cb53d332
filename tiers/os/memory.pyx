"""The memory behind a region: System V shared memory, a mapped file, or private pages."""

cimport cython
from libc.errno cimport errno
from libc.stdlib cimport free, malloc
from posix.mman cimport (
    MADV_DONTNEED, MAP_ANON, MAP_FAILED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE,
    mmap, munmap,
)

from spillcache.tiers.os.machine cimport MAP_NORESERVE, discard_private_pages

import os


cdef extern from "machine.h" nogil:
    enum: IPC_PRIVATE, IPC_CREAT, IPC_RMID, IPC_SET, IPC_STAT, SHM_NORESERVE
    enum: MADV_REMOVE

    struct ipc_perm:
        unsigned int uid, gid, mode

    struct shmid_ds:
        ipc_perm shm_perm
        size_t shm_segsz

    int shmget(int key, size_t size, int flags)
    void* shmat(int id, const void* address, int flags)
    int shmdt(const void* address)
    int shmctl(int id, int command, shmid_ds* status)
    int allocate_blocks "sc_allocate"(int fd, uint64_t offset, uint64_t size)
    void advise_within "sc_advise_within"(void* start, size_t size, int advice)


def return_freed_pages(size_t size):
    """Give the system the pages of a block of `size` bytes that this thread has just freed.

    The C allocator keeps them otherwise. So allocate that size again, which is likely to give the
    same block, and discard its pages. `malloc_trim` would walk the whole application's heap.
    """
    cdef void* block = malloc(size)
    if block != NULL:
        discard_private_pages(block, size)
    free(block)


cdef os_error(int number):
    return OSError(number, os.strerror(number))


@cython.final
cdef class Memory:
    """A mapping that lasts as long as the object. Pages come lazily, and start as zeros."""

    def __cinit__(self):
        self.shm_id = self.fd = -1

    def __dealloc__(self):
        if self.shm_id >= 0:
            shmdt(self.start)
        elif self.start != NULL:
            munmap(self.start, self.size)

    @staticmethod
    def create_shared(uint64_t size, unsigned int mode, unsigned int uid, unsigned int gid):
        """New System V memory, which the kernel frees when the last process lets go of it."""
        cdef shmid_ds status
        cdef int id = shmget(IPC_PRIVATE, size, IPC_CREAT | SHM_NORESERVE | 0o600)
        if id < 0:
            raise os_error(errno)
        try:
            memory = Memory.attach_shared(id)
        finally:
            shmctl(id, IPC_RMID, NULL)
        status.shm_perm.uid = uid
        status.shm_perm.gid = gid
        status.shm_perm.mode = mode
        if shmctl(id, IPC_SET, &status):
            raise os_error(errno)
        return memory

    @staticmethod
    def attach_shared(int id):
        cdef Memory memory = Memory()
        cdef shmid_ds status
        cdef void* start = shmat(id, NULL, 0)
        if start == <void*>-1:
            raise os_error(errno)
        memory.start = <uint8_t*>start
        memory.shm_id = id
        if shmctl(id, IPC_STAT, &status):
            raise os_error(errno)
        memory.size = status.shm_segsz
        return memory

    @staticmethod
    def of_file(File file not None):
        cdef Memory memory = mapped(file.size(), MAP_SHARED, file.fd)
        memory.file = file
        return memory

    @staticmethod
    def private(uint64_t size):
        return mapped(size, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1)

    cdef int commit(self, uint64_t offset, uint64_t size) noexcept nogil:
        """Make a range safe to touch, which in a file takes disk blocks. Returns an errno."""
        return allocate_blocks(self.fd, offset, size) if self.fd >= 0 else 0

    cdef void release(self, uint64_t offset, uint64_t size) noexcept nogil:
        """Give pages back. A file keeps its blocks, as a slow reader may yet touch them."""
        cdef uint8_t* start = self.start + offset
        if self.shm_id < 0 and self.fd < 0:
            discard_private_pages(start, size)
        else:
            advise_within(start, size, MADV_REMOVE if self.shm_id >= 0 else MADV_DONTNEED)


cdef Memory mapped(uint64_t size, int flags, int fd):
    cdef Memory memory = Memory()
    cdef void* start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0)
    if start == MAP_FAILED:
        raise os_error(errno)
    memory.start = <uint8_t*>start
    memory.size = size
    memory.fd = fd
    return memory
