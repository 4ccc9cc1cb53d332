"""What a section yields: tables of measurements, figures held to a target, and notes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from benchmarks.options import Options

Axis = Literal["linear", "log"]


@dataclass(frozen=True)
class Table:
    """Measurements by row, then by column. A row may lack some of the columns."""

    title: str
    rows: dict[str, dict[str, float]]
    chart: Axis | None = None  # How the chart draws it, if at all.

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))


@dataclass(frozen=True)
class Figure:
    """One number and the bound that it should keep."""

    name: str
    value: float
    unit: str
    relation: Literal["at least", "at most"]
    target: float

    @property
    def met(self) -> bool:
        if self.relation == "at least":
            return self.value >= self.target
        return self.value <= self.target


@dataclass(frozen=True)
class Note:
    text: str


Finding = Table | Figure | Note
Section = Callable[[Options], Iterator[Finding]]
