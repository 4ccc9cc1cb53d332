"""Deaths at named crash points. This runs in the fault build, in a process of its own.

python -m tests.kills.crashes DIRECTORY SCENARIO [ARGUMENT...]
"""

import errno
import logging
import os
import random
import re
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

from spillcache import Cache
from spillcache.call_context import CallContext
from spillcache.integrity import check
from spillcache.local import maintenance
from spillcache.local.opening import open_engine
from spillcache.settings import Options
from spillcache.tiers.os import system
from spillcache.tiers.os.file import set_hook
from spillcache.tiers.os.side_files import UNDO_FILE
from tests.kills import variants
from tests.kills.processes import Child
from tests.kills.workload import PROFILES, Ledger
from tests.waiting import call_together

STEPS_TO_A_POINT = 600
# These need more than one writer's ordinary calls, and have scenarios of their own.
SPECIAL_POINTS = {"repair", "undo-filed", "group-joined", "group-unsynced", "group-undo"}
SPECIAL_POINTS |= {"cold-cleared", "run-dropped"}


def points():
    """Every name that the sources give to `crash_point`."""
    sources = [
        source
        for folder in ("cache", "encodings", "tiers")
        for suffix in ("pyx", "pxd")
        for source in (variants.ROOT / folder).rglob(f"*.{suffix}")
    ]
    pattern = re.compile(r'crash_point\("([^"]+)"\)')
    return sorted({name for source in sources for name in pattern.findall(source.read_text())})


