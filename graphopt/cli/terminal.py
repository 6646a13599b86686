"""Tables and lines for people. Cells are always plain text, since they may come from a model."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from graphopt.errors import printable

if TYPE_CHECKING:
    from rich.console import Console

_PIPED_WIDTH = 200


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
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="left" if index < left else "right", overflow="fold")
    for group, style in ((rows, None), (totals, "bold")):
        for row in group:
            table.add_row(*(Text(printable(str(cell))) for cell in row), style=style)
        table.add_section()
    console().print(table)


def print_lines(lines: Iterable[str]) -> None:
    console().print("\n".join(map(printable, lines)), soft_wrap=True)
