"""What a short-lived program pays: the import, and the first open in its process."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import startup_probe
from benchmarks.checks import expect
from benchmarks.filling import fill
from benchmarks.findings import Figure, Finding
from benchmarks.options import Options
from benchmarks.workloads import key_of
from spillcache import Cache

KEY_COUNT = 1_000


def probe(directory: Path, filled: bool) -> tuple[float, float]:
    """Milliseconds to import, and to open."""
    command = [sys.executable, "-I", startup_probe.__file__, str(directory), key_of(0)]
    import_ms, open_ms, hit = subprocess.check_output(command, text=True).split()
    expect("whether the first get hit", hit, str(filled))
    return float(import_ms), float(open_ms)


def run(options: Options) -> Iterator[Finding]:
    """importing spillcache, and opening a small cache"""
    imports, reopens, creations = [], [], []
    with options.scratch() as scratch:
        with Cache(scratch / "small") as cache:
            fill(cache, KEY_COUNT)
        for round_index in range(options.scale(11, quick=3)):
            import_ms, open_ms = probe(scratch / "small", filled=True)
            imports.append(import_ms)
            reopens.append(open_ms)
            creations.append(probe(scratch / f"new-{round_index}", filled=False)[1])
    yield Figure("import spillcache", median(imports), "ms", "at most", 50)
    yield Figure(f"opening a cache of {KEY_COUNT:,} keys", median(reopens), "ms", "at most", 10)
    yield Figure("creating a cache", median(creations), "ms", "at most", 10)
