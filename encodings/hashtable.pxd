# A hashtable is a linear hash table whose buckets are listpacks of pairs: bucket n is part 2n of
# the collection. A value with the kind PART is the 4-byte number of a part that holds it alone.
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from spillcache.encodings.checksum cimport xxh3


cdef enum:
    # Fields a bucket. Its part costs 25 to 30 bytes, so about a byte a field.
    FILL_LOAD = 24
    SPLIT_LOAD = 32
    MERGE_LOAD = 12
    LARGEST_HELD_VALUE = 512  # whatever inline_limit is, so that a bucket stays quick to copy


# The root's value.
cdef packed struct Root:
    uint64_t id
    uint32_t seed
    uint32_t buckets
    uint32_t revision  # changes whenever a part does
    uint64_t count


cdef inline uint32_t split_mask(uint32_t bucket) noexcept:
    """The least run of one bits that covers `bucket`."""
    cdef uint32_t mask = 0
    while mask < bucket:
        mask = mask << 1 | 1
    return mask


cdef inline uint32_t bucket_of(const Root* root, bytes field) noexcept:
    cdef uint32_t mask = split_mask(root.buckets - 1)
    cdef uint32_t bucket = <uint32_t>xxh3(<const uint8_t*>field, len(field), root.seed) & mask
    return bucket if bucket < root.buckets else bucket & (mask >> 1)


cdef inline uint32_t parent_of(uint32_t bucket) noexcept:
    """The bucket that `bucket` is split from, and merges into."""
    return bucket & (split_mask(bucket) >> 1)
