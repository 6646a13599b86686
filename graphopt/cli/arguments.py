"""What users may type for a flag, as argparse types, and the flags that several commands share."""

from __future__ import annotations

import argparse
import math
import re

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def add_shape_arguments(parser: argparse.ArgumentParser | argparse._ArgumentGroup, purpose: str) -> None:
    """`purpose` is a verb that says what the command does with the sizes, such as "count at"."""
    for flag, parse, metavar, what in (
        ("--input-shape", input_shape, "NAME:1,3,8,8", "this shape of an input"),
        ("--dim", named_size, "NAME=N", "this size of a named dimension"),
    ):
        effect = f"{purpose} {what} (repeatable)"
        parser.add_argument(flag, type=parse, action="append", default=[], metavar=metavar, help=effect)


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
            raise argparse.ArgumentTypeError(f"{word!r} in {text!r} is no size; write it as in x:1,3,224,224")
    return name, sizes


def named_size(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.+?)\s*=\s*([0-9]+)\s*", text)
    if not found:
        raise argparse.ArgumentTypeError(f"expected a name and a size, as in batch=1, not {text!r}")
    return found[1], int(found[2])


def dynamic_axis(text: str) -> tuple[str, int, str]:
    found = re.fullmatch(r"(?:(.*):)?(-?[0-9]+)=(.+)", text)
    if not found:
        raise argparse.ArgumentTypeError(f"expected an input, an axis and a name, as in x:0=batch, not {text!r}")
    return found[1] or "", int(found[2]), found[3]


def byte_count(text: str) -> int:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*([kmg]i?)?b?", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(f"expected a size such as 0, 500KB or 2MiB, not {text!r}")
    return int(float(found[1]) * _UNITS[found[2] or ""])
