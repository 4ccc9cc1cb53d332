"""The shared region: its size, its share of RAM, and the undo log that guards changes to it.

The layout is in region.pxd. A change, made under the writer lock, calls `begin`, then `save` before
each write, `enter_stripe` before each write that a reader could see, and last `finish`.
"""

cimport cython
from libc.stdint cimport UINT64_MAX
from libc.stdlib cimport free, realloc

from spillcache.tiers.os cimport side_files
from spillcache.tiers.os.file cimport File
from spillcache.tiers.os.machine cimport (
    bit_length, crash_point, fetch_add, lowest_bit, page_size, raise_to, round_up, swap_if, wall_ms
)

from spillcache.tiers.os.file import failure

LAYOUT_VERSION = 3

cdef uint64_t MAGIC = 0x4E4F494745524353  # "SCREGION"
cdef tuple POLICIES = ("s3-fifo", "lru", "lfu", "volatile-lru", "none")

cdef enum:
    LEAST_PAGE_SIZE = 4096
    FEWEST_PAGES = 64  # the areas' partly used pages would leave little heap in any fewer
    # A bucket, plus what its nine keys will take in GHOSTS and PROBATION once eviction starts.
    PLANNED_BUCKET_SIZE = 64 + 16
    UNDO_PIECE_SIZE = 4096  # a larger range is saved in pieces, each of which fits the UNDO area


cdef uint64_t system_page_size = page_size()


cdef inline uint64_t page_for(uint64_t limit) noexcept nogil:
    """What RAM is counted in: the system's pages, unless `limit` has room for too few of them."""
    return system_page_size if limit >= FEWEST_PAGES * system_page_size else LEAST_PAGE_SIZE


cdef uint64_t granule_for(uint64_t capacity, uint64_t limit):
    """The step by which areas grow and shrink, in a region that is used up to `limit`."""
    return max(page_for(limit), <uint64_t>1 << min(16, bit_length(capacity >> 14)))


