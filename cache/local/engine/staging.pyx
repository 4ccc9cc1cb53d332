"""The first step of a commit, outside the writer lock.

It checks sizes, puts large values on flash, and looks in the runs for keys that may be cold.
"""

from cpython.object cimport PyObject

from spillcache.encodings.disk.runs cimport may_be_cold
from spillcache.local.engine.batch cimport find_write, is_on_flash
from spillcache.local.engine.sighting cimport drop_damage_in, sight
from spillcache.tiers.flash.limits cimport writers_ceiling
from spillcache.tiers.ram.table cimport Found
from spillcache.tiers.waiting cimport queues
from spillcache.tiers.waiting.signals cimport FIRST_TASK

from spillcache.encodings.errors import ValueTooLarge
from spillcache.tiers.files.maintenance_leases import MaintenanceTask
from spillcache.tiers.retries import RoomLost


cdef enum:
    # Up to this many bytes on flash are synced with the commit group, under the writer lock.
    MOST_SYNCED_IN_GROUP = 1 << 18

cdef uint64_t FLASH_TOPIC = <int>FIRST_TASK + MaintenanceTask.FLASH


cdef list sight_all(Engine engine, CallContext context, const Batch* batch, bint even_in_ram):
    """Give the writes new sightings, which the result keeps alive."""
    cdef Py_ssize_t position
    cdef Write* write
    cdef Found found
    cdef list sightings = []
    for position in range(batch.count):
        batch.writes[position].sighting = NULL
    try:
        for position in range(batch.count):
            write = &batch.writes[position]
            if may_be_cold(write.view.key, write.view.key_size) and (
                even_in_ram or not find_write(engine, write, &found)  # without the lock: a hint
            ):
                sightings.append(sight(engine, context, <bytes>write.key))
                drop_damage_in(engine, context, sightings[-1])
                write.sighting = <PyObject*>sightings[-1]
    except BaseException:
        for position in range(batch.count):
            batch.writes[position].sighting = NULL
        raise
    return sightings


cdef int await_turn_for_flash(Engine engine, CallContext context) except -1:
    """Queue behind the writers that wait for room on flash, or they could starve.

    A transaction does not, since garbage collection waits for it.
    """
    if queues.bars_newcomers(queues.queue_for(&engine.header.waiting, FLASH_TOPIC)):
        if not engine.writer.holds_transaction_lock():
            engine.storage.maintenance.await_turn(MaintenanceTask.FLASH, context.timeout)
    return 0


cdef int stage_on_flash(Engine engine, CallContext context, bytes key, Entry entry) except -1:
    """The value's room stays reserved until the caller settles the entry."""
    cdef uint64_t size = value_size_of(entry), limit = engine.header.config.flash_limit
    context.raise_if_nonblocking()
    if size > limit // 4:
        raise ValueTooLarge(
            f"a value of {size:,} bytes is over a quarter of flash_limit "
            f"({limit // 4:,} of {limit:,} bytes); raise flash_limit or split the value"
        )
    if <uint64_t>len(key) > most_in_ram(engine):
        refuse_in_ram(engine, len(key))
    if not engine.flash.accepts(&entry.locator):
        engine.flash.settle(entry)
        engine.flash.append(key, entry, writers_ceiling(engine.header), context.timeout)
    return 0


cdef int sync_staged(Engine engine, const Batch* batch) except -1:
    """Sync much data ahead, so that the commit's own sync does not hold the lock for long."""
    cdef Py_ssize_t position
    cdef uint64_t size = 0
    cdef list staged = []
    for position in range(batch.count):
        if is_on_flash(&batch.writes[position]):
            staged.append(<Entry>batch.writes[position].entry)
            size += (<Entry>batch.writes[position].entry).locator.size
    return engine.flash.make_durable(staged) if size > MOST_SYNCED_IN_GROUP else 0


cdef bint has_lost_its_room(Engine engine, Entry entry) except -1:
    """Whether garbage collection has taken the segment that a value was staged in."""
    if keeps_stored_value(entry) or engine.flash.accepts(&entry.locator):
        return False
    if entry.value is None:
        raise RoomLost
    return True


cdef int refuse_in_ram(Engine engine, uint64_t size) except -1:
    raise ValueTooLarge(
        f"a key and what stays in RAM with it take {size:,} bytes, and may take "
        f"{most_in_ram(engine):,} (an eighth of ram_limit, 2 MiB at most); shorten the key or "
        "raise ram_limit"
    )


cdef int check_flash_total(Engine engine, dict changes) except -1:
    """Refuse a batch whose values could not all be on flash at once."""
    cdef uint64_t total = 0, limit = engine.header.config.flash_limit
    cdef Entry entry
    if len(changes) > 1:
        for entry in changes.values():
            if spills(engine, entry):
                total += len(entry.value)
    if total > limit // 2:
        raise ValueTooLarge(
            f"one call or transaction writes {total:,} bytes to flash, over half of flash_limit "
            f"({limit:,} bytes); raise flash_limit or write less at once"
        )
    return 0
