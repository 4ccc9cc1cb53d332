"""Figures on a cache as a whole, for `info`, `segments`, `report` and others."""

import os
from contextlib import suppress

from spillcache.encodings import kinds
from spillcache.encodings.disk.headers import FORMAT_VERSION
from spillcache.local.engine.inspection import tally
from spillcache.stats import all_fields
from spillcache.tiers.files.directory import KINDS, RAM_FILE, RECYCLABLE, RESERVE
from spillcache.tiers.flash.segment_table import SegmentInfo
from spillcache.tiers.os.file import file_name
from spillcache.tiers.os.processes import visible_processes
from spillcache.tools.cli import output
from spillcache.tools.cli.inspector import Inspector
from spillcache.tools.cli.output import Document, share, size


def overview(inspector: Inspector) -> Document:
    """The document that `info --json` prints."""
    stats = inspector.cache.stats()
    groups: dict[tuple[str, str, str], Document] = {}
    expired = {"keys": 0, "ram_bytes": 0, "flash_bytes": 0}
    totals = tally(inspector.batches(), inspector.now_ms())
    for (kind, on_flash, has_expired), amounts in totals.items():
        label = kinds.type_of(kind), kinds.encoding_of(kind), "flash" if on_flash else "ram"
        empty: Document = dict(zip(("type", "encoding", "tier"), label, strict=True))
        group = expired if has_expired else groups.setdefault(label, empty)
        for name, amount in zip(("keys", "ram_bytes", "flash_bytes"), amounts, strict=True):
            group[name] = group.get(name, 0) + amount
    lookups = stats.hits + stats.misses
    # Among many cold keys, `stats` still counts those that have expired.
    keys = sum(group["keys"] for group in groups.values()) if stats.cold_keys else stats.keys
    return {
        "directory": inspector.folder.path,
        "format_version": FORMAT_VERSION,
        "live": inspector.is_live,
        "attached": visible_processes(inspector.folder.status) if inspector.is_live else [],
        **all_fields(stats),
        "keys": keys,
        "hot_keys": stats.keys - stats.cold_keys,
        "hit_rate": stats.hits / lookups if lookups else None,
        "groups": sorted(groups.values(), key=lambda group: -group["keys"]),
        "expired": expired,
        "disk": disk_use(inspector.folder.path),
        "settings": dict(inspector.cache.settings),
    }


def disk_use(path: str) -> dict[str, int]:
    """The bytes allocated to the directory's files, by kind of file."""
    used = dict.fromkeys((*KINDS, "reserve", "ram", "other"), 0)
    for file in os.scandir(path):
        job = file.name.rpartition(".")[2].replace(RECYCLABLE, "flash")
        is_ours = file.name.startswith("spillcache-") or file.name in (RESERVE, RAM_FILE)
        with suppress(FileNotFoundError):
            blocks = file.stat(follow_symlinks=False).st_blocks
            used[job if is_ours and job in used else "other"] += 512 * blocks
    return used


def headline(found: Document) -> list[tuple[str, str]]:
    """The main facts of an `overview`, as (label, text) pairs."""
    settings, disk = found["settings"], found["disk"]

    def against(used: int, limit: int) -> str:
        return f"{size(used)} of {size(limit)} ({share(used, limit)})"

    attached = ", ".join(f"{it['name']} (pid {it['pid']})" for it in found["attached"])
    unseen = "processes not visible from here" if found["live"] else "nobody; read from files"
    cap = f" of {settings['max_entries']:,}" if settings["max_entries"] else ""
    expired, hits, misses = found["expired"], found["hits"], found["misses"]
    causes = ", ".join(f"{n:,} for {cause}" for cause, n in found["evictions_by_cause"].items())
    files = ", ".join(f"{job} {size(used)}" for job, used in disk.items() if used)
    most = settings["flash_limit"] + 4 * settings["ram_limit"]
    refusals = found["refused_writes_by_cause"].items()
    refused = ", ".join(f"{n:,} for {cause.replace('_', ' ')}" for cause, n in refusals if n)
    free, least_free = found["disk_free"], settings["min_free_disk"]
    waiting = size(expired["ram_bytes"] + expired["flash_bytes"])
    return [
        ("Directory", f"{found['directory']} (format {found['format_version']})"),
        ("Attached", attached or unseen),
        ("Keys", f"{found['keys']:,}{cap}, and {expired['keys']:,} expired that take {waiting}"),
        (
            "Hot and cold",
            f"{found['hot_keys']:,} in RAM, {found['cold_keys']:,} only on flash",
        ),
        ("RAM", against(found["ram_used"], settings["ram_limit"])),
        (
            "Flash",
            f"{against(found['flash_used'], settings['flash_limit'])}; "
            f"{size(found['flash_live'])} live",
        ),
        ("Disk", f"{against(sum(disk.values()), most)}: {files}"),
        (
            "Disk free",
            f"{'unknown' if free is None else size(free)}; min_free_disk is "
            f"{least_free if least_free == 'auto' else size(least_free)}",
        ),
        ("Counted since", output.instant(found["since"])),
        ("Hit rate", f"{share(hits, hits + misses)} ({hits:,} hits, {misses:,} misses)"),
        ("Evictions", f"{found['evictions']:,} ({causes})"),
        ("Expirations", f"{found['expirations']:,}"),
        ("Refused writes", f"{found['refused_writes']:,}" + (f" ({refused})" if refused else "")),
        ("Writer waits", f"{found['writer_wait_seconds']:,.3f} s"),
        ("Syncs", f"{found['syncs']:,} in {found['sync_seconds']:,.3f} s"),
        ("Damage met", f"{found['damaged']:,}"),
    ]


def _state_of(segment: SegmentInfo) -> str:
    if segment.records:
        return "cold keys"
    return "open" if segment.is_open else "one value" if segment.dedicated else "sealed"


def segment_rows(inspector: Inspector) -> list[Document]:
    """The flash log's files, oldest first."""
    flash = inspector.engine().flash
    files = [(it.number, "flash", _state_of(it), it.filled, it.live) for it in flash.segments()]
    for number, filled in flash.recyclable_files().items():
        files.append((number, RECYCLABLE, "for reuse", filled, 0))
    return [
        {
            "number": number,
            "file": file_name(kind, number),
            "state": state,
            "bytes": filled,
            "live_bytes": live,
            "dead_bytes": max(filled - live, 0),
        }
        for number, kind, state, filled, live in sorted(files)
    ]
