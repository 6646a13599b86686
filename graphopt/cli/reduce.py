"""Shrink a model on which a tool fails to the few nodes that matter.

A failure is an error, a crash, a hang, or a result that is invalid or computes something else.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from graphopt.cli.plugin_options import add_operator_plugins, plugin_registry
from graphopt.cli.terminal import print_lines
from graphopt.cli.tool_options import add_tool_arguments, criteria, feeds_path, tool_maker, trivial_failure, write_case
from graphopt.cli.verify import add_feeds_argument, given_feeds
from graphopt.errors import UsageError, counted
from graphopt.reporting.destinations import require_writable

if TYPE_CHECKING:
    from graphopt.ir import Model
    from graphopt.testing.transforms.findings import Finding

_SHOWN_NODES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the model on which the tool fails")
    parser.add_argument("target", metavar="OUT", help="where to write the small one")
    add_tool_arguments(parser, timeout=600)
    match = "keep to failures whose output matches (default: those with the same message)"
    parser.add_argument("--match", metavar="REGEX", help=match)
    add_feeds_argument(parser)
    add_operator_plugins(parser)


def run(arguments: argparse.Namespace) -> int:
    from graphopt.cli.progress import ProgressBar
    from graphopt.io import check_suffix, load
    from graphopt.testing.transforms.campaign import compiled
    from graphopt.testing.transforms.reduction import Reducer

    check_suffix(target := Path(arguments.target))
    require_writable(arguments.target, spare=[arguments.source])
    require_writable(str(feeds_path(target)), spare=arguments.feeds or ())
    match, tool = next(iter(compiled(arguments.match)), None), tool_maker(arguments)()
    model = load(arguments.source, registry=plugin_registry(arguments))
    feed_sets, trivial = given_feeds(arguments, model), trivial_failure(tool)
    with ProgressBar() as progress:

        def on_try(smallest: Finding) -> None:
            if trivial and (trivial.fault, trivial.detail) == (smallest.fault, smallest.detail) and reducer.tries == 1:
                raise UsageError(f"the tool {trivial.fault} in the same way on a single Relu: {trivial.detail}")
            progress.step(f"{counted(_node_count(smallest.case.model), 'node')} left")

        reducer = Reducer(criteria(arguments).examiner(tool), match, on_try)
        try:
            finding = reducer.reduce(model, feed_sets)
        except KeyboardInterrupt:
            if reducer.smallest:
                _write(reducer.smallest, model, reducer.tries, target)
            raise
    _write(finding, model, reducer.tries, target)
    return 0


def _write(finding: Finding, original: Model, tries: int, target: Path) -> None:
    model, paths = finding.case.model, write_case(finding, target)
    shown = [*str(model).splitlines(), ""] if _node_count(model) <= _SHOWN_NODES else []
    size = f"{_node_count(model):,} of {counted(_node_count(original), 'node')}, after {counted(tries, 'try', 'tries')}"
    print_lines([*shown, f"The tool {finding.headline}", f"Wrote {' and '.join(map(str, paths))}: {size}."])


def _node_count(model: Model) -> int:
    return sum(map(len, model.graph.graphs()))
