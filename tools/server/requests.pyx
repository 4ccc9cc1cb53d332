"""Requests out of a stream of bytes. A request is a list of words, sent in one of two forms:

    *<count> CRLF, and for each word $<size> CRLF <bytes> CRLF
    one line of words between spaces

Nothing nests. Memory follows the bytes that have arrived, never the sizes that they announce.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memchr

from spillcache.tools.server.forms cimport LONGEST_HEAD, read_integer

from spillcache.tools.server.quoting import split_line


cdef enum:
    LINE_LIMIT = 65536
    INCOMPLETE = 0
    MALFORMED = -1


@cython.final
cdef class Parser:
    """The limits are on one request, and may change between two."""

    def __init__(self, int64_t max_words, int64_t max_bytes):
        self.max_words, self.max_bytes = max_words, max_bytes
        self.data, self.later = b"", bytearray()

    cpdef feed(self, bytes data):
        if self.failure is not None:
            return
        if self.backlog():
            self.later.extend(data)
        else:
            self.data, self.offset = data, 0

    cpdef Py_ssize_t backlog(self) noexcept:
        """The bytes that have been fed and not read."""
        return len(self.data) - self.offset + len(self.later)

    cpdef list take(self):
        """The next request. None if it has not all arrived, or if there is a `failure`."""
        cdef list words
        while self.failure is None and self.backlog() >= max(self.wanted, 1):
            if len(self.data) - self.offset < max(self.wanted, 1):
                self.data, self.offset = self.data[self.offset:] + self.later, 0
                self.later = bytearray()
            self.wanted = 0
            words = self.step()
            if self.offset == len(self.data):
                self.data, self.offset = b"", 0
            if words:
                return words
        return None

    cdef list step(self):
        """Read on in `data`, to the end of a request, or else set `wanted` or `failure`."""
        cdef const char* start = PyBytes_AS_STRING(self.data)
        cdef Py_ssize_t head, end = len(self.data)
        cdef int64_t size = 0
        if not self.missing:
            if start[self.offset] != c"*":
                return self.inline_request()
            head = self.read_length(&size)
            if head == INCOMPLETE:
                return None
            if head == MALFORMED:
                return self.fail("invalid multibulk length")
            if size > self.max_words:
                return self.fail(f"invalid multibulk length: over {self.max_words} words")
            self.offset += head
            self.words, self.missing, self.spent = [], max(size, 0), 0
        while self.missing:
            if self.offset == end:
                return None
            if start[self.offset] != c"$":
                return self.fail(f"expected '$', got {chr(<unsigned char>start[self.offset])!a}")
            head = self.read_length(&size)
            if head == INCOMPLETE:
                return None
            if head == MALFORMED or size < 0:
                return self.fail("invalid bulk length")
            if size > self.max_bytes - self.spent:
                return self.fail(f"invalid bulk length: a request may take {self.max_bytes} bytes")
            if head + size + 2 > end - self.offset:
                self.wanted = head + size + 2
                return None
            self.offset += head + size + 2
            if start[self.offset - 2] != c"\r" or start[self.offset - 1] != c"\n":
                return self.fail("a bulk string is longer than its length says")
            self.words.append(PyBytes_FromStringAndSize(start + self.offset - size - 2, size))
            self.spent += size
            self.missing -= 1
        words, self.words = self.words, None
        return words

    cdef Py_ssize_t read_length(self, int64_t* length) noexcept:
        """Read the line at `offset`, which is a mark and a number, and return its size."""
        cdef const char* line = PyBytes_AS_STRING(self.data) + self.offset
        cdef Py_ssize_t size, available = len(self.data) - self.offset
        for size in range(2, min(available, <Py_ssize_t>LONGEST_HEAD) + 1):
            if line[size - 1] == c"\n":
                if line[size - 2] == c"\r" and read_integer(line + 1, size - 3, length):
                    return size
                return MALFORMED
        self.wanted = available + 1
        return INCOMPLETE if available < LONGEST_HEAD else MALFORMED

    cdef list inline_request(self):
        cdef const char* line = PyBytes_AS_STRING(self.data) + self.offset
        cdef Py_ssize_t available = len(self.data) - self.offset
        cdef Py_ssize_t limit = min(<int64_t>LINE_LIMIT, self.max_bytes)
        cdef const char* end = <const char*>memchr(line, c"\n", min(available, limit + 1))
        if end == NULL:
            self.wanted = available + 1
            return self.fail("too big inline request") if available > limit else None
        self.offset += end - line + 1
        words = split_line(line[:end - line])
        if words is None:
            return self.fail("unbalanced quotes in request")
        if len(words) > self.max_words:
            return self.fail(f"too big inline request: over {self.max_words} words")
        return words

    cdef list fail(self, str reason):
        self.failure = reason
        return None
