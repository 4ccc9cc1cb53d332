from libc.stdint cimport uint8_t, uint32_t, uint64_t
from posix.time cimport CLOCK_REALTIME, clock_gettime, nanosleep, timespec
from posix.types cimport clockid_t
from posix.unistd cimport write


cdef extern from "machine.h" nogil:
    enum: MAP_NORESERVE
    const clockid_t STEADY_CLOCK "SC_STEADY_CLOCK"
    const clockid_t BOOT_CLOCK "SC_BOOT_CLOCK"

    uint64_t load "sc_load"(const uint64_t* word)
    void store "sc_store"(uint64_t* word, uint64_t value)
    uint64_t fetch_add "sc_add"(uint64_t* word, uint64_t value)
    bint swap_if "sc_swap_if"(uint64_t* word, uint64_t expected, uint64_t value)
    uint32_t load32 "sc_load32"(const uint32_t* word)
    uint32_t set_bits32 "sc_set_bits32"(uint32_t* word, uint32_t bits)
    bint swap_if32 "sc_swap_if32"(uint32_t* word, uint32_t expected, uint32_t value)
    bint futex_wait "sc_futex_wait"(uint32_t* word, uint32_t expected, uint64_t microseconds)
    void futex_wake "sc_futex_wake"(uint32_t* word)
    void full_fence "sc_full_fence"()
    void read_fence "sc_read_fence"()
    void write_fence "sc_write_fence"()
    void relax "sc_relax"()
    uint32_t match_hash_bytes "sc_match"(const uint8_t* hash_bytes, uint8_t hash_byte)
    void crash_point "sc_crash_point"(const char* name)
    int sync_data "sc_sync_data"(int fd)
    void ask_for_huge_pages "sc_ask_for_huge_pages"(void* start, size_t size)
    void discard_private_pages "sc_discard_private_pages"(void* start, size_t size)
    long page_size "sc_page_size"()
    void prefetch "sc_prefetch"(const void* address)
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
    int leading_zeros "__builtin_clzll"(uint64_t bits)
    uint32_t swap_bytes "__builtin_bswap32"(uint32_t value)


cdef inline void prefetch_range(const void* start, size_t size) noexcept nogil:
    """Start to fetch the cache lines of a range, which need not be mapped."""
    cdef size_t offset = 0
    while offset < size:
        prefetch(<const char*>start + offset)
        offset += 64


cdef inline int bit_length(uint64_t value) noexcept nogil:
    return 64 - leading_zeros(value) if value else 0


cdef inline uint64_t round_up(uint64_t value, uint64_t power_of_two) noexcept nogil:
    return (value + power_of_two - 1) & ~(power_of_two - 1)


cdef inline size_t at_once(size_t size) noexcept nogil:
    """How much to give one read or write. macOS refuses 2 GiB."""
    return min(size, <size_t>1 << 30)


cdef inline void raise_to(uint64_t* word, uint64_t value) noexcept nogil:
    """Atomically set a word to `value`, unless it is higher already."""
    cdef uint64_t seen = load(word)
    while seen < value and not swap_if(word, seen, value):
        seen = load(word)


cdef inline void sleep_us(long microseconds) noexcept nogil:
    """Sleep for less than a second, without needing the GIL. A signal ends the sleep early."""
    cdef timespec duration = timespec(0, microseconds * 1000)
    nanosleep(&duration, NULL)


cdef inline uint64_t wall_ms() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_REALTIME, &now)
    return <uint64_t>now.tv_sec * 1000 + <uint64_t>now.tv_nsec // 1000000


cdef inline uint64_t steady_us() noexcept nogil:
    cdef timespec now
    clock_gettime(STEADY_CLOCK, &now)
    return <uint64_t>now.tv_sec * 1000000 + <uint64_t>now.tv_nsec // 1000


cdef inline Py_ssize_t try_write(int descriptor, const void* data, size_t size) noexcept nogil:
    """Write what a non-blocking descriptor takes at once. Returns how much: 0 on any error."""
    return max(write(descriptor, data, size), 0)
