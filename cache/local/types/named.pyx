"""What hashes, sets and sorted sets share: walking, sampling, and becoming compact again."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t

from spillcache.encodings.collections cimport intset, listpack
from spillcache.encodings.keys cimport decode_key
from spillcache.encodings.kinds cimport PART
from spillcache.local.types.buckets cimport name_size
from spillcache.local.types.parts cimport clamped

import os

from spillcache.encodings.errors import Unreadable
from spillcache.tiers.os.forking import in_child


cdef enum:
    DRAWS_FOR_EACH = 64  # a draw succeeds about every other time, unless most fields have expired

# Of a generator that shares nothing with the user's `random`, or with a forked child.
cdef uint64_t random_state


def seed_anew():
    global random_state
    random_state = int.from_bytes(os.urandom(8))


seed_anew()
in_child(seed_anew)


cdef inline uint64_t random_below(uint64_t bound) noexcept:
    """A linear congruential generator, of which only the upper half is used. `bound` fits that."""
    global random_state
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL
    return (random_state >> 32) * bound >> 32


@cython.nonecheck(True)
cdef class Named(Buckets):
    """A collection of records that have names. Its methods take and give names and values whole."""

    cpdef int64_t size(self) except -1:
        """The number of live records."""
        return self.count()

    cpdef list live(self, list records):
        """Those of `records` that have not expired."""
        return records

    def whole(self, record):
        """A record with the name and the value that it may only point to."""
        name, kind, payload, deadline_ms = record
        return self.resolve_name(name), *self.resolve(kind, payload), deadline_ms

    def stored_records(self):
        """Every live record, as it is stored."""
        for index in range(self.bucket_count):
            yield from self.live(self.bucket(index))

    cpdef list names(self):
        """Every name."""
        return [self.resolve_name(record[0]) for record in self.stored_records()]

    cpdef bint delete(self, bytes name) except -1:
        """Remove a record. True if it was live."""
        cdef bint was_there = self.remove(name)
        self.removed += was_there
        return was_there

    def delete_all(self, list names not None):
        """Returns how many were live."""
        return sum([self.delete(name) for name in names])

    def scan(self, cursor, count):
        """The next cursor and about `count` stored records. See `Buckets.scan_bucket`."""
        found = []
        for _ in range(count):
            cursor, records = self.scan_bucket(cursor)
            found += self.live(records)
            if not cursor or len(found) >= count:
                break
        return cursor, found

    def scan_matching(self, cursor, count, pattern, detail):
        """The next cursor, and each member that matches with `detail(kind, payload)`."""
        cursor, records = self.scan(cursor, count)
        decoded = [(decode_key(self.resolve_name(it[0])), it) for it in records]
        matches = pattern.matches
        return cursor, [(name, detail(it[1], it[2])) for name, it in decoded if matches(name)]

    cpdef list sample(self, count):
        """Stored records at random: up to `count` different ones, or `-count` with repeats."""
        cdef int64_t wanted = abs(clamped(count)), attempt, place
        cdef bint repeats = count < 0
        if not (wanted and self.size()):
            return []
        if wanted == 1 or self.shape.buckets > 4 * wanted:
            drawn = {}
            for attempt in range(DRAWS_FOR_EACH * wanted):
                if (record := self.draw()) is not None:
                    if wanted == 1:
                        return [record]
                    drawn[attempt if repeats else record[0]] = record
                    if len(drawn) == wanted:
                        return list(drawn.values())
        cdef list records = list(self.stored_records())
        if not records:
            raise Unreadable("a collection has fewer records than it counts")
        if repeats:
            return [records[random_below(len(records))] for _ in range(wanted)]
        for attempt in range(min(wanted, len(records))):
            place = attempt + random_below(len(records) - attempt)
            records[attempt], records[place] = records[place], records[attempt]
        return records[:wanted]

    cdef tuple draw(self):
        """One try at a live record, with each as likely as any other. It may give None."""
        cdef bytes bucket = self.load(2 * <uint32_t>random_below(self.shape.buckets))
        cdef bint is_intset = not self.paired and intset.is_intset(bucket)
        cdef uint64_t count = (
            intset.count(bucket) if is_intset else listpack.count_records(bucket, self.paired)
        )
        # Drawn as if every bucket were full, so that a sparse one's records are no likelier. One
        # that is next to split has twice the mean.
        cdef uint64_t full = 2 * self.split_load if self.pack is None else 0
        cdef uint64_t rank = random_below(max(count, full))
        if rank >= count:
            return None
        if is_intset:
            return intset.name_at(bucket, rank), 0, b"", 0
        record = listpack.record_at(bucket, self.paired, rank)
        return record if self.live([record]) else None

    cdef bint has_shrunk_to(self, int64_t threshold) except -1:
        """Whether to try going back to the compact form.

        That starts at half the threshold, so that a size near it does not convert back and forth.
        One long member makes the try fail, so below the half it is made at every 16th removal.
        """
        cdef int64_t count = self.count(), half = threshold // 2, before = count + self.removed
        return (
            count <= half
            and count < before
            and (before > half or count < 16 or count // 16 != before // 16)
        )

    cdef list short_records(self, int64_t limit, bint with_values):
        """Every record, whole, unless one is over `limit` or all are too many for one entry."""
        records, size = [], 0
        for stored in self.stored_records():
            if stored[1] == PART and limit <= self.transaction.engine.header.config.inline_limit:
                return None  # not worth a read from flash
            record = name, _, payload, _ = self.whole(stored)
            size += len(name) + len(payload) + 2
            longest = max(name_size(name), len(payload) if with_values else 0)
            if longest > limit or not self.is_small(size):
                return None
            records.append(record)
        return records
