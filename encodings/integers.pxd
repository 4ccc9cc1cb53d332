# Integers of any size as minimal little-endian two's complement, for keys and values alike.

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int8_t, int64_t, uint8_t, uint64_t


cdef inline Py_ssize_t write_int64(uint8_t* out, int64_t number) noexcept nogil:
    """Write 1 to 8 bytes and return how many."""
    cdef Py_ssize_t size = 0
    while number < -128 or number > 127:
        out[size] = <uint8_t>number
        number >>= 8
        size += 1
    out[size] = <uint8_t>number
    return size + 1


cdef inline int64_t read_int64(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    """Read 0 to 8 bytes. No bytes read as zero."""
    if size == 0:
        return 0
    cdef uint64_t bits = <uint64_t><int64_t><int8_t>data[size - 1]
    cdef Py_ssize_t index
    for index in range(size - 2, -1, -1):
        bits = bits << 8 | data[index]
    return <int64_t>bits


cdef inline bytes pack_int(object number):
    """`number` is an exact int."""
    cdef uint8_t[8] small
    cdef int overflow = 0
    cdef int64_t narrow = PyLong_AsLongLongAndOverflow(number, &overflow)
    if not overflow:
        return PyBytes_FromStringAndSize(<char*>small, write_int64(small, narrow))
    magnitude = ~number if overflow < 0 else number
    return number.to_bytes(magnitude.bit_length() // 8 + 1, "little", signed=True)


cdef inline object unpack_int(const uint8_t* data, Py_ssize_t size):
    if size <= 8:
        return read_int64(data, size)
    return int.from_bytes(PyBytes_FromStringAndSize(<char*>data, size), "little", signed=True)
