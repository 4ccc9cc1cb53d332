"""A monotonic clock that all processes share, and that runs on while the host is suspended."""

from libc.stdint cimport uint64_t
from posix.time cimport clock_gettime, timespec

from spillcache.tiers.os.machine cimport BOOT_CLOCK, sleep_us, steady_us

from binascii import crc32


cpdef uint64_t now_us() noexcept:
    """The time in microseconds, from an arbitrary start."""
    cdef timespec now
    clock_gettime(BOOT_CLOCK, &now)
    return <uint64_t>now.tv_sec * 1000000 + <uint64_t>now.tv_nsec // 1000


def let_pass(uint64_t microseconds):
    """Sleep for a moment of real time, even where a test has frozen or replaced Python's clocks."""
    cdef uint64_t start_us = steady_us(), passed_us = 0
    with nogil:
        while passed_us <= microseconds:
            sleep_us(min(microseconds - passed_us + 1, <uint64_t>100_000))
            passed_us = steady_us() - start_us


def identity():
    """A number that is the same wherever the clock has the same start, or 0 if that is unknown."""
    # A time namespace, as in a container that was restored, shifts the clock.
    boot = _read("/proc/sys/kernel/random/boot_id")
    return crc32(boot + _read("/proc/self/timens_offsets")) if boot else 0


def _read(path):
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
