"""What users may type for a flag, as argparse types, and the flags that several commands share."""

from __future__ import annotations

import argparse
import math
import re

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}
_SHAPE_THEN_NAME = re.compile(r"\s*([\[(].*?[\])]|[^\s,;]+(?:\s*,\s*[^\s,;]+)*|)[\s,;]+([^\s,;].*)")


def add_shape_arguments(parser: argparse.ArgumentParser | argparse._ArgumentGroup, purpose: str) -> None:
    """`purpose` is a verb that says what the command does with the sizes, such as "count with"."""
    for flag, parse, metavar, what in (
        ("--input-shape", input_shapes, "NAME:1,3,8,8", "this shape of an input"),
        ("--dim", named_sizes, "NAME=N", "this size of a named dimension"),
    ):
        effect = f"{purpose} {what} (repeatable)"
        parser.add_argument(flag, type=parse, action="extend", default=[], metavar=metavar, help=effect)


def comma_separated(text: str) -> list[str]:
    """For use with `action="extend"`."""
    names = [item.strip() for item in text.split(",") if item.strip()]
    if not names:
        raise argparse.ArgumentTypeError(f"expected names with commas between them, not {text!r}")
    return names


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds, not {text!r}")


def input_shapes(text: str) -> list[tuple[str, list[int | str | None]]]:
    """One shape, or several with spaces, semicolons or commas between them, as in `a:1,3 b:1,4`."""
    first, *rest = text.strip().rstrip(";").split(":")
    items = [first]
    for index, part in enumerate(rest, 1):
        # Between two colons is either a piece of a name, or one input's shape and the start of the next one's name.
        if index < len(rest) and (found := _SHAPE_THEN_NAME.fullmatch(part)):
            items[-1:] = f"{items[-1]}:{found[1]}", found[2]
        else:
            items[-1] += f":{part}"
    return [input_shape(item) for item in items]


def input_shape(text: str) -> tuple[str, list[int | str | None]]:
    """`name:1,3,H,W`, where the name may hold colons and may be left out. `1x3x8x8` and `[1, 3]` are read too."""
    name, _, shape = text.rpartition(":")
    shape = shape.strip().strip("[]()").rstrip(", ")
    words = shape.split("x" if re.fullmatch(r"-?\d+(x-?\d+)+", shape) else ",") if shape else []
    sizes: list[int | str | None] = []
    for word in map(str.strip, words):
        if word in ("?", "None", "-1"):
            sizes.append(None)
        elif word.isascii() and word.isdecimal():
            sizes.append(int(word))
        elif re.match(r"[^\W\d]", word):
            sizes.append(word)
        else:
            raise argparse.ArgumentTypeError(f"{word!r} in {text!r} is not a size; write it as in x:1,3,224,224")
    return name, sizes


def named_sizes(text: str) -> list[tuple[str, int]]:
    """`batch=1`, or several, as in `batch=1,length=8`."""
    return [_named_size(item) for item in _assignments(text)]


def dynamic_axes(text: str) -> list[tuple[str, int, str]]:
    """`x:0=batch`, or several. In `x:0=batch,1=length`, both axes are those of x."""
    axes: list[tuple[str, int, str]] = []
    for name, axis, label in map(_dynamic_axis, _assignments(text)):
        axes.append((name or (axes[-1][0] if axes else ""), axis, label))
    return axes


def _assignments(text: str) -> list[str]:
    """Split after each `=VALUE` that a separator and another assignment follow."""
    return re.sub(r"(=\s*[^\s,;=]+)[\s,;]+(?=.*=)", "\\1\0", text.strip(" ,;")).split("\0")


def _named_size(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.+?)\s*=\s*([0-9]+)\s*", text)
    if not found:
        raise argparse.ArgumentTypeError(f"expected a name and a size, as in batch=1, not {text!r}")
    return found[1], int(found[2])


def _dynamic_axis(text: str) -> tuple[str, int, str]:
    found = re.fullmatch(r"(?:(.*):)?(-?[0-9]+)=(.+)", text)
    if not found:
        raise argparse.ArgumentTypeError(f"expected an input, an axis and a name, as in x:0=batch, not {text!r}")
    return found[1] or "", int(found[2]), found[3]


def byte_count(text: str) -> int:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*([kmg]i?)?b?", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(f"expected a size such as 0, 500KB or 2MiB, not {text!r}")
    return int(float(found[1]) * _UNITS[found[2] or ""])


def add_target_argument(parser: argparse.ArgumentParser | argparse._ArgumentGroup, purpose: str) -> None:
    parser.add_argument("--target", metavar="NAME|FILE", help=f"{purpose}: a target listed below, or a TOML file")
