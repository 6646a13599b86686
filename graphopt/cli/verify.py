"""Check that two models compute the same.

Exit status: 0 the same, 1 different, 3 no verdict.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from graphopt.cli.plugin_options import add_operator_plugins, plugin_registry
from graphopt.cli.terminal import print_table
from graphopt.errors import counted, printable

if TYPE_CHECKING:
    from graphopt.ir import Model
    from graphopt.testing import Validation, Verification

_STATUS = {"same": 0, "different": 1, "no verdict": 3}
_SHOWN_OUTPUTS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="the original")
    parser.add_argument("second", metavar="B", help="the model to compare with it")
    add_judge_arguments(parser)
    add_operator_plugins(parser)
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument("--exact", action="store_true", help="require bit-identical results")
    precision.add_argument("--fp16", action="store_true", help="allow the rounding of float16, which B uses inside")
    parser.add_argument("-q", "--quiet", action="store_true", help="print nothing; the exit status is the result")


def add_judge_arguments(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    add_feeds_argument(parser)
    add_judge_argument(parser)


def add_feeds_argument(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    feeds = "an .npz or .npy file, or a test_data_set folder (repeatable); random inputs if not given"
    parser.add_argument("--feeds", action="append", metavar="FILE", help=feeds)


def add_judge_argument(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    judges = "graphopt, onnxruntime, openvino, opencv, tract, mnn, or FILE.py:function"
    parser.add_argument(
        "--judge", default="graphopt", metavar="NAME", help=f"the runtime that runs both models: {judges}"
    )


def run(arguments: argparse.Namespace) -> int:
    from graphopt.io import load
    from graphopt.testing import verify

    first, second = load(arguments.first, registry=plugin_registry(arguments)), arguments.second
    feeds = given_feeds(arguments, first)
    result = verify(first, second, feeds, exact=arguments.exact, fp16=arguments.fp16, judge=arguments.judge)
    if not arguments.quiet:
        print_verification(result)
    return exit_status(result)


def given_feeds(arguments: argparse.Namespace, model: Model) -> list[dict[str, Any]] | None:
    from graphopt.io import load_feeds

    return [load_feeds(path, model) for path in arguments.feeds] if arguments.feeds else None


def exit_status(result: Verification | Validation) -> int:
    return _STATUS[result.verdict]


def print_verification(result: Verification) -> None:
    outputs = list(result.outputs)
    if len(outputs) > _SHOWN_OUTPUTS:
        outputs.sort(key=lambda output: (output.verdict.severity, output.relative_error), reverse=True)
    rows = [
        (item.name, item.verdict, *map(_figure, (item.error, item.relative_error, item.sensitivity)))
        for item in outputs[:_SHOWN_OUTPUTS]
    ]
    if len(outputs) > _SHOWN_OUTPUTS:
        rows.append((f"and {len(outputs) - _SHOWN_OUTPUTS} more, none worse", "", "", "", ""))
    if rows:
        print_table(["Output", "Verdict", "Error", "Relative", "Rounding noise"], rows, left=2)
        print(f"\nCompared on {counted(result.feed_sets, 'set')} of feeds.")
    print_verdict(result)


def print_verdict(result: Verification, file: Any = None) -> None:
    for line in result.lines():
        print(printable(f"{line[0].upper()}{line[1:]}."), file=file)


def _figure(number: float | None) -> str:
    return "" if number is None else f"{number:.2g}"
