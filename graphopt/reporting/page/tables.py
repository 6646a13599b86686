"""Tables whose later rows collapse."""

from collections.abc import Sequence

from graphopt.errors import counted
from graphopt.reporting.page.markup import Content, tag

_OPEN_ROWS = 12


def table(titles: Sequence[str], rows: Sequence[Content], noun: str) -> Content:
    """A title that starts with `>` is aligned right. A long table folds its tail away."""
    head = tag("thead", tag("tr", (tag("th.number" if t.startswith(">") else "th", t.lstrip(">")) for t in titles)))
    shown = len(rows) if len(rows) <= _OPEN_ROWS + 2 else _OPEN_ROWS
    first, rest = ([tag("tr", row) for row in part] for part in (rows[:shown], rows[shown:]))
    if not rest:
        return tag("table", head, tag("tbody", first))
    toggle = tag("details", tag("summary", f"{counted(len(rest), f'more {noun}')}"))
    return tag("div.folded", tag("table", head, tag("tbody", first), tag("tbody.rest", rest)), toggle)
