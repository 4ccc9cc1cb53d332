"""Findings as text on the terminal."""

import inspect
from collections.abc import Sequence

from benchmarks.findings import Figure, Finding, Note, Section, Table
from benchmarks.results import Outcome


def number(value: float) -> str:
    """At least three significant digits down to 0.1, and never an exponent."""
    size = abs(value)
    decimals = 0 if size >= 100 or size == 0 else 3 if size < 1 else 2
    return f"{value:,.{decimals}f}"


def summary(section: Section) -> str:
    return (inspect.getdoc(section) or "").partition("\n")[0]


def show_heading(name: str, section: Section) -> None:
    print(f"\n== {name}: {summary(section)}", flush=True)


def show(finding: Finding) -> None:
    match finding:
        case Table():
            text = _table(finding)
        case Figure():
            text = _figure(finding)
        case Note():
            text = f"  {finding.text}"
    print(text, flush=True)


def show_totals(outcomes: Sequence[Outcome]) -> None:
    figures = [figure for outcome in outcomes for figure in outcome.figures]
    met_count = sum(figure.met for figure in figures)
    seconds = sum(outcome.seconds for outcome in outcomes)
    print(f"\n== {met_count} of {len(figures)} targets met, in {seconds:.0f} s")
    for figure in figures:
        if not figure.met:
            print(_figure(figure))
    for outcome in outcomes:
        if outcome.failure:
            print(f"  FAILED  {outcome.name}: {outcome.failure}")


def _figure(figure: Figure) -> str:
    verdict = "met" if figure.met else "MISSED"
    value = f"{number(figure.value):>8} {figure.unit:<7}"
    return f"  {verdict:<8}{figure.name:<58}{value}target: {figure.relation} {figure.target:g}"


def _table(table: Table) -> str:
    columns = table.columns
    grid = [["", *columns]]
    for name, row in table.rows.items():
        grid.append([name, *(number(row[column]) if column in row else "-" for column in columns)])
    name_width, *widths = (max(map(len, cells)) for cells in zip(*grid, strict=True))
    lines = [
        "   ".join([name.ljust(name_width), *map(str.rjust, cells, widths)])
        for name, *cells in grid
    ]
    return f"\n  {table.title}\n" + "".join(f"    {line}\n" for line in lines)
