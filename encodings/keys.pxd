cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object text)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)
    void* PyUnicode_DATA(object text)


cdef enum:
    LIMIT_BYTES = 65536  # Not counting the tag.


cdef inline bint is_own_encoding(object key) noexcept:
    """Whether `key` is ASCII text, whose characters in memory are its encoding already."""
    return (
        type(key) is str and PyUnicode_IS_COMPACT_ASCII(key)
        and PyUnicode_GET_LENGTH(key) <= LIMIT_BYTES
    )


cpdef bytes encode_key(object key)
cpdef object decode_key(bytes data)
