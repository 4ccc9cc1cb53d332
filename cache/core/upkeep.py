"""The work that nobody calls for: syncs, active expiry, snapshots and compaction."""

import time
from contextlib import suppress
from functools import partial

from spillcache.core import chores
from spillcache.core.caller import Caller
from spillcache.core.engine import STEPS_AT_ONCE, Engine
from spillcache.core.flash_space import FlashSpace
from spillcache.encodings.errors import StorageError, Timeout
from spillcache.tiers import rotation
from spillcache.tiers.duties import Duty

TICK_SECONDS = 0.1

_SNAPSHOT_PATIENCE = 10.0  # seconds for each lock, since giving up wastes all that is written
_SWEEP_SECONDS = 0.025  # of each tick, while there is much to remove
_BUCKETS_AT_ONCE = 32
_IDLE_SWEEP_BUCKETS = 2048  # a million keys are looked over in about five seconds
_RESIDENCY_TICKS = 20


def tick(engine: Engine, caller: Caller, number: int) -> bool:
    """Do what is due and that no other process is doing. True if more is due at once."""
    storage = engine.storage
    storage.flash.drop_stale(number % _RESIDENCY_TICKS == 0)
    if storage.directory.readonly:
        return False
    # The next sync must not wait for a stopped peer or a transaction, whatever `timeout` is.
    impatient = caller.with_timeout(TICK_SECONDS)
    storage.commit_if_due(5 * TICK_SECONDS)
    if rotation.is_snapshot_due(storage):
        with storage.directory.locked(TICK_SECONDS):
            pass  # no stopped peer has it
        with storage.duties.attempt(Duty.SNAPSHOT) as claimed:
            if claimed and rotation.is_snapshot_due(storage):
                meanwhile = partial(_try_to_clean_flash, engine, impatient)
                rotation.take_snapshot(storage, _SNAPSHOT_PATIENCE, meanwhile)
    if storage.duties.is_my_turn(Duty.SWEEP, int(TICK_SECONDS * 900)):
        _sweep(engine, impatient)
        if storage.writer.passed_limits():  # whoever lowered one has died, or is still at work
            engine.fit_limits(impatient)
    return _clean_flash(engine, impatient)


def _clean_flash(engine: Engine, caller: Caller) -> bool:
    if not engine.storage.flash.used:
        return False
    with engine.storage.duties.attempt(Duty.FLASH) as claimed:
        return claimed and FlashSpace(engine.storage, engine.store, caller).work_ahead()


def _try_to_clean_flash(engine: Engine, caller: Caller) -> None:
    with suppress(Timeout, StorageError):  # the snapshot may be what makes room on a full disk
        _clean_flash(engine, caller)


def _sweep(engine: Engine, caller: Caller) -> None:
    store, region = engine.store, engine.storage.region
    deadline = time.monotonic() + _SWEEP_SECONDS
    fruitless = 0
    while (
        fruitless < _IDLE_SWEEP_BUCKETS
        and region.earliest_expiry_ms <= caller.now(region)
        and time.monotonic() < deadline
    ):
        removed = store.maintain(caller, chores.expire, _BUCKETS_AT_ONCE)
        fruitless += _BUCKETS_AT_ONCE - min(removed or 0, _BUCKETS_AT_ONCE)
    deadline = time.monotonic() + _SWEEP_SECONDS
    while chores.is_untidy(store.writer) and time.monotonic() < deadline:
        if not store.maintain(caller, chores.tidy, STEPS_AT_ONCE):
            break
