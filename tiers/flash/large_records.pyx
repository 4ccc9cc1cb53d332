"""Flash records whose values are written, read or mapped without a spare copy.

A view maps a segment's file for as long as the user likes. So no record is cut off a file, and a
file is recycled only once no process has it open or mapped.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t

from spillcache.encodings.checksum cimport xxh3
from spillcache.encodings.disk.flash_records cimport CHECKSUM_BLOCK, checksum_of
from spillcache.encodings.unsigned cimport get_uint, put_uint
from spillcache.tiers.os.file cimport file_name
from spillcache.tiers.os.pages cimport allocate_pages, map_pages


cdef enum:
    MOST_BLOCKS_AT_ONCE = 8
    SHARE_AT_ONCE = 32


cdef inline uint64_t step_for(uint64_t size) noexcept:
    """How much of a value to handle at once.

    After each step the GIL must be won back, which beside a busy thread takes milliseconds. So
    a step is several blocks, where that is only a small share of the value.
    """
    cdef uint64_t blocks = size // SHARE_AT_ONCE // CHECKSUM_BLOCK
    return max(1, min(blocks, <uint64_t>MOST_BLOCKS_AT_ONCE)) * CHECKSUM_BLOCK


cdef inline uint64_t value_offset(bytes key, const Locator* at) noexcept:
    return at.offset + 16 + len(key)


cdef uint64_t first_checksum(uint64_t seed, bytes key, const Locator* at) noexcept:
    cdef Locator empty = Locator(at.segment, at.offset, 0)
    return checksum_of(seed, key, len(key), NULL, &empty)


cdef uint64_t add_blocks(uint64_t checksum, const uint8_t* data, uint64_t size) noexcept:
    cdef uint64_t done = 0
    while done < size:
        checksum = xxh3(data + done, min(size - done, <uint64_t>CHECKSUM_BLOCK), checksum)
        done += CHECKSUM_BLOCK
    return checksum


cdef int write_record(
    File file, uint64_t seed, bytes key, Output value, const Locator* at
) except -1:
    """Write a record from the value's own memory.

    Each step is copied before it is hashed, so the record is intact even if another thread is
    changing the value. The sizes go first, so that a scan can step over a record that is half done.
    """
    cdef uint64_t checksum = first_checksum(seed, key, at), step = step_for(at.size), done = 0, size
    cdef uint64_t start = value_offset(key, at)
    cdef bytes scratch = PyBytes_FromStringAndSize(NULL, step), head
    cdef uint8_t[8] word
    put_uint(word, len(key) | at.size << 24, 8)
    head = word[:8] + key
    file.write_from(at.offset, head, len(head), False)
    while done < at.size:
        size = min(step, at.size - done)
        value.copy(done, size, <uint8_t*>scratch)
        checksum = add_blocks(checksum, scratch, size)
        file.write_from(start + done, scratch, size, True)
        done += size
    put_uint(word, checksum, 8)
    return file.write_from(start - 8, word, 8, False)


cdef Pages load_value(File file, uint64_t seed, bytes key, const Locator* at):
    """The value in private memory, as aligned as it is in the file. None if it fails its check."""
    cdef Pages pages = allocate_pages(at.size, value_offset(key, at))
    return pages if read_and_check(file, seed, key, at, pages.start, keeps_all=True) else None


cdef Pages map_value(Folder folder, uint64_t seed, bytes key, const Locator* at):
    """A read-only mapping of the value. None if it fails its check, or cannot be mapped.

    The check reads the file, and not the mapping, where a cut or a device's error is a signal.
    """
    cdef File file = folder.open(file_name("flash", at.segment))
    if file is None:
        return None
    cdef bytes scratch = PyBytes_FromStringAndSize(NULL, step_for(at.size))
    if not read_and_check(file, seed, key, at, <uint8_t*>scratch, keeps_all=False):
        return None
    return map_pages(file, value_offset(key, at), at.size)


cdef bint read_and_check(
    File file, uint64_t seed, bytes key, const Locator* at, uint8_t* target, bint keeps_all
) except -1:
    """Whether the value is intact. Unless `target` `keeps_all`, each step overwrites the last."""
    cdef uint64_t checksum = first_checksum(seed, key, at), step = step_for(at.size), done = 0, size
    cdef uint64_t start = value_offset(key, at)
    cdef uint8_t[8] stored
    while done < at.size:
        size = min(step, at.size - done)
        if file.read_into(start + done, target, size) != size:
            return False
        checksum = add_blocks(checksum, target, size)
        done += size
        if keeps_all:
            target += size
    return file.read_into(start - 8, stored, 8) == 8 and get_uint(stored, 8) == checksum
