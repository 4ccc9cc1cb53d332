"""Giving RAM and disk back on demand."""

from spillcache.call_context import CallContext
from spillcache.encodings.errors import SpillcacheError
from spillcache.local.engine import disk_space
from spillcache.local.engine import maintenance_steps as steps
from spillcache.local.engine.core import Engine
from spillcache.local.engine.flash_gc import FlashGC
from spillcache.tiers.files import rotation
from spillcache.tiers.logger import logger


def compact(engine: Engine, context: CallContext) -> None:
    """Give back all the RAM and disk that holds nothing live."""
    started_ms = context.now(engine.region)
    while engine.region.earliest_expiry_ms <= started_ms:
        steps.run(engine, context, steps.expire, steps.STEPS_AT_ONCE)
    while steps.run(engine, context, steps.tidy, steps.STEPS_AT_ONCE):
        pass
    FlashGC(engine, context).compact()
    disk_space.snapshot(engine.storage, context.timeout)


def clear(engine: Engine, context: CallContext) -> None:
    """Remove every key at once, and then the files that held them."""
    steps.run(engine, context, steps.clear)
    try:
        disk_space.free_unused_flash(engine.storage, context.timeout, even_open=True)
        if rotation.frees_disk(engine.storage):
            disk_space.snapshot(engine.storage, context.timeout)
    except SpillcacheError as error:
        logger().warning("the keys are cleared, but not yet their files: %s", error)
