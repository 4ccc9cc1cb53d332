from libc.stdint cimport uint64_t

ctypedef uint64_t (*HashFunction)(const void* data, size_t size, uint64_t seed) noexcept nogil

cdef HashFunction xxh3
