"""The first half of a demotion: copies RAM's least used entries into a new run."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spillcache.call_context cimport CallContext
from spillcache.encodings.checksum cimport xxh3
from spillcache.encodings.disk.entry cimport (
    EXPIRES, LOCATOR_SIZE, ON_FLASH, Locator, View, has_expired, lay_out, measure, parse,
    read_locator,
)
from spillcache.encodings.disk.runs cimport may_be_cold
from spillcache.encodings.kinds cimport LIVE_MAP
from spillcache.local.engine cimport policies
from spillcache.local.engine.core cimport Engine, now_if_needed
from spillcache.tiers.cold.builder cimport RunBuilder
from spillcache.tiers.cold.run cimport Run
from spillcache.tiers.cold.tier cimport may_list
from spillcache.tiers.os.machine cimport crash_point
from spillcache.tiers.ram cimport heap, index
from spillcache.tiers.ram.index cimport MAX_CELLS, SCAN_END, Place, scan_order
from spillcache.tiers.ram.region cimport SEGMENT_SLOTS, VOLATILE_LRU, Region, block_at

from spillcache.local.engine.handover import open_runs


cdef enum:
    LARGEST_COPIED = 4096  # a larger value stays in the flash log, and its key in RAM
    SAMPLED_BUCKETS = 64
    # What is copied under the writer lock at once, and how many such chunks make a step.
    CHUNK_KEYS = 256
    CHUNK_SIZE = 32768
    CHUNK_BUCKETS = 64
    STEP_CHUNKS = 32


cdef struct Candidate:
    uint64_t hash
    uint32_t order
    uint32_t offset  # of its copy


cdef inline bint may_demote(Region region, const View* entry, uint64_t largest) noexcept:
    return (
        entry.kind < LIVE_MAP and may_be_cold(entry.key, entry.key_size) and entry.size <= largest
        # Runs are dropped whole, so they get only what the policy may evict.
        and (entry.flags & EXPIRES or region.header.config.policy != VOLATILE_LRU)
        and not (entry.flags & ON_FLASH and read_locator(entry.value).size > LARGEST_COPIED)
    )


def sample(Engine engine not None, CallContext context not None, uint64_t largest):
    """A sample of RAM's entries: the bytes that they take, and a list of those that may be demoted.

    The list has for each its coldness, its bytes, and the flash segment of its value or else 0.
    """
    cdef Region region = engine.region
    cdef uint64_t draw = engine.header.accounting.tail, total = 0, size, segment
    cdef uint32_t cell, number, _bucket
    cdef Place place
    cdef View view
    found = []
    with engine.writer.locked(context.timeout):
        for _bucket in range(SAMPLED_BUCKETS):
            draw = draw * 6364136223846793005ULL + 1442695040888963407ULL
            number = (_bucket * engine.header.buckets + (draw >> 33) % engine.header.buckets) // 64
            cell = 0
            while index.locate(region, number, cell, &place):
                cell += 1
                index.view_at(region, place.reference, &view)
                size = heap.block_size(region, view.size)
                total += size
                if may_demote(region, &view, largest):
                    segment = read_locator(view.value).segment if view.flags & ON_FLASH else 0
                    found.append((policies.coldness(region, &place), size, segment))
    return total, found


@cython.final
cdef class Collector:
    """Walks the index from `cursor` on, and gives `builder` each entry that is cold enough.

    It takes entries of up to `largest` bytes. Values on flash are copied too, if they are in one of
    `segments`. What an open run already awaits is left out.
    """

    cdef Engine engine
    cdef CallContext context
    cdef RunBuilder builder
    cdef readonly uint64_t cursor
    cdef uint32_t coldness
    cdef uint64_t largest
    cdef uint64_t segments[SEGMENT_SLOTS]
    cdef bytearray copies
    cdef Candidate candidates[CHUNK_KEYS + MAX_CELLS]
    cdef int count

    def __cinit__(
        self, Engine engine not None, CallContext context not None, RunBuilder builder not None, *,
        uint64_t cursor, uint32_t coldness, uint64_t largest, segments,
    ):
        self.engine, self.context, self.builder = engine, context, builder
        self.cursor, self.coldness, self.largest = cursor, coldness, largest
        self.copies = bytearray()
        for number in segments:
            self.segments[number % SEGMENT_SLOTS] = number

    def step(self):
        """Go on for a millisecond or two. False once the walk has ended, or the run is full."""
        cdef uint64_t now_ms = now_if_needed(self.engine, self.context), end = 0
        cdef int _chunk
        for _chunk in range(STEP_CHUNKS):
            if self.cursor >= SCAN_END:
                return False
            with self.engine.writer.locked(self.context.timeout):
                end = self.copy_chunk(now_ms)
            crash_point("collected")
            self.sort()
            if not self.add_chunk():
                return False
            self.cursor = end
        return True

    cdef uint64_t copy_chunk(self, uint64_t now_ms) except? 0:
        """Copy the candidates of the next buckets, and age their other keys. Returns the end."""
        cdef Region region = self.engine.region
        cdef uint64_t cursor = self.cursor, size = 0
        cdef uint32_t number, cell, _bucket
        cdef index.Chain chain
        cdef Place place
        cdef View view
        self.count = 0
        for _bucket in range(CHUNK_BUCKETS):
            number = index.bucket_number(region.header.buckets, scan_order(<uint32_t>cursor))
            cursor, cell = index.scan_step(region, cursor, &chain), 0  # which also prefetches
            while index.locate(region, number, cell, &place):
                cell += 1
                index.view_at(region, place.reference, &view)
                if policies.coldness(region, &place) < self.coldness:
                    policies.age(region, &place)
                elif self.wants(&view) and not has_expired(&view, now_ms):
                    if size + view.size > <uint64_t>len(self.copies):
                        PyByteArray_Resize(self.copies, 2 * (size + view.size))
                    memcpy(self.copy_at(size), block_at(region, place.reference), view.size)
                    self.candidates[self.count].offset = size
                    self.count += 1
                    size += view.size
            if self.count >= CHUNK_KEYS or size >= CHUNK_SIZE or cursor == SCAN_END:
                break
        return cursor

    cdef inline uint8_t* copy_at(self, uint64_t offset) noexcept:
        return <uint8_t*>PyByteArray_AS_STRING(self.copies) + offset

    cdef inline bint wants(self, const View* entry) noexcept:
        cdef uint64_t segment = read_locator(entry.value).segment if entry.flags & ON_FLASH else 0
        return may_demote(self.engine.region, entry, self.largest) and (
            not segment or self.segments[segment % SEGMENT_SLOTS] == segment
        )

    cdef void sort(self) noexcept:
        """By insertion, since the buckets came in order."""
        cdef Candidate candidate
        cdef View view
        cdef int done, place
        for done in range(self.count):
            candidate, place = self.candidates[done], done
            parse(self.copy_at(candidate.offset), len(self.copies) - candidate.offset, &view)
            candidate.hash = xxh3(view.key, view.key_size, self.engine.region.seed)
            candidate.order = scan_order(<uint32_t>candidate.hash)
            while place and self.candidates[place - 1].order > candidate.order:
                self.candidates[place] = self.candidates[place - 1]
                place -= 1
            self.candidates[place] = candidate

    cdef bint add_chunk(self) except -1:
        """False if the run is full. The cursor is then at the first entry that it lacks."""
        cdef list awaiting = open_runs(self.engine)
        cdef Candidate candidate
        cdef Locator locator
        cdef uint8_t* target
        cdef View view
        cdef bytes value
        cdef int place
        for place in range(self.count):
            candidate = self.candidates[place]
            # A bucket can reach back before the cursor, if the index has shrunk.
            if candidate.order < self.cursor or is_awaited(awaiting, candidate.hash):
                continue
            parse(self.copy_at(candidate.offset), len(self.copies) - candidate.offset, &view)
            if view.flags & ON_FLASH:
                locator = read_locator(view.value)
                value = self.engine.flash.read(view.key, view.key_size, &locator)
                if value is None:
                    continue
                value = view.value[:LOCATOR_SIZE] + value
                view.value, view.value_size = value, len(value)
                measure(&view)
            target = self.builder.add(&view, candidate.hash)
            if target == NULL:
                self.cursor = candidate.order
                if self.builder.footer.records and self.builder.footer.last_order == self.cursor:
                    self.cursor += 1  # or the last key, which has the same hash, is copied again
                return False
            lay_out(target, &view)
        return True


cdef inline bint is_awaited(list runs, uint64_t hash) except -1:
    for run, unspent in runs:
        if may_list(<Run>run, hash, (<Run>run).footer.groups - <uint32_t>unspent):
            return True
    return False
