# Little-endian unsigned integers of 1 to 8 bytes, at any alignment.
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy


cdef inline uint64_t get_uint(const uint8_t* source, size_t size) noexcept nogil:
    cdef uint64_t value = 0
    memcpy(&value, source, size)
    return value


cdef inline void put_uint(uint8_t* target, uint64_t value, size_t size) noexcept nogil:
    memcpy(target, &value, size)
