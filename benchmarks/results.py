"""The JSON record of a run: its conditions, and what each section found."""

import json
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from benchmarks import kernel, servers
from benchmarks.findings import Figure, Finding, Note, Table
from benchmarks.options import Options

PACKAGES = (
    "spillcache",
    "cachebox",
    "diskcache",
    "joblib",
    "lmdb",
    "pymemcache",
    "rocksdict",
    "valkey",
)


@dataclass(frozen=True)
class Outcome:
    """One section's run."""

    name: str
    findings: list[Finding]
    seconds: float
    failure: str | None

    @property
    def figures(self) -> list[Figure]:
        return [finding for finding in self.findings if isinstance(finding, Figure)]


def conditions(options: Options) -> dict[str, object]:
    """What a reader needs in order to judge or repeat the run."""
    summary = (
        f"{kernel.processor()}, {len(os.sched_getaffinity(0))} cores, "
        f"{kernel.filesystem_of(options.directory)}, Linux {platform.release()}, "
        f"Python {platform.python_version()}, {'quick' if options.quick else 'full'} scale"
    )
    return {
        "summary": summary,
        "quick": options.quick,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "load_average": os.getloadavg()[0],
        "ram_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "packages": {name: metadata.version(name) for name in PACKAGES},
        "servers": {name: servers.version(name) for name in (servers.VALKEY, servers.MEMCACHED)},
    }


def save(path: Path, conditions: dict[str, object], outcomes: Sequence[Outcome]) -> None:
    sections = {outcome.name: _as_json(outcome) for outcome in outcomes}
    text = json.dumps({"conditions": conditions, "sections": sections}, indent=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")


def _as_json(outcome: Outcome) -> dict[str, object]:
    return {
        "seconds": outcome.seconds,
        "failure": outcome.failure,
        "figures": [asdict(figure) | {"met": figure.met} for figure in outcome.figures],
        "tables": [asdict(table) for table in outcome.findings if isinstance(table, Table)],
        "notes": [note.text for note in outcome.findings if isinstance(note, Note)],
    }
