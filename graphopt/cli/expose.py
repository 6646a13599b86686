"""Add intermediate values to a model's outputs."""

import argparse

from graphopt.cli.arguments import comma_separated
from graphopt.cli.editing import load_models, write
from graphopt.cli.plugin_options import add_operator_plugins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the model to read")
    parser.add_argument("target", metavar="OUT", help="where to write the result; it may be IN")
    parser.add_argument("names", nargs="+", type=comma_separated, metavar="NAME", help="a value of the main graph")
    add_operator_plugins(parser)


def run(arguments: argparse.Namespace) -> int:
    from graphopt.surgery import expose

    (model,) = load_models(arguments, [arguments.source], [arguments.target])
    expose(model, *(name for group in arguments.names for name in group))
    write(model, arguments.target)
    return 0
