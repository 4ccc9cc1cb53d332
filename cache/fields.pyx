"""The common cases of hget and hset, compiled. All others take the way of stored_hash.py."""

from libc.stdint cimport uint8_t

from spillcache cimport lookup
from spillcache.buckets cimport FIELD_LOAD, Buckets, name_size
from spillcache.encodings.entry cimport FIRST_COLLECTION, HASH_LISTPACK, HASH_TABLE, Entry
from spillcache.encodings.keys cimport encode_key
from spillcache.encodings.listpack cimport Record, find_record, with_record
from spillcache.handle cimport Handle
from spillcache.store cimport Store
from spillcache.transaction cimport Reading, Transaction

from spillcache.encodings.errors import Unreadable
from spillcache.tiers.interruptions import Detached


cdef object MISSING = object()
cdef object UNCOMMON = NotImplemented


def quick_hget(Handle handle not None, key, field, default):
    """A field's value or `default`, counted as a hit or a miss; or else NotImplemented."""
    cdef bytes encoded = handle._key(key), name = encode_key(field)
    cdef Store store = handle._store()
    cdef Entry entry
    cdef Record record
    if store.transaction is not None:
        return UNCOMMON
    value = MISSING
    try:
        entry = lookup.read(store, handle._caller, encoded, True)
        if not lookup.is_live(store, handle._caller, entry):
            pass
        elif entry.kind != HASH_LISTPACK:
            stored = handle.read(get_from_table, (encoded, name))
            if stored is UNCOMMON:
                return UNCOMMON
            if stored is not None:
                value = handle._decode(encoded, stored[0], stored[1], MISSING)
        elif find_record(entry.value, True, name, &record):
            if record.value.kind >= FIRST_COLLECTION:
                return UNCOMMON
            payload = record.value.payload[:record.value.size]
            value = handle._decode(encoded, record.value.kind, payload, MISSING)
    except (Detached, Unreadable):
        return UNCOMMON
    lookup.count(store, value is not MISSING)
    return default if value is MISSING else value


cdef inline Buckets open_hash(Reading reading, bytes key, Entry entry):
    cdef Buckets fields = Buckets.__new__(Buckets)
    fields.attach(reading, key, entry)
    fields.read_shape(True, FIELD_LOAD)
    return fields


def get_from_table(Reading reading not None, bytes key not None, bytes name not None):
    cdef Entry entry = reading.get(key)
    if entry is None or entry.kind != HASH_TABLE:
        return UNCOMMON
    cdef Buckets fields = open_hash(reading, key, entry)
    cdef tuple record = fields.find(name)
    return None if record is None else fields.resolve(record[1], record[2])


def quick_hset(Handle handle not None, key, field, value):
    """Set one field. Returns 1 if it is new, and else 0."""
    cdef bytes encoded = handle._key(key), name = encode_key(field)
    cdef uint8_t kind = 0
    cdef bytes payload = handle._caller.codec.encode(value, encoded, &kind)
    try:
        added = handle.transact(put_field, (encoded, name, kind, payload), True, True)
    except Unreadable:
        added = UNCOMMON
    if added is UNCOMMON:
        return handle._set_fields(encoded, [(name, kind, payload)])
    return added


def put_field(
    Transaction transaction not None, bytes key not None, bytes name not None, uint8_t kind,
    bytes payload not None,
):
    cdef Entry entry = transaction.get(key)
    cdef Record record
    cdef int added
    if entry is None or entry.kind not in (HASH_LISTPACK, HASH_TABLE):
        return UNCOMMON
    cdef Buckets fields = open_hash(transaction, key, entry)
    if entry.kind == HASH_TABLE:
        added = fields.put(name, kind, payload, 0)
        fields.store_root(HASH_TABLE, fields.packed_shape(), entry.expires_ms)
        return added
    settings = transaction.store.settings()
    added = not find_record(entry.value, True, name, &record)
    if (
        record.rank >= <Py_ssize_t>settings.hash_max_listpack_entries
        or max(name_size(name), len(payload)) > <Py_ssize_t>settings.hash_max_listpack_value
        or not fields.is_small(len(entry.value) + len(name) + len(payload))
    ):
        return UNCOMMON
    changed = with_record(entry.value, &record, name, kind, payload, 0)
    fields.store_root(HASH_LISTPACK, changed, entry.expires_ms)
    return added