cdef list area_sizes(uint64_t capacity):
    # Sized for the worst case: with entries of 12 bytes the index takes three eighths of RAM.
    # The clocks take 24 bytes for each bucket of 64.
    cdef uint64_t granule = granule_for(capacity, capacity)
    sizes = [0] * AREAS
    sizes[UNDO] = min(max(capacity // 64, <uint64_t>LEAST_UNDO_SIZE), <uint64_t>4 << 20)
    sizes[BUCKETS] = capacity // 4
    sizes[OVERFLOW] = capacity // 8
    sizes[CLOCKS] = capacity // 4 * 24 // 64
    sizes[OVERFLOW_CLOCKS] = capacity // 8 * 24 // 64
    sizes[GHOSTS] = sizes[PROBATION] = capacity // 32
    sizes[EXPIRY_MAP] = capacity // 2048 + 1024
    sizes[HEAP] = capacity
    return [round_up(size, granule) for size in sizes]


def size_for(uint64_t capacity):
    """The address space that a region needs to serve a `ram_limit` up to `capacity`."""
    return round_up(sizeof(Header), granule_for(capacity, capacity)) + sum(area_sizes(capacity))


def identify(Memory memory not None):
    """The layout version and nonce of the region in `memory`, or None if it holds none."""
    cdef Header* header = <Header*>memory.start
    if memory.size < 32 or header.magic != MAGIC:
        return None
    return header.layout, header.nonce


def fingerprint(Memory memory not None):
    """A checksum of an idle region's header and resident areas. None if it is no region."""
    cdef Header* header = <Header*>memory.start
    cdef uint64_t total
    cdef Area area
    if memory.size < sizeof(Header):
        return None
    total = xxh3(header, sizeof(Header), 0)
    for area in header.areas:
        if area.offset > memory.size or area.resident > memory.size - area.offset:
            return None
        total = xxh3(memory.start + area.offset, area.resident, total)
    return total


def read_copy(File file not None):
    """Private memory with the header and resident areas of a RAM file. None if it is cut short."""
    cdef Memory memory = Memory.private(max(file.size(), sizeof(Header)))
    cdef Area area
    if file.read_into(0, memory.start, sizeof(Header)) < <Py_ssize_t>sizeof(Header):
        return None
    for area in (<Header*>memory.start).areas:
        if not sizeof(Header) <= area.offset <= memory.size:
            return None
        if area.resident > memory.size - area.offset:
            return None
        file.read_into(area.offset, memory.start + area.offset, area.resident)
    return memory


def create(Memory memory not None, uint64_t capacity, identity, uint64_t nonce):
    """Lay an empty region out in fresh `memory`."""
    cdef Header* header = <Header*>memory.start
    cdef uint64_t granule = granule_for(capacity, capacity)
    cdef uint64_t offset = round_up(sizeof(Header), granule)
    cdef Region region
    cdef int error = memory.commit(0, offset)
    if error:
        raise failure(error, "allocate", memory.file.path)
    for area, size in enumerate(area_sizes(capacity)):
        header.areas[area].offset = offset
        header.areas[area].capacity = size
        offset += size
    header.magic = MAGIC
    header.layout = LAYOUT_VERSION
    header.nonce = nonce
    header.seed = identity.seed
    header.uuid = identity.uuid[:16].ljust(16, b"\0")
    header.unit_shift = max(2, bit_length(header.areas[HEAP].capacity - 1) - 32)
    header.granule = granule
    header.capacity = header.config.ram_limit = capacity
    header.buckets = STRIPES
    header.earliest_ms = header.eviction.sweep_earliest_ms = UINT64_MAX
    header.eviction.random = nonce | 1
    header.accounting.top = header.accounting.gap_start = header.accounting.gap_end = HEAP_START
    header.counters[<int>NEXT_COLLECTION] = (nonce >> 1) + 1
    region = Region(memory)
    if not (region.grow(UNDO, LEAST_UNDO_SIZE) and region.grow(BUCKETS, STRIPES * 64)):
        raise failure(region.commit_error, "allocate", memory.file.path)
    return region


@cython.final
cdef class Region:
    """One process's view of a region."""

    def __cinit__(self, Memory memory not None):
        self.memory = memory
        self.header = <Header*>memory.start
        self.seed = self.header.seed
        self.directory_fd = self.undo_fd = -1
        self.shift = self.header.unit_shift
        for area in range(AREAS):
            self.areas[area] = memory.start + self.header.areas[area].offset

    def __dealloc__(self):
        free(self.private_undo.data)
        free(self.freed.data)
        if self.header != NULL and self.undo_fd >= 0:
            side_files.close_descriptor(self.undo_fd)

    cdef bint grow(self, int area, uint64_t size) noexcept nogil:
        """Make an area's first `size` bytes usable.

        False if that would pass the area's capacity or `ram_limit`, or if the RAM file can get no
        disk blocks, in which case `commit_error` is set.
        """
        cdef Area* extent = &self.header.areas[area]
        if size <= extent.resident:
            return True
        size = round_up(size, self.header.granule)
        if size > extent.capacity:
            return False
        if self.resident() + size - extent.resident > self.header.config.ram_limit:
            if not (self.passes_limit and area in (HEAP, OVERFLOW)):
                return False
        self.commit_error = self.memory.commit(
            extent.offset + extent.resident, size - extent.resident
        )
        if self.commit_error:
            return False
        store(&extent.resident, size)
        self.plan()
        return True

    cdef void shrink(self, int area, uint64_t size) noexcept nogil:
        """Give back all but an area's first `size` bytes. Not within a change."""
        cdef uint64_t end
        cdef Area* extent = &self.header.areas[area]
        size = round_up(size, self.header.granule)
        if size < extent.resident:
            # Go on for a page, since only whole ones are released and a step may be smaller.
            end = min(extent.resident + system_page_size, extent.capacity)
            self.memory.release(extent.offset + size, end - size)
            store(&extent.resident, size)
            self.plan()

    cdef uint64_t resident(self) noexcept nogil:
        """The bytes of RAM that count towards `ram_limit`."""
        cdef uint64_t page = page_for(self.header.config.ram_limit)
        cdef uint64_t total = round_up(sizeof(Header), page)
        cdef int area
        for area in range(AREAS):
            total += round_up(self.header.areas[area].resident, page)
        return total

    cdef void plan(self) noexcept nogil:
        """Set `heap_limit`: what `ram_limit` leaves once the other areas have room to grow."""
        cdef Header* header = self.header
        cdef uint64_t limit = header.config.ram_limit
        cdef uint64_t planned = (
            round_up(sizeof(Header), page_for(limit)) + header.areas[UNDO].resident
            + (header.buckets + header.accounting.overflows) * PLANNED_BUCKET_SIZE
        )
        cdef uint64_t others = max(planned, self.resident() - header.areas[HEAP].resident)
        others += limit // 64 + 3 * header.granule
        header.heap_limit = limit - others if limit > others else 0

    cdef uint8_t* extend(self, Buffer* buffer, size_t size) noexcept nogil:
        """Room at the end of a private buffer, or NULL."""
        cdef void* larger
        if buffer.size + size > buffer.capacity:
            larger = realloc(buffer.data, 2 * (buffer.size + size))
            if larger == NULL:
                self.out_of_memory = True
                return NULL
            buffer.data = <uint8_t*>larger
            buffer.capacity = 2 * (buffer.size + size)
        buffer.size += size
        return buffer.data + buffer.size - size

    cdef void save_slowly(self, const void* address, size_t size) noexcept nogil:
        """`save`, for an undo log that has outgrown the resident part of the UNDO area.

        The area grows if it can. Otherwise its contents move to the undo file. If that fails too,
        the log goes on in private memory, and then only this process can undo the change: should
        it die first, the region is abandoned and rebuilt from the files.
        """
        cdef Header* header = self.header
        cdef const uint8_t* source = <const uint8_t*>address
        cdef size_t piece, record
        cdef uint8_t* target
        while size:
            piece = min(size, <size_t>UNDO_PIECE_SIZE)
            record = undo_record_size(piece)
            if header.undo_place != UNDO_IN_PRIVATE and not (
                self.grow(UNDO, header.undo_size - header.undo_filed + record) or file_undo(self)
            ):
                store(&header.undo_place, UNDO_IN_PRIVATE)
                write_fence()
            if header.undo_place == UNDO_IN_PRIVATE:
                target = self.extend(&self.private_undo, record)
                if target == NULL:
                    return
            else:
                target = self.areas[UNDO] + header.undo_size - header.undo_filed
            lay_out_undo_record(target, header, source, piece)
            store(&header.undo_size, header.undo_size + record)
            source += piece
            size -= piece

    cdef void undo_to(self, uint64_t base, const Accounting* before) noexcept nogil:
        """Restore all that the undo log has from `base` on. Safe to repeat if interrupted.

        If part of the log cannot be had, the region is abandoned instead.
        """
        cdef Header* header = self.header
        cdef uint64_t filed = header.undo_filed, shared = header.undo_size - self.private_undo.size
        cdef uint8_t* loaded = NULL
        cdef bint is_whole = not self.out_of_memory and (
            header.undo_place != UNDO_IN_PRIVATE or self.private_undo.data != NULL
        )
        if is_whole and base < filed:
            loaded = side_files.load_undo_file(self.directory_fd, base, filed)
            is_whole = loaded != NULL
        if not is_whole:
            store(&header.abandoned, True)
            return
        restore(self, self.private_undo.data, shared, header.undo_size, base)
        crash_point("undo")
        restore(self, self.areas[UNDO], filed, shared, base)
        restore(self, loaded, base, filed, base)
        free(loaded)
        header.accounting = before[0]

    cdef void roll_back(self) noexcept nogil:
        """Restore all that the change touched."""
        self.undo_to(self.header.undo_base, &self.header.before)

    cdef void finish(self) noexcept nogil:
        """End the change: empty the undo log, and release the seqlocks that it holds.

        While a commit group waits for its sync, both pass to the group instead. In an abandoned
        region the seqlocks stay held, so that no reader trusts it again.
        """
        cdef Header* header = self.header
        cdef uint64_t* stripe
        if header.abandoned:
            return
        store(&header.phase, IDLE)
        write_fence()
        self.freed.size = 0
        if group_state(header) != CLOSED:
            header.group.stripes |= self.held_stripes
            self.held_stripes = 0
            return
        header.undo_size = 0
        self.out_of_memory = False
        if header.undo_place != UNDO_IN_AREA:
            discard_overflow(self)
        while self.held_stripes:
            crash_point("finish")
            stripe = stripe_of(self, lowest_bit(self.held_stripes))
            store(stripe, (stripe[0] | 1) + 1)
            self.held_stripes &= self.held_stripes - 1

    def configure(self, settings, bytes record not None):
        """Apply `settings`, and publish their `record` to other processes. Within a change."""
        cdef Config* config = &self.header.config
        cdef uint64_t flash_limit = settings.flash_limit
        cdef size_t size = len(record)
        cdef uint8_t* copy = self.header.settings[(config.version + 1) & 1]
        if size > SETTINGS_SIZE - 8:
            raise ValueError("the settings do not fit the region's header")
        (<uint64_t*>copy)[0] = size
        memcpy(copy + 8, <char*>record, size)
        save(self, config, sizeof(Config))
        config.ram_limit = min(settings.ram_limit, self.header.capacity)
        config.flash_limit = flash_limit
        config.segment_size = segment_size_for(flash_limit)
        config.max_entries = min(settings.max_entries or UINT64_MAX, UINT64_MAX)
        config.inline_limit = min(settings.inline_limit, config.ram_limit // 16)
        config.samples = settings.eviction_samples
        config.policy = POLICIES.index(settings.eviction)
        config.syncs_always = settings.durability == "always"
        # A smaller log would hold few more keys, in runs so short that each cost a sync for little.
        config.demotes = settings.spill_keys and 4 * flash_limit >= settings.ram_limit
        config.compresses = settings.compression == "zstd"
        self.header.granule = granule_for(
            min(4 * config.ram_limit, self.header.capacity), config.ram_limit
        )
        store(&config.version, config.version + 1)
        self.plan()

    def settings_record(self):
        """The version of the settings, and the record that came with them."""
        cdef uint64_t version
        cdef uint8_t* copy
        while True:
            version = load(&self.header.config.version)
            copy = self.header.settings[version & 1]
            record = copy[8:8 + min((<uint64_t*>copy)[0], <uint64_t>SETTINGS_SIZE - 8)]
            if unchanged(&self.header.config.version, version):
                return version, record

    def counter(self, SharedCounter counter):
        return load(&self.header.counters[<int>counter])

    def set_counter(self, SharedCounter counter, uint64_t value):
        store(&self.header.counters[<int>counter], value)

    def raise_counter(self, SharedCounter counter, uint64_t value):
        """Set a counter to `value`, unless it is higher already."""
        raise_to(&self.header.counters[<int>counter], value)

    def add_to_counter(self, SharedCounter counter, uint64_t amount):
        """Add atomically, and return the counter's previous value."""
        return fetch_add(&self.header.counters[<int>counter], amount)

    def lease(self, unsigned int task):
        """The holder of a task's maintenance lease, and the milliseconds since its heartbeat."""
        cdef uint64_t* lease = self.header.maintenance_leases[task % 8]
        return load(lease), abs(<int64_t>(wall_ms() - load(lease + 1)))

    def pass_lease(self, unsigned int task, uint64_t holder, uint64_t successor):
        """Give a lease to `successor` and renew its heartbeat. False if `holder` has lost it."""
        cdef uint64_t* lease = self.header.maintenance_leases[task % 8]
        if load(lease) == holder:
            store(lease + 1, wall_ms())
        return swap_if(lease, holder, successor)

    def lookups(self):
        """Hits and misses, of all processes."""
        cdef uint64_t hits = self.header.counters[<int>HITS]
        cdef uint64_t misses = self.header.counters[<int>MISSES]
        for line in range(COUNTER_LINES):
            hits += self.header.lookup_counts[line].words[0]
            misses += self.header.lookup_counts[line].words[1]
        return hits, misses

    def renew(self, uint64_t nonce):
        """Reuse a region that was left in the RAM file. False if the disk has no blocks for it."""
        cdef Area area
        if self.memory.commit(0, self.header.areas[0].offset):
            return False
        for area in self.header.areas:
            if area.resident and self.memory.commit(area.offset, area.resident):
                return False
        self.header.nonce = nonce
        return True

    @property
    def settings_version(self):
        return load(&self.header.config.version)

    @property
    def abandoned(self):
        return load(&self.header.abandoned) != 0

    @property
    def uuid(self):
        return self.header.uuid[:16]

    @property
    def nonce(self):
        return self.header.nonce

    @property
    def capacity(self):
        return self.header.capacity

    @property
    def ram_used(self):
        return self.resident()

    @property
    def live_bytes(self):
        return self.header.accounting.live_bytes

    @property
    def keys(self):
        return self.header.accounting.keys + self.header.accounting.cold_keys

    @property
    def entries(self):
        return self.header.accounting.entries

    @property
    def earliest_expiry_ms(self):
        return self.header.earliest_ms if self.header.accounting.expiring else UINT64_MAX


cdef void restore(
    Region region, const uint8_t* part, uint64_t start, uint64_t end, uint64_t base
) noexcept nogil:
    """Apply the `part` of the undo log from `start` to `end`, newest first, down to `base`."""
    cdef uint64_t trailer, size
    while end > max(start, base):
        trailer = (<const uint64_t*>(part + end - start))[-1]
        size = trailer & 0xFFFFFF
        end -= undo_record_size(size)
        memcpy(<uint8_t*>region.header + (trailer >> 24), part + end - start, size)


cdef uint64_t undo_file_limit(Region region) noexcept nogil:
    """What the other files leave of the four times `ram_limit` that the directory may take."""
    cdef Header* header = region.header
    cdef uint64_t limit = header.config.ram_limit
    cdef bint has_ram_file = region.memory.fd >= 0
    cdef uint64_t journal = limit // 3 if has_ram_file else limit
    cdef uint64_t others = (
        journal + (region.memory.size if has_ram_file else 0)
        + load(&header.counters[<int>SNAPSHOT_BYTES])
        + min(header.accounting.live_bytes + journal, limit)  # the next snapshot, or the reserve
    )
    return 4 * limit - min(others, 4 * limit)


cdef bint file_undo(Region region) noexcept nogil:
    """Move the contents of the UNDO area to the end of the undo file. False if they cannot."""
    cdef Header* header = region.header
    if not region.writes_undo_file or header.undo_size > undo_file_limit(region):
        return False
    store(&header.undo_place, UNDO_IN_FILE)
    if region.undo_fd < 0:
        region.undo_fd = side_files.open_undo_file(region.directory_fd)
    if not side_files.write_at(
        region.undo_fd, header.undo_filed, region.areas[UNDO], header.undo_size - header.undo_filed
    ):
        return False
    crash_point("undo-filed")
    store(&header.undo_filed, header.undo_size)
    write_fence()
    return True


cdef void discard_overflow(Region region) noexcept nogil:
    """Forget the parts of an emptied undo log that were outside the UNDO area."""
    cdef Header* header = region.header
    # A small file stays for the next change, since creating one costs as much as a hundred sets.
    if header.undo_filed > header.config.ram_limit // 1024 or header.undo_place == UNDO_IN_PRIVATE:
        side_files.remove_undo_file(region.directory_fd)
    if region.undo_fd >= 0:
        side_files.close_descriptor(region.undo_fd)
        region.undo_fd = -1
    free(region.private_undo.data)
    region.private_undo = Buffer(NULL, 0, 0)
    header.undo_filed = 0
    store(&header.undo_place, UNDO_IN_AREA)
