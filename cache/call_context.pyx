"""The settings of one handle that travel with each of its calls, down to the engine."""

cimport cython

from spillcache.tiers.ram cimport clock as shared_clock

from spillcache.encodings.errors import ReadOnly, SettingError, Timeout
from spillcache.encodings.showing import shown
from spillcache.settings import parse_expire


@cython.final
cdef class CallContext:
    """How long a call may wait, whether it may write, and which clock it goes by."""

    def __init__(self, options):
        self.timeout = options.timeout
        self.readonly = options.readonly
        self.raises_damage = options.on_damage == "raise"
        self.default_span_ms = options.default_expire
        self.clock = options.clock
        self.secret = options.secret

    def with_timeout(self, double timeout):
        """A context that differs only in how long its calls wait."""
        cdef CallContext context = CallContext.__new__(CallContext)
        context.timeout = timeout
        context.readonly, context.raises_damage = self.readonly, self.raises_damage
        context.default_span_ms, context.secret = self.default_span_ms, self.secret
        context.clock, context.original = self.clock, self.original or self
        return context

    @property
    def is_derived(self):
        """Whether it comes from `with_timeout`, and so does not wait as long as the user asked."""
        return self.original is not None

    def set_timeout(self, double timeout):
        """Change the timeout. Only for a context from `with_timeout` that one thread uses."""
        self.timeout = timeout

    def nonblocking(self):
        """A context for an event loop.

        Where a call would wait or do I/O, it raises Timeout instead, having changed nothing. The
        caller then repeats it in a thread, with the ordinary context.
        """
        cdef CallContext context = self.with_timeout(0)
        context.is_nonblocking = True
        return context

    cpdef raise_if_nonblocking(self):
        """Call this before a step that may wait or do I/O."""
        if self.is_nonblocking:
            raise Timeout("the call would block")

    cpdef raise_if_readonly(self):
        if self.readonly:
            raise ReadOnly("this handle was opened with readonly=True; to write, leave that out")

    cpdef int64_t span_ms(self, expire) except -2:
        """The argument `expire` as a span: NEVER, 0 for at once, or else milliseconds."""
        if expire is None:
            return self.default_span_ms
        if type(expire) is int and 0 < expire < 1_000_000_000:
            return <int64_t>expire * 1000
        return parse_expire(expire)

    cpdef uint64_t now(self, Region region) except? 0:
        """The cache's time in milliseconds. Never under the writer lock: `clock` is user code."""
        if self.clock is None:
            return shared_clock.now_ms(region)
        return given_now_ms(self.original or self)

    cpdef uint64_t clock_offset_ms(self, Region region) noexcept:
        """How far the cache's time is ahead of Unix time, as this handle's clock tells it."""
        if self.clock is None:
            shared_clock.now_ms(region)  # which notices a step back
            return shared_clock.offset_ms(region)
        return self.offset_ms if self.original is None else self.original.offset_ms

    cpdef int64_t deadline_ms(self, Region region, int64_t span_ms) except -2:
        """When a span that starts now ends, in the cache's time: 0 for never, -1 for at once."""
        if span_ms == NEVER_MS:
            return 0
        return self.now(region) + span_ms if span_ms else -1


cdef uint64_t given_now_ms(CallContext context) except? 0:
    """Read `clock`, adding up its steps back in an offset, so that what expired stays expired."""
    # Noted before the clock is read, so that another thread's call does not look like a step back.
    cdef uint64_t latest = context.latest_ms, offset = context.offset_ms
    cdef uint64_t now = offset + given_ms(context.clock)
    if now < latest:
        context.offset_ms = max(context.offset_ms, offset + latest - now)
        return latest
    context.latest_ms = max(context.latest_ms, now)
    return now


cdef uint64_t given_ms(clock) except? 0:
    seconds = clock()
    if not isinstance(seconds, (int, float)) or not 0 <= seconds < 1e11:
        raise SettingError(
            f"clock returned {shown(seconds)}; it must give seconds, as time.time does"
        )
    return round(seconds * 1000)
