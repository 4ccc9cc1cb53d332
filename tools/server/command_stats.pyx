"""Counts and times one worker's commands, for INFO commandstats."""

cimport cython

from spillcache.tiers.os.machine cimport steady_us

from spillcache.encodings.errors import Timeout
from spillcache.tools.server.resp.reply_types import ErrorReply


cdef enum:  # the counts of one command, in the order of `CommandCounts`
    CALLS, SPENT_US, REJECTED, FAILED, WIDTH

cdef enum:
    SAMPLED = 16


@cython.final
cdef class CommandStats:
    """`counts` is the worker's share of `SharedCounts`. A command goes by its row's number."""

    def __cinit__(self, int64_t[:] counts not None):
        self.counts = counts

    cdef int64_t start_sample(self, Py_ssize_t number) noexcept:
        """With `end_sample`, for a command so quick that only one call in 16 is timed."""
        return steady_us() if self.counts[number * WIDTH + CALLS] % SAMPLED == SAMPLED - 1 else 0

    cdef void end_sample(self, Py_ssize_t number, int64_t started_us) noexcept:
        self.record(number, SAMPLED * (steady_us() - started_us) if started_us else 0)

    cdef void record(self, Py_ssize_t number, int64_t spent_us) noexcept:
        self.counts[number * WIDTH + CALLS] += 1
        self.counts[number * WIDTH + SPENT_US] += spent_us

    def run(self, Py_ssize_t number, handler, target, list args not None):
        """Return `handler(target, *args)`. After a Timeout it is run again, and counted then."""
        cdef int64_t started_us = steady_us()
        try:
            reply = handler(target, *args)
        except Timeout:
            raise
        except Exception:
            self.record_failure(number, steady_us() - started_us)
            raise
        self.record(number, steady_us() - started_us)
        self.counts[number * WIDTH + FAILED] += type(reply) is ErrorReply
        return reply

    def record_failure(self, Py_ssize_t number, int64_t spent_us):
        """Count a command that ran and failed."""
        self.record(number, spent_us)
        self.counts[number * WIDTH + FAILED] += 1

    def reject(self, Py_ssize_t number):
        """Count a command that was refused before it ran."""
        self.counts[number * WIDTH + REJECTED] += 1
