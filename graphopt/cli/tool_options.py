"""What `fuzz` and `reduce` share: the flags that name a tool, and say what its results must satisfy."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from graphopt.cli.arguments import seconds
from graphopt.cli.verify import add_judge_argument
from graphopt.errors import UsageError

if TYPE_CHECKING:
    from graphopt.testing.transforms.examination import Criteria
    from graphopt.testing.transforms.findings import Finding
    from graphopt.testing.transforms.tools import Tool, ToolFailure

_TRIVIAL = b'<ir_version: 8, opset_import: ["" : 13]> g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }'


def add_tool_arguments(parser: argparse.ArgumentParser, timeout: float) -> None:
    tool = parser.add_mutually_exclusive_group(required=True)
    command = 'reads the model {in}, and may write one to {out}, as in "mytool {in} {out}"'
    tool.add_argument("--command", metavar="LINE", help=command)
    tool.add_argument("--function", metavar="MODULE:NAME|FILE.py:NAME", help="takes a ModelProto, and returns one")
    hang = f"a call that takes longer is a hang (default: {timeout:g})"
    parser.add_argument("--timeout", type=seconds, default=timeout, metavar="SECONDS", help=hang)
    group = parser.add_argument_group("what counts as the same")
    add_judge_argument(group)
    precision = group.add_mutually_exclusive_group()
    precision.add_argument("--exact", action="store_true", help="allow no rounding")
    precision.add_argument("--tolerance", type=float, metavar="ERROR", help="allow this relative error of an output")
    group.add_argument("--signed-zeros", action="store_true", help="tell 0 from -0")


def tool_maker(arguments: argparse.Namespace) -> Callable[[], Tool]:
    from graphopt.testing.transforms.tools import CommandTool, IsolatedFunctionTool

    if not arguments.timeout:
        raise UsageError("--timeout must be above 0")
    if arguments.command is not None:
        return functools.partial(CommandTool, arguments.command, arguments.timeout)
    return functools.partial(IsolatedFunctionTool, arguments.function, arguments.timeout)


def criteria(arguments: argparse.Namespace, target: str | None = None) -> Criteria:
    from graphopt.testing.transforms.examination import Criteria

    return Criteria(arguments.exact, arguments.tolerance, arguments.signed_zeros, arguments.judge, target)


def trivial_failure(tool: Tool) -> ToolFailure | None:
    """How the tool fails on a single Relu, as it does if it is called wrongly."""
    from graphopt.io import load
    from graphopt.testing.transforms.tools import ToolFailure

    try:
        tool(load(_TRIVIAL))
    except ToolFailure as failure:
        return failure
    return None


def write_case(finding: Finding, path: Path) -> list[Path]:
    """The model, and beside it the feeds, if it takes them to see the fault."""
    from graphopt.io import save, save_arrays

    save(finding.case.model, path)
    if finding.result is None or not finding.case.feeds:
        return [path]
    save_arrays(finding.case.feeds[0], feeds := feeds_path(path))
    return [path, feeds]


def feeds_path(model: Path) -> Path:
    return model.with_suffix(".feeds.npz")
