"""Plain values in a local cache. `get` and `put` go straight to `find` and `commit`."""

cimport cython
from libc.stdint cimport uint32_t

from spillcache.backend.values cimport compress_if_large, decode_or
from spillcache.call_context cimport NEVER_MS
from spillcache.condition cimport ALWAYS, IF_PRESENT, Condition, is_met
from spillcache.encodings.disk.entry cimport new_entry
from spillcache.encodings.kinds cimport FIRST_COLLECTION, Kind
from spillcache.encodings.values.codec cimport Codec
from spillcache.encodings.values.output cimport Output
from spillcache.local.connection cimport engine_of, is_attached, is_ready
from spillcache.local.engine cimport core, eviction, find
from spillcache.local.engine.commit cimport commit_one
from spillcache.local.engine.core cimport Engine
from spillcache.local.engine.promotion cimport promote_cold_hits
from spillcache.local.engine.staging cimport spills
from spillcache.local.engine.transaction cimport ReadTransaction, Transaction, enclosing
from spillcache.tiers.os.machine cimport prefetch
from spillcache.tiers.ram.index cimport home_of
from spillcache.tiers.ram.region cimport hash_key

from spillcache.encodings.errors import SpillcacheError
from spillcache.local.refusals import count_refusal
from spillcache.local.size_limits import size_limits_of
from spillcache.messages import wrong_type
from spillcache.missing import MISSING
from spillcache.tiers.retries import Detached


cdef enum:
    MOST_PREFETCHED = 16


