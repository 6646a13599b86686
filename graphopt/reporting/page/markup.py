"""HTML and SVG with every string escaped. Only `tag` makes elements, so a name from a model cannot inject one."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from graphopt.errors import printable


@dataclass(frozen=True, slots=True)
class Markup:
    source: str


Content: TypeAlias = "Markup | str | Iterable[Content] | None"

_VOID = ("meta", "link")


def tag(selector: str, /, *children: Content, **attributes: str | float) -> Markup:
    """`selector` is an element's name and then its classes, as in `td.number`. In keywords, `_` stands for `-`."""
    name, *classes = selector.split(".")
    settings = {"class": " ".join(classes), **attributes} if classes else attributes
    head = name + "".join(f' {key.replace("_", "-")}="{_attribute(value)}"' for key, value in settings.items())
    return Markup(f"<{head}>" if name in _VOID else f"<{head}>{_source(children)}</{name}>")


def _attribute(value: str | float) -> str:
    return _source(value) if isinstance(value, str) else f"{round(value, 1):g}"


def _source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return html.escape(printable(content))
    return "" if content is None else "".join(map(_source, content))
