"""Tables and lines for people. Cells are always plain text, since they may come from a model."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from graphopt.errors import printable

if TYPE_CHECKING:
    from rich.console import Console

_PIPED_WIDTH = 200
_GAP = "   "


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, totals: Iterable[Sequence[object]] = (), left: int = 1
) -> None:
    """The first `left` columns are aligned left, and the rest, being numbers, right. `totals` follow in bold."""
    groups = [[[printable(str(cell)) for cell in row] for row in group] for group in ([header], rows, totals)]
    if sys.stdout.isatty() or not _print_plain(groups, left):
        _print_styled(groups, left)


def _print_plain(groups: list[list[list[str]]], left: int) -> bool:
    """Print a table that needs neither styles nor wrapping, and tell whether it did. Importing rich takes longer."""
    rows = [row for group in groups for row in group]
    widths = [max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
    total = sum(widths) + len(_GAP) * (len(widths) - 1)
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    is_ascii = all(cell.isascii() for row in rows for cell in row)
    if len(rows) < 2 or total > _PIPED_WIDTH or not (is_unicode and is_ascii):
        return False

    def line(row: list[str]) -> str:
        cells = enumerate(itertools.zip_longest(row, widths, fillvalue=""))
        return _GAP.join(f"{cell:{'<' if index < left else '>'}{width}}" for index, (cell, width) in cells)

    print(*("\n".join(map(line, group)) for group in groups if group), sep=f"\n{'─' * total}\n")
    return True


def _print_styled(groups: list[list[list[str]]], left: int) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    (header,), rows, totals = groups
    for index, title in enumerate(header):
        table.add_column(Text(title), justify="left" if index < left else "right", overflow="fold")
    for group, style in ((rows, None), (totals, "bold")):
        for row in group:
            table.add_row(*map(Text, row), style=style)
        table.add_section()
    console().print(table)


def print_lines(lines: Iterable[str]) -> None:
    console().print("\n".join(map(printable, lines)), soft_wrap=True)