@cython.final
cdef class LocalValues(ValueBackend):
    def __cinit__(self, Connection connection not None):
        self.connection, self.context = connection, connection.context

    def __init__(self, connection):
        """`__cinit__` has done it all."""

    def get(self, bytes key not None):
        cdef uint8_t kind = 0
        cdef bytes payload = self.get_payload(key, len(key), &kind)
        return None if payload is None else (kind, payload)

    cdef bytes get_payload(self, const uint8_t* key, size_t key_size, uint8_t* kind):
        return <bytes>self.read_value(key, key_size, kind, in_place=False)

    cdef object get_in_place(self, const uint8_t* key, size_t key_size, uint8_t* kind):
        return self.read_value(key, key_size, kind, in_place=True)

    def get_view(self, bytes key not None):
        return self.connection.run_read(load_view, (key,))

    cdef object read_value(self, const uint8_t* key, size_t key_size, uint8_t* kind, bint in_place):
        cdef Engine engine = self.connection.current
        cdef find.ValueRead result = find.ValueRead(find.UNSURE, 0)
        if not is_ready(engine):
            engine = self.connection.engine()
        if engine.transaction is None or enclosing(engine, writes=False) is None:
            payload = find.try_read_value(engine, self.context, key, key_size, &result)
            if result.outcome == find.FOUND and result.kind < FIRST_COLLECTION:
                kind[0] = result.kind
                return payload
            if result.outcome == find.ABSENT:
                return None
        return finish_get(self, engine, key[:key_size], result.outcome, kind, in_place)

    def get_many(self, list keys not None):
        cdef Engine engine = engine_of(self.connection)
        cdef list entries = None
        cdef Py_ssize_t position
        if enclosing(engine, writes=False) is None:
            try:
                entries = find.read_live_values(engine, self.context, keys)
                promote_cold_hits(engine, self.context)
            except Detached:
                return self.get_many(keys)
        if entries is None:
            entries = self.connection.run_transaction(
                load_all, tuple(keys), restartable=True, writes=False
            )
        for position in range(len(entries)):
            entry = <Entry>entries[position]
            if entry is not None and entry.kind >= FIRST_COLLECTION:
                raise wrong_type(keys[position], entry.kind, "value")
        return entries

    cpdef count_lookup(self, bint hit):
        # The engine that answered. If the cache was closed since, that is no reason to attach.
        if self.connection.current is not None:
            core.count_lookup(self.connection.current, hit)

    cdef int prefetch_keys(self, list keys) except -1:
        """Start to fetch the buckets, and then the entries, of keys that are about to be used."""
        cdef Engine engine = self.connection.current
        cdef uint32_t hashes[MOST_PREFETCHED]
        cdef Py_ssize_t position, count = min(len(keys), <Py_ssize_t>MOST_PREFETCHED)
        cdef bytes key
        if is_attached(engine):
            for position in range(count):
                key = <bytes>keys[position]
                hashes[position] = hash_key(engine.region, key, len(key))
                prefetch(home_of(engine.region, hashes[position]))
            for position in range(count):
                find.prefetch_entry(engine.region, hashes[position])
        return 0

    def size_limits(self):
        self.context.raise_if_nonblocking()  # so that a large value is encoded in a thread
        return size_limits_of(self.connection.engine(), self.context)

    cdef int prepare_put(self, bytes key) except -1:
        cdef Engine engine = self.connection.writable_engine()
        prefetch(home_of(engine.region, hash_key(engine.region, key, len(key))))
        return 0

    cpdef bint put(
        self, bytes key, uint8_t kind, bytes payload, int64_t span_ms, bytes tag,
        Condition condition,
    ) except -1:
        cdef Engine engine = self.connection.current
        if self.context.readonly or not is_ready(engine):
            engine = self.connection.writable_engine()
        cdef uint32_t hash = hash_key(engine.region, key, len(key))
        # The bucket arrives while the entry is made, and the old entry while the lock is taken.
        prefetch(home_of(engine.region, hash))
        cdef int64_t deadline_ms = deadline_of(self, engine, span_ms)
        cdef Entry entry = make_entry(self, engine, kind, payload, deadline_ms, tag)
        find.prefetch_entry(engine.region, hash)
        return write(self, engine, key, hash, entry, condition)

    cdef bint put_in_place(
        self, bytes key, uint8_t kind, Output payload, int64_t span_ms, bytes tag,
        Condition condition,
    ) except -1:
        cdef Engine engine = self.connection.writable_engine()
        if engine.header.config.compresses:
            return self.put(key, kind, payload.joined(), span_ms, tag, condition)
        cdef Entry entry = self.entry_for(kind, b"", span_ms, tag)
        if entry is not None:
            entry.large_value = payload
        return write(self, engine, key, hash_key(engine.region, key, len(key)), entry, condition)

    cpdef Entry entry_for(self, uint8_t kind, bytes payload, int64_t span_ms, bytes tag):
        """The entry that `put` would store, or None if the span means at once."""
        cdef Engine engine = self.connection.writable_engine()
        return make_entry(self, engine, kind, payload, deadline_of(self, engine, span_ms), tag)

    def put_until(
        self, bytes key not None, uint8_t kind, bytes payload not None, int64_t deadline_ms,
        Condition condition,
    ):
        """As `put`, with a time of the cache: 0 for never, or -1 for at once."""
        cdef Engine engine = self.connection.writable_engine()
        cdef Entry entry = make_entry(self, engine, kind, payload, deadline_ms, None)
        return write(self, engine, key, hash_key(engine.region, key, len(key)), entry, condition)

    def put_staged(self, Engine engine not None, bytes key not None, Entry entry not None):
        """Store an entry whose value the caller has written to `engine`'s flash log."""
        commit_one(engine, self.context, key, hash_key(engine.region, key, len(key)), entry, ALWAYS)

    def put_many(self, list items not None, int64_t span_ms):
        entries = {key: self.entry_for(kind, data, span_ms, None) for key, kind, data in items}
        self.connection.run_optimistically(put_all, (entries,))

    cpdef bint delete(self, bytes key) except -1:
        cdef Engine engine = self.connection.writable_engine()
        return write(self, engine, key, hash_key(engine.region, key, len(key)), None, IF_PRESENT)

    def delete_many(self, list keys not None):
        return self.connection.write(remove_all, keys)

    def pop(self, bytes key not None, Codec codec not None):
        return self.connection.run_optimistically(take, (key, codec))

    def update(self, bytes key not None, revise, Codec codec not None):
        span_ms = self.context.default_span_ms
        work = self, key, revise, span_ms, codec
        return self.connection.run_transaction(revise_value, work, restartable=False, writes=True)

    def increment(self, bytes key not None, delta, start, span_ms, add, Codec codec not None):
        return self.connection.run_optimistically(revise_value, (self, key, add, span_ms, codec))


cdef object finish_get(
    LocalValues values, Engine engine, bytes key, find.Outcome outcome, uint8_t* kind,
    bint in_place,
):
    """The rest of a `get` that found no live value at hand, or met a writer or a transaction."""
    cdef Entry entry = None
    cdef bint is_read = False
    if outcome == find.EXPIRED:
        if not values.context.readonly:
            eviction.try_expire(engine, values.context, key)
        return None
    if outcome == find.MAYBE_COLD:
        try:
            entry = find.read_cold_entry(engine, values.context, key, is_use=True)
            is_read = entry is None or entry.is_cold
            promote_cold_hits(engine, values.context)
        except Detached:
            pass
    if not is_read and in_place:
        if (packed := values.connection.run_read(load_to_keep, (key,))) is None:
            return None
        kind[0] = packed[0]
        return packed[1]
    if not is_read:
        entry = values.connection.run_read(load_first, (key,))
    elif not find.is_live(engine, values.context, entry):
        return None
    if entry is None:
        return None
    if entry.kind >= FIRST_COLLECTION:
        raise wrong_type(key, entry.kind, "value")
    kind[0] = entry.kind
    return entry.value


cdef inline int64_t deadline_of(LocalValues values, Engine engine, int64_t span_ms) except -2:
    return 0 if span_ms == NEVER_MS else values.context.deadline_ms(engine.region, span_ms)


