"""The flags for deployment jobs, and what users may type for them."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING

from graphopt.cli.terminal import comma_separated

if TYPE_CHECKING:
    from graphopt.optimizer import Options

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def add_shape_arguments(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--input-shape",
        type=input_shape,
        action="append",
        default=[],
        metavar="NAME:1,3,H,W",
        help="give an input this shape; a size may be a name (repeatable)",
    )
    parser.add_argument(
        "--dim", type=named_size, action="append", default=[], metavar="NAME=N", help="fix a dimension (repeatable)"
    )


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    jobs = parser.add_argument_group("deployment")
    add_shape_arguments(jobs)
    jobs.add_argument(
        "--input-shapes",
        "--overwrite-input-shape",
        dest="input_shape",
        type=input_shape,
        nargs="+",
        action="extend",
        metavar="NAME:SHAPE",
        help="several of --input-shape, as onnxslim and onnxsim spell it",
    )
    jobs.add_argument(
        "--dynamic-axis",
        type=dynamic_axis,
        action="append",
        default=[],
        metavar="NAME:0=batch",
        help="make a fixed axis of an input dynamic again (repeatable)",
    )
    for flag, effect in (("--inputs", "start"), ("--outputs", "end")):
        cut = f"cut the model to {effect} at these values"
        jobs.add_argument(flag, type=comma_separated, nargs="+", action="extend", default=[], metavar="A,B", help=cut)
    jobs.add_argument("--fp16", action="store_true", help="use float16 inside, wherever it is safe")
    jobs.add_argument("--freeze-initializers", action="store_true", help="make constants of weights listed as inputs")
    jobs.add_argument("--drop-unused-inputs", action="store_true", help="remove inputs that nothing reads")


def job_options(arguments: argparse.Namespace) -> Options:
    dynamic_axes: dict[str, dict[int, str]] = {}
    for name, axis, label in arguments.dynamic_axis:
        dynamic_axes.setdefault(name, {})[axis] = label
    return {
        "input_shapes": dict(arguments.input_shape),
        "dims": dict(arguments.dim),
        "dynamic_axes": dynamic_axes,
        "inputs": [name for names in arguments.inputs for name in names],
        "outputs": [name for names in arguments.outputs for name in names],
        "fp16": arguments.fp16,
        "freeze_initializers": arguments.freeze_initializers,
        "drop_unused_inputs": arguments.drop_unused_inputs,
    }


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
