"""XXH3, for key hashes and every checksum.

A call through Python costs more than a whole lookup, so the C function is taken from the xxhash
package's extension module where that exports it.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint64_t
from posix.dlfcn cimport RTLD_NOW, dlopen, dlsym

import os

from xxhash import _xxhash, xxh3_64_intdigest


cdef uint64_t through_python(const void* data, size_t size, uint64_t seed) noexcept nogil:
    with gil:
        return xxh3_64_intdigest(PyBytes_FromStringAndSize(<const char*>data, size), seed)


cdef HashFunction fastest_form():
    cdef void* library = dlopen(os.fsencode(_xxhash.__file__), RTLD_NOW)
    cdef HashFunction found
    cdef bytes sample = bytes(range(256))
    if library == NULL:
        return through_python
    # The first picks the widest vector unit of this processor at run time.
    for name in (b"XXH3_64bits_withSeed_dispatch", b"XXH3_64bits_withSeed"):
        found = <HashFunction>dlsym(library, name)
        if found != NULL and found(<char*>sample, 256, 1) == xxh3_64_intdigest(sample, 1):
            return found
    return through_python


xxh3 = fastest_form()


def checksum(const unsigned char[::1] data, uint64_t seed):
    """The 64-bit XXH3 of `data`. Keeps the GIL, which a background thread is slow to win back."""
    return xxh3(&data[0], data.shape[0], seed)
