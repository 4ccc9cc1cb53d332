"""The plain forms of the commands that caches, queues and rate limiters send, without Python code.

If anything about a request is unusual, an error included, the fast path changes nothing and the
request goes to its ordinary handler. The exception is a StorageError from a commit. After a failed
sync the write may stand, so it must not be made again, and the error is the reply.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t

from spillcache.call_context cimport NEVER_MS
from spillcache.condition cimport ALWAYS
from spillcache.encodings.disk.entry cimport Entry
from spillcache.encodings.keys cimport encode_key
from spillcache.encodings.kinds cimport FIRST_PARTED, Kind
from spillcache.local.engine.transaction cimport ReadTransaction
from spillcache.tiers.os.machine cimport steady_us
from spillcache.tools.server cimport fast_steps as steps
from spillcache.tools.server.fast_steps cimport DECLINED, bulk_from, payload_of, read_ttl
from spillcache.tools.server.resp.conversions cimport is_text

from time import time_ns

from spillcache.encodings.errors import SpillcacheError, StorageError, Unreadable
from spillcache.encodings.keys import MAX_KEY_BYTES
from spillcache.tiers.retries import Broken, Detached
from spillcache.tools.server.errors import error_reply_for
from spillcache.tools.server.resp import reply_types


cdef enum:
    MANY = 65  # arguments; a longer request gains little here
    LEAST_TOGETHER = 3
    LONG_REPLY_BYTES = 4096

cdef object OK = reply_types.OK
cdef Py_ssize_t max_key_bytes = MAX_KEY_BYTES


cdef int add_form(
    FastPath path, numbers, str name, Py_ssize_t least, Py_ssize_t most, Access access, Step step
) except -1:
    form = Form(word_of(name.encode()), least, most, access, step, numbers[name])
    path.forms[path.form_count] = form
    path.form_count += 1
    return 0


@cython.final
cdef class FastPath:
    def __init__(self, LocalValues values not None, CommandStats stats not None, numbers):
        self.values, self.stats, self.form_count = values, stats, 0
        add_form(self, numbers, "get", 2, 2, GET, NULL)
        add_form(self, numbers, "set", 3, 5, SET, NULL)
        add_form(self, numbers, "mset", 3, MANY, MSET, NULL)
        add_form(self, numbers, "time", 1, 1, TIME, NULL)
        add_form(self, numbers, "incr", 2, 2, WRITES, steps.incr)
        add_form(self, numbers, "incrby", 3, 3, WRITES, steps.incr)
        add_form(self, numbers, "expire", 3, 3, WRITES, steps.expire)
        add_form(self, numbers, "pexpire", 3, 3, WRITES, steps.pexpire)
        add_form(self, numbers, "lpush", 3, MANY, WRITES, steps.lpush)
        add_form(self, numbers, "rpush", 3, MANY, WRITES, steps.rpush)
        add_form(self, numbers, "lpop", 2, 2, WRITES, steps.lpop)
        add_form(self, numbers, "rpop", 2, 2, WRITES, steps.rpop)
        add_form(self, numbers, "ltrim", 4, 4, WRITES, steps.ltrim)
        add_form(self, numbers, "lindex", 3, 3, READS, steps.lindex)
        add_form(self, numbers, "lrange", 4, 4, READS, steps.lrange)
        add_form(self, numbers, "hset", 4, MANY, WRITES, steps.hset)
        add_form(self, numbers, "hget", 3, 3, READS, steps.hget)
        add_form(self, numbers, "sadd", 3, MANY, WRITES, steps.sadd)
        add_form(self, numbers, "spop", 2, 2, WRITES, steps.spop)
        add_form(self, numbers, "zadd", 4, 4, WRITES, steps.zadd)
        add_form(self, numbers, "zpopmin", 2, 2, WRITES, steps.zpopmin)

    cdef const Form* form_of(self, list request) noexcept:
        cdef uint64_t name = word_of(<bytes>request[0]) if request else 0
        cdef const Form* form = self.forms
        while form < self.forms + self.form_count:
            if form.name == name:
                return form if form.least <= len(request) <= form.most else NULL
            form += 1
        return NULL

    cdef object run(
        self, list request, bytes prefix, Py_ssize_t longest_value, Transaction transaction,
        bint may_write,
    ):
        """The reply, or DECLINED. `prefix` is that of the keys of the selected database.

        A script gives its `transaction`, which saves a command from looking that up and nesting
        its own.
        """
        cdef const Form* form = self.form_of(request)
        if form == NULL or not (may_write or form.access in (GET, TIME, READS)):
            return DECLINED
        cdef bytes key = b"" if form.access == TIME else stored_key(prefix, <bytes>request[1])
        if key is None:
            return DECLINED
        cdef int64_t started_us = self.stats.start_sample(form.number)
        try:
            if form.access == GET:
                reply = get(self.values, transaction, key, longest_value)
            elif form.access == SET:
                reply = put(self.values, transaction, key, request)
            elif form.access == MSET:
                reply = put_many(self.values, prefix, request)
            elif form.access == TIME:
                reply = unix_time()
            else:
                work = key, request, longest_value, None
                if form.access == READS:
                    reply = read(self.values, transaction, form.step, work)
                else:
                    reply = write(self.values, transaction, form, work)
        except (SpillcacheError, Broken, Unreadable) as error:
            if transaction is None and form.access in (SET, MSET, WRITES) and may_stand(error):
                return failed(self.stats, form, error)
            return DECLINED
        if reply is not DECLINED:
            self.stats.end_sample(form.number, started_us)
        return reply

    cdef list run_together(self, list requests, Py_ssize_t first, bytes prefix):
        """Run a row of requests, from `first` on, that make one kind of write to one key.

        They share a transaction, which saves most of the cost of their commits. Returns the replies
        of as many as it has run, or None if that is none.
        """
        cdef list request = <list>requests[first], replies
        cdef const Form* form = self.form_of(request)
        cdef Py_ssize_t end = first + 1, index
        if form == NULL or form.access != WRITES:
            return None
        while end < len(requests) and self.form_of(<list>requests[end]) == form:
            if <bytes>(<list>requests[end])[1] != <bytes>request[1]:
                break
            end += 1
        if end - first < LEAST_TOGETHER or (key := stored_key(prefix, <bytes>request[1])) is None:
            return None
        cdef int64_t started_us = steady_us()
        try:
            replies = self.values.connection.run_transaction(
                write_each, (self, key, requests[first:end]), restartable=True, writes=True
            )
        except (SpillcacheError, Unreadable) as error:
            if may_stand(error):
                return [failed(self.stats, form, error) for _index in range(first, end)]
            return None
        for index in range(len(replies)):
            self.stats.record(form.number, 0 if index else steady_us() - started_us)
        return replies or None


cdef bint may_stand(error) except -1:
    return isinstance(error, StorageError) and not isinstance(error, Detached)


cdef object failed(CommandStats stats, const Form* form, error):
    stats.record_failure(form.number, 0)
    return error_reply_for(error)


cdef object write_each(ReadTransaction transaction, tuple work):
    """Stops at a request that is declined, and once the replies are long."""
    cdef list requests = <list>work[2], replies = []
    cdef steps.Kept kept = steps.Kept.__new__(steps.Kept)
    cdef const Form* form = (<FastPath>work[0]).form_of(<list>requests[0])
    kept.requests = requests
    for request in requests:
        reply = form.step(transaction, (work[1], request, <int>LONG_REPLY_BYTES, kept))
        if reply is DECLINED:
            break
        replies.append(reply)
        if type(reply) is bytes and len(<bytes>reply) > LONG_REPLY_BYTES:
            break
    kept.finish()
    return replies


cdef inline uint64_t word_of(bytes keyword) noexcept:
    """Up to eight letters as one number, whatever their case. 0 for anything longer."""
    cdef const uint8_t* letters = keyword
    cdef uint64_t word = 0
    cdef Py_ssize_t index
    for index in range(len(keyword) if len(keyword) <= 8 else 0):
        word = word << 8 | letters[index] | 0x20
    return word


cdef uint64_t EX = word_of(b"ex"), PX = word_of(b"px")


cdef inline bytes stored_key(bytes prefix, bytes key):
    """None if it is too long."""
    if len(key) >= max_key_bytes:
        return None
    if not is_text(key):  # text is stored as it is, and never starts like the engine's keys
        key = encode_key(key)
    return prefix + key if prefix else key


def unix_time():
    """The reply to TIME."""
    cdef int64_t now_us = time_ns() // 1000
    return [str(now_us // 1_000_000).encode(), str(now_us % 1_000_000).encode()]


cdef inline object get(
    LocalValues values, Transaction transaction, bytes key, Py_ssize_t longest_value
):
    cdef uint8_t kind = Kind.BYTES
    cdef Entry entry
    value = None
    if transaction is None:
        value = values.get_payload(key, len(key), &kind)
    elif (entry := transaction.get(key)) is not None:
        kind, value = entry.kind, transaction.value(key, entry)
    if value is not None:
        value = DECLINED if len(<bytes>value) > longest_value else bulk_from(kind, <bytes>value)
    if value is not DECLINED:
        values.count_lookup(value is not None)
    return value


cdef inline object put(LocalValues values, Transaction transaction, bytes key, list request):
    """SET, with at most EX or PX."""
    cdef bytes value = <bytes>request[2]
    cdef int64_t span_ms = NEVER_MS
    cdef uint8_t kind = Kind.BYTES
    if len(request) > 3:
        if len(request) == 4 or not read_ttl(<bytes>request[4], &span_ms):
            return DECLINED
        if word_of(<bytes>request[3]) == EX:
            span_ms *= 1000
        elif word_of(<bytes>request[3]) != PX:
            return DECLINED
    value = payload_of(value, &kind)
    if transaction is None:
        values.put(key, kind, value, span_ms, None, ALWAYS)
    else:
        transaction.put(key, values.entry_for(kind, value, span_ms, None))
    return OK


cdef object put_many(LocalValues values, bytes prefix, list request):
    cdef uint8_t kind = Kind.BYTES
    cdef Py_ssize_t position
    cdef list items = []
    if len(request) % 2 == 0:
        return DECLINED
    for position in range(1, len(request), 2):
        if (key := stored_key(prefix, <bytes>request[position])) is None:
            return DECLINED
        payload = payload_of(<bytes>request[position + 1], &kind)
        items.append((key, kind, payload))
    values.prefetch_keys([item[0] for item in items])
    values.put_many(items, NEVER_MS)
    return OK


cdef inline object read(LocalValues values, Transaction transaction, Step step, tuple work):
    """A step that reads also tells whether it has made a hit."""
    if transaction is None:
        reply, is_hit = values.connection.run_read(step, work)
    else:
        reply, is_hit = step(transaction, work)
    if reply is not DECLINED:
        values.count_lookup(is_hit)
    return reply


cdef inline object write(LocalValues values, Transaction transaction, const Form* form, tuple work):
    cdef Entry entry = None if transaction is None else transaction.get(<bytes>work[0])
    # A change to a collection in parts can fail half way, so it needs a transaction of its own.
    if transaction is None or (entry is not None and entry.kind >= FIRST_PARTED):
        return values.connection.run_optimistically(form.step, work)
    return form.step(transaction, work)
