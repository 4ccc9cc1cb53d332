"""What the command line tells every section."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    directory: Path
    quick: bool
    traces: Path | None

    def scale(self, full: int, *, quick: int) -> int:
        """The size that applies to this run."""
        return quick if self.quick else full

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the disk under test, removed afterwards."""
        with tempfile.TemporaryDirectory(prefix="bench-", dir=self.directory) as folder:
            yield Path(folder)
