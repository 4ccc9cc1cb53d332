"""Draws a saved run as SVG: `python -m benchmarks.chart build/bench.json chart.svg`.

Each charted table is a band, and each of its columns a panel. A band's panels share one axis.
"""

import argparse
import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path

from benchmarks.findings import Table
from benchmarks.printing import number

MARGIN = 16
NAMES_WIDTH = 92
PANEL_WIDTH = 200
PLOT_WIDTH = 148  # The rest of a panel is for the label of its longest mark.
ROW_HEIGHT = 19
HEADING_HEIGHT = 46
AXIS_HEIGHT = 30

STYLE = """
text { font: 12px system-ui, sans-serif; fill: #24292f }
.title { font-size: 14px; font-weight: 600 }
.small { font-size: 10px; fill: #57606a }
.tick { font-size: 10px; fill: #57606a; text-anchor: middle }
.ours { fill: #0b62d6; font-weight: 600 }
.peer { fill: #8c959f }
line { stroke: #e1e4e8 }
"""


def draw(source: Path, target: Path) -> None:
    run = json.loads(source.read_text())
    saved = (table for section in run["sections"].values() for table in section["tables"])
    tables = [Table(**table) for table in saved if table["chart"]]
    if not tables:
        raise SystemExit(f"{source} has nothing to draw; run the speed or the memory section")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(_document(tables, run["conditions"]["summary"]), encoding="utf-8")
    print(f"Drew {target}")


def _document(tables: list[Table], caption: str) -> str:
    elements: list[str] = []
    top = MARGIN
    for table in tables:
        elements += _band(table, top)
        top += HEADING_HEIGHT + len(table.rows) * ROW_HEIGHT + AXIS_HEIGHT
    width = 2 * MARGIN + NAMES_WIDTH + PANEL_WIDTH * max(len(table.columns) for table in tables)
    height = top + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
        "<title>spillcache beside its peers</title>",
        f"<style>{STYLE}</style>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        *elements,
        _text(MARGIN, top, caption, "small"),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _band(table: Table, top: int) -> Iterator[str]:
    yield _text(MARGIN, top + 12, table.title, "title")
    top += HEADING_HEIGHT
    for index, name in enumerate(table.rows):
        yield _text(MARGIN, _middle(top, index) + 4, name, "ours" if name == "spillcache" else "")
    for index, column in enumerate(table.columns):
        left = MARGIN + NAMES_WIDTH + index * PANEL_WIDTH
        yield _text(left, top - 8, column, "")
        panel = _dots if table.chart == "log" else _bars
        yield from panel(table, column, left, top)


def _bars(table: Table, column: str, left: int, top: int) -> Iterator[str]:
    largest = max(_values(table))
    for y, value, style in _marks(table, column, top):
        width = PLOT_WIDTH * max(value, 0) / largest
        yield f'<rect x="{left}" y="{y - 6}" width="{width:.1f}" height="12" class="{style}"/>'
        yield _text(left + width + 5, y + 4, number(value), "small")


def _dots(table: Table, column: str, left: int, top: int) -> Iterator[str]:
    """Dots rather than bars, because a logarithmic axis has no zero for a bar to start from."""
    lowest = math.floor(math.log10(min(_values(table))))
    highest = math.floor(math.log10(max(_values(table)))) + 1
    decade_width = PLOT_WIDTH / (highest - lowest)
    bottom = top + len(table.rows) * ROW_HEIGHT
    for exponent in range(lowest, highest + 1):
        x = left + (exponent - lowest) * decade_width
        yield f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{top}" y2="{bottom}"/>'
        yield _text(x, bottom + 12, f"{10.0**exponent:g}", "tick")
    for y, value, style in _marks(table, column, top):
        x = left + (math.log10(value) - lowest) * decade_width
        yield f'<circle cx="{x:.1f}" cy="{y}" r="4.5" class="{style}"/>'
        yield _text(x + 8, y + 4, number(value), "small")


def _marks(table: Table, column: str, top: int) -> Iterator[tuple[int, float, str]]:
    for index, (name, row) in enumerate(table.rows.items()):
        if column in row:
            yield _middle(top, index), row[column], "ours" if name == "spillcache" else "peer"


def _middle(top: int, row_index: int) -> int:
    return top + row_index * ROW_HEIGHT + ROW_HEIGHT // 2


def _values(table: Table) -> list[float]:
    return [value for row in table.rows.values() for value in row.values()]


def _text(x: float, y: float, content: str, style: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}">{escape(content)}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.chart", description="Draw a saved run of the benchmark."
    )
    parser.add_argument("json", type=Path, help="the file that the benchmark saved")
    parser.add_argument("svg", type=Path, help="the chart to write")
    arguments = parser.parse_args()
    if not arguments.json.is_file():
        parser.error(f"{arguments.json} is not a file; `make bench` saves build/bench.json")
    draw(arguments.json, arguments.svg)


if __name__ == "__main__":
    main()
