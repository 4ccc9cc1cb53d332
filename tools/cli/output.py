"""Printing. Text goes through `safe`, since a key or value may hold terminal escape sequences."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console

Document = dict[str, Any]
"""A JSON object, as --json prints it."""

_UNBOUNDED_WIDTH = 1 << 20


def safe(text: str) -> str:
    """`text` with its unprintable characters escaped, so that a terminal does not act on them."""
    if text.isprintable():
        return text
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def line(text: str = "") -> None:
    """Print one line."""
    sys.stdout.write(safe(text) + "\n")


def complain(text: str) -> None:
    """Print one line on standard error."""
    sys.stderr.write(f"spillcache: {safe(text)}\n")


def as_json(document: object) -> str:
    """One line of JSON, in ASCII."""
    return json.dumps(document, allow_nan=False)


def print_json(document: object) -> None:
    """Print one JSON document."""
    sys.stdout.write(as_json(document) + "\n")


def print_result(document: Document, text: str, *, wants_json: bool) -> None:
    """Print a command's result, as JSON or as one line of text."""
    if wants_json:
        print_json(document)
    else:
        line(text)


def size(size_bytes: float) -> str:
    """A size, rounded so that it is easy to read."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size_bytes) < 1024:
            return f"{size_bytes:.{0 if unit == 'B' else 1}f} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.1f} TiB"


def share(part: float, whole: float) -> str:
    """`part` as a percentage of `whole`, or a dash if `whole` is 0."""
    return f"{part / whole:.1%}" if whole else "-"


def counted(number: int, noun: str) -> str:
    """A number and its noun, such as "1 key" or "2 keys"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """A length of time, rounded so that it is easy to read."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s"


def instant(unix_time: float) -> str:
    """A time in UTC."""
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _is_styled(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _console(stream: TextIO) -> "Console":
    from rich.console import Console

    return Console(
        file=stream,
        force_terminal=_is_styled(stream),
        color_system="standard" if _is_styled(stream) else None,
        width=None if stream.isatty() else _UNBOUNDED_WIDTH,
        markup=False,
        emoji=False,
        highlight=False,
    )


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print a table whose first `left` columns are text, and the others numbers."""
    from rich.table import Table

    grid = Table(box=None, pad_edge=False, show_header=any(headings), header_style="bold cyan")
    for number, heading in enumerate(headings):
        grid.add_column(heading, justify="left" if number < left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(safe, row))
    console = _console(sys.stdout)
    with console.capture() as captured:
        console.print(grid)
    sys.stdout.writelines(text.rstrip() + "\n" for text in captured.get().splitlines())


def facts(pairs: Iterable[tuple[str, str]]) -> None:
    """Print names beside their values."""
    table(("", ""), pairs, left=2)


@contextmanager
def progress(title: str, is_wanted: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar if standard error is a terminal. Yields `advance(done, total)`."""
    if not (is_wanted and _is_styled(sys.stderr)):
        yield lambda done, total: None
        return
    from rich.progress import Progress

    with Progress(console=_console(sys.stderr), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total or None)


class EngineLog(logging.Handler):
    """Prints the engine's log on standard error. A logged error means damage: see `has_damage`."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.has_damage = False
        self.shows_damage = True

    def emit(self, record: logging.LogRecord) -> None:
        is_damage = record.levelno >= logging.ERROR
        self.has_damage |= is_damage
        if self.shows_damage or not is_damage:
            complain(record.getMessage())