cdef inline Entry make_entry(
    LocalValues values, Engine engine, uint8_t kind, bytes payload, int64_t deadline_ms, bytes tag
):
    if engine.header.config.compresses:
        kind, payload = compress_if_large(
            values.context, kind, payload, engine.header.config.inline_limit
        )
    return new_entry(kind, payload, deadline_ms, tag) if deadline_ms >= 0 else None


cdef inline bint write(
    LocalValues values, Engine engine, bytes key, uint32_t hash, Entry entry, Condition condition
) except -1:
    """Commit one key, or add it to the transaction that the running code is in."""
    while True:
        if engine.transaction is not None and enclosing(engine, writes=True) is not None:
            if entry is not None and entry.large_value is not None:
                # The value may have changed by the time of the commit.
                entry = entry.with_value(entry.kind, entry.large_value.joined())
            return values.connection.write(put_if, key, entry, condition)
        try:
            # Checked early too, or a large value would go to flash, and evict, only to be refused.
            if condition != ALWAYS and spills(engine, entry):
                stored = find.read_entry(engine, values.context, key, is_use=False)
                if not is_met(condition, find.is_live(engine, values.context, stored)):
                    return False
            return commit_one(engine, values.context, key, hash, entry, condition)
        except Detached:
            pass
        except SpillcacheError as error:
            count_refusal(engine, values.context, error)
            raise
        engine = values.connection.writable_engine()
        hash = hash_key(engine.region, key, len(key))


# The functions below run in a transaction.

cpdef Entry load(ReadTransaction transaction, bytes key):
    """The live entry under `key`, with its value even if that is on flash; or None."""
    cdef Entry entry = transaction.get(key)
    if entry is None or entry.value is not None:
        return entry
    return entry.with_value(entry.kind, transaction.value(key, entry))


cdef object load_first(ReadTransaction transaction, tuple keys):
    return load(transaction, keys[0])


cdef object load_to_keep(ReadTransaction transaction, tuple keys):
    return load_in_place(transaction, keys[0], is_shared=False)


cdef object load_view(ReadTransaction transaction, tuple keys):
    return load_in_place(transaction, keys[0], is_shared=True)


cdef tuple load_in_place(ReadTransaction transaction, bytes key, bint is_shared):
    """The kind and the payload, which is Pages where that spares a copy; or None."""
    cdef Entry entry = transaction.get(key)
    if entry is None:
        return None
    if entry.kind >= FIRST_COLLECTION:
        raise wrong_type(key, entry.kind, "value")
    if entry.value is None and find.is_read_in_place(entry.kind, entry.locator.size, is_shared):
        pages = transaction.engine.flash.read_in_place(key, &entry.locator, is_shared)
        if pages is not None:
            return entry.kind, pages
    return entry.kind, transaction.value(key, entry)  # which also deals with a move or damage


cdef object load_all(ReadTransaction transaction, tuple keys):
    return [load(transaction, key) for key in keys]


def put_if(Transaction transaction not None, bytes key not None, Entry entry, Condition condition):
    if condition != ALWAYS and not is_met(condition, transaction.get(key, False) is not None):
        return False
    transaction.put(key, entry)
    return True


cdef object put_all(ReadTransaction transaction, tuple arguments):
    for key, entry in (<dict>arguments[0]).items():
        (<Transaction>transaction).buffer(<bytes>key, <Entry>entry)


def remove_all(Transaction transaction not None, list keys not None):
    cdef Py_ssize_t present = 0
    for key in keys:
        present += transaction.get(key, False) is not None
        transaction.put(key, None)
    return present


cdef object decode_entry(bytes key, Entry entry, Codec codec):
    """The value of a loaded entry, or MISSING where `get` would miss."""
    if entry is None:
        return MISSING
    if entry.kind >= FIRST_COLLECTION:
        raise wrong_type(key, entry.kind, "value")
    return decode_or(codec, key, entry.kind, entry.value, MISSING)


cdef object take(ReadTransaction transaction, tuple key_and_codec):
    cdef bytes key = <bytes>key_and_codec[0]
    value = decode_entry(key, load(transaction, key), <Codec>key_and_codec[1])
    if value is not MISSING:
        (<Transaction>transaction).buffer(key, None)
    return value


cdef object revise_value(ReadTransaction reading, tuple work):
    """Store `revise(value)`, with the expiry and tag of the old value, or else with `span_ms`."""
    cdef Transaction transaction = <Transaction>reading
    cdef LocalValues values
    cdef bytes key
    cdef Codec codec
    values, key, revise, span_ms, codec = work
    cdef Entry entry = load(transaction, key)
    cdef uint8_t kind = Kind.BYTES
    value = decode_entry(key, entry, codec)
    result = revise(value)
    cdef bytes payload = codec.encode(result, key, &kind)
    if value is MISSING:
        transaction.put(key, values.entry_for(kind, payload, span_ms, None))
    else:
        transaction.put(key, entry.with_value(kind, payload))
    return result
