"""Cut a model into two that run one after the other.

Each input of the second has the name of an output of the first, or of an input of the model.
"""

import argparse

from graphopt.cli.arguments import comma_separated
from graphopt.cli.editing import load_models, write
from graphopt.cli.plugin_options import add_operator_plugins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the model to read")
    parser.add_argument("first", metavar="OUT1", help="where to write the first part")
    parser.add_argument("second", metavar="OUT2", help="where to write the second")
    at = "the values at which the first part ends (default: where it has half the cost)"
    parser.add_argument("--at", type=comma_separated, action="extend", default=[], metavar="A,B", help=at)
    add_operator_plugins(parser)


def run(arguments: argparse.Namespace) -> int:
    from graphopt.io.saving import check_suffix
    from graphopt.surgery import split

    targets = [arguments.first, arguments.second]
    check_suffix(arguments.second)
    (model,) = load_models(arguments, [arguments.source], targets)
    for part, path in zip(split(model, arguments.at), targets, strict=True):
        write(part, path)
    return 0
