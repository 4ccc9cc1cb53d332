"""The end of an engine: telling that it has come, and closing cleanly."""

from spillcache.call_context import CallContext
from spillcache.encodings.errors import DiskFull, StorageError
from spillcache.local.engine import disk_space, recycling
from spillcache.local.engine.core import Engine
from spillcache.local.engine.demotion import Demoter
from spillcache.tiers.files import backing, rotation
from spillcache.tiers.logger import logger
from spillcache.tiers.os.side_files import UNDO_FILE
from spillcache.tiers.retries import Detached

ENTRIES_LEFT_IN_RAM = 50_000
"""By the last close, of a cache that has over twice as many. An open loads them in about 10 ms."""


def is_current(engine: Engine) -> bool:
    """Whether the region still holds the directory's latest state."""
    has_ended = engine.writer.closed or engine.region.abandoned
    return not has_ended and (not engine.is_private or engine.confirm_copy())


def _prepare_next_open(engine: Engine, context: CallContext) -> None:
    """Leave little for an open to load: few entries in RAM, and a short journal."""
    storage = engine.storage
    is_reloaded = storage.region.memory.file is None  # an open takes a RAM file as it is
    demotes = is_reloaded and storage.region.entries > 2 * ENTRIES_LEFT_IN_RAM
    if demotes := demotes and engine.may_demote(is_for_writer=False):
        Demoter(engine, context).shrink_to(ENTRIES_LEFT_IN_RAM)
    if demotes or rotation.pays_at_close(storage):
        disk_space.snapshot(storage, context.timeout)


def close(engine: Engine, context: CallContext) -> None:
    """Sync and leave. The last process also prepares a quick next open."""
    storage, timeout = engine.storage, context.timeout
    directory = storage.directory
    try:
        if directory.readonly or not is_current(engine) or not directory.is_at_path():
            return
        if not directory.system.has_peers(directory, storage.writer.token):
            try:
                recycling.release(storage, timeout)
                _prepare_next_open(engine, context)
            except StorageError as error:  # it only speeds up the next open, so go on to sync
                logger().warning("no snapshot was taken at close: %s", error)
            storage.sync(timeout)
        elif storage.setting("durability") != "never":
            storage.sync(timeout)
        with directory.locked(timeout):
            storage.require_attached()
            extent = storage.writer.journal_extent(timeout)
            storage.writer.close()
            is_last = not directory.system.has_peers(directory, storage.writer.token)
            if is_last:
                directory.remove(UNDO_FILE)
                storage.flash.protect_reservations()
            try:
                storage.write_catalog(backing.seal(storage, *extent) if is_last else None)
            except DiskFull:  # the RAM file's description may need more pages in the catalog
                storage.write_catalog()
            storage.leave()
            directory.system.remove_dead_peers(directory)
            if is_last and directory.claim is not None:
                directory.claim.release()
    except Detached:
        pass  # the files have passed to another region, whose processes sync them
    finally:
        storage.leave()