def run(build, directory, scenario, *arguments):
    """Run one of the scenarios below in the fault build. Returns how many processes it killed."""
    result = subprocess.run(
        [sys.executable, "-m", __name__, directory, scenario.__name__, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(build)},
        cwd=variants.ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, f"{scenario.__name__}{arguments}: {result.stderr}"
    return int(result.stdout)


def dies_at(point, passes, function, *arguments):
    """Run `function` in a child. True if it came to `point` that many times, and so died."""

    def armed():
        os.environ["SPILLCACHE_CRASH"] = f"{point}:{passes}"
        function(*arguments)

    return Child(armed).wait()


def region_of(cache):
    """What tells a region from the one that a rebuild would make."""
    return cache._backend.connection.engine().storage.region.nonce


@contextmanager
def bystander(directory):
    """Keep the region alive without ever taking its lock, which would repair it."""
    engine = open_engine(str(directory), CallContext(Options()), {}, False)
    try:
        yield engine.storage.region
    finally:
        engine.storage.leave()


def verify(directory, ledger):
    with Cache(directory) as cache:
        ledger.verify(cache)
        assert (findings := check(cache)) == [], findings
        assert cache.stats().damaged == 0


def at_point(directory, point, company, rounds, seed):
    """Kill writers at `point`: at their first pass, and then at later ones."""
    rng = random.Random(f"{point} {seed}")
    kills = 0
    for profile, settings in PROFILES.items():
        path = directory / profile
        ledger = Ledger("writer", profile)
        Cache(path, **settings).close()

        def write(path=path, settings=settings, ledger=ledger):
            ledger.write(Cache(path, **settings))

        with Cache(path, **settings) if company == "survivor" else nullcontext() as survivor:
            region = survivor and region_of(survivor)
            most_passes = 1
            for _ in range(int(rounds)):
                ledger.plan(rng.getrandbits(32), STEPS_TO_A_POINT)
                died = dies_at(point, rng.randint(1, most_passes), write)
                # Go on to later passes for as long as they come soon.
                is_soon = died and ledger.progress < STEPS_TO_A_POINT // 10
                most_passes = min(most_passes * 8, 2000) if is_soon else max(most_passes // 4, 1)
                verify(path, ledger)
                kills += died
                if survivor:
                    assert region_of(survivor) == region, "a death cost a rebuild"
    return kills


def during_repair(directory, point):
    """Kill a writer at `point`, and then each process that comes to repair its work."""
    settings = PROFILES["roomy"]
    ledger = Ledger("writer", "roomy")
    Cache(directory, **settings).close()
    kills = 0
    with bystander(directory) as region:
        for seed, passes in enumerate((3, 20)):
            ledger.plan(seed, STEPS_TO_A_POINT)
            assert dies_at(point, passes, lambda: ledger.write(Cache(directory, **settings)))
            for step, nth in (("repair", 1), ("undo", 1), ("finish", 1), ("finish", 40)):
                # A change whose frame is whole is kept, so it is only the others that are undone.
                if step != "undo" or point not in ("after-frame", "finish"):
                    assert dies_at(step, nth, lambda: len(Cache(directory))), step
                    kills += 1
            verify(directory, ledger)
            assert not region.abandoned
    return kills


def in_large_transaction(directory, point, passes, outcome):
    """Kill a writer whose change has outgrown the undo log's room in the region.

    For the outcome "rebuilt", the undo file cannot be written either.
    """
    old = dict.fromkeys(range(2000), b"old" * 30)
    with Cache(directory, ram_limit="2MiB") as survivor:
        survivor.set_many(old)
        region = region_of(survivor)
        with Cache(directory, readonly=True) as reader:
            if outcome == "rebuilt":
                (directory / UNDO_FILE).mkdir()
            assert dies_at(point, passes, lambda: survivor.delete_many(old))
            if outcome == "rebuilt":
                (directory / UNDO_FILE).rmdir()
            wanted = {} if outcome == "kept" else old
            assert reader.get_many(old) == wanted
            assert survivor.get_many(old) == wanted
            assert (region_of(survivor) != region) == (outcome == "rebuilt")
            survivor.set("later", 1)
            assert reader.get("later") == 1
        assert check(survivor) == []
    return 1


def in_group(directory, point, passes, company, sync):
    """Kill a process whose threads share a commit group, the sync of which works or fails."""
    keys = [f"key {number}" for number in range(4)]
    old, new = dict.fromkeys(keys, b"old"), dict.fromkeys(keys, b"new" * 300)

    def fail(action, path):
        if action == "sync" and path.endswith(".journal"):
            raise OSError(errno.EIO, "injected")

    def write():
        cache = Cache(directory)
        set_hook(fail if sync == "fails" else None)
        call_together(cache, [partial(cache.set, key, new[key]) for key in keys])

    with Cache(directory, durability="always") as cache:
        cache.set_many(old)
    with bystander(directory) if company == "survivor" else nullcontext() as region:
        assert dies_at(point, passes, write)
        with Cache(directory) as cache:
            found = cache.get_many(keys)
            assert all(found[key] in (old[key], new[key]) for key in keys), found
            assert sync == "works" or found == old
            cache.set("later", 1)
            assert check(cache) == []
        assert not (region and region.abandoned)
    with Cache(directory) as cache:
        assert cache.get_many(keys) == found
    return 1


def in_cold_eviction(directory, point, passes):
    """Kill a process that evicts cold keys: one at a time, or for "run-dropped" a run at a time."""
    old = dict.fromkeys(range(30_000), b"old")
    limit = {"max_entries": 29_000} if point == "cold-cleared" else {"flash_limit": "256KiB"}
    with Cache(directory, ram_limit="256KiB", flash_limit="16MiB") as survivor:
        for key, value in old.items():
            survivor.set(key, value)
        survivor.delete(0)
        with mock.patch.object(maintenance, "tick", lambda *_: False):  # or it may evict first
            assert dies_at(point, passes, lambda: survivor.configure(**limit))
        survivor.configure(**limit)
        survivor.compact()
        kept = dict(survivor.items())
        assert 0 not in kept and kept and kept.items() < old.items()
        assert check(survivor) == []
    return 1


def in_configure(directory):
    """Kill a process whose new settings others have already seen."""
    with Cache(directory) as survivor:
        assert dies_at("configure", 1, lambda: survivor.configure(max_entries=5))
        assert survivor.settings.max_entries in (5, None)
        survivor.configure(max_entries=7)
        assert survivor.settings.max_entries == 7
    return 1


if __name__ == "__main__":
    logging.getLogger("spillcache").setLevel(logging.ERROR)
    if "half-frame" in sys.argv[3:]:
        # Only a frame that is written through a mapping passes this point. Most filesystems get no
        # such mapping, for fear of a full disk.
        system.writes_in_place = lambda *_: True
    print(globals()[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:]))
