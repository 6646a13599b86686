"""Rename inputs, outputs or intermediate values."""

import argparse

from graphopt.cli.editing import load_models, pairs, write
from graphopt.cli.plugin_options import add_operator_plugins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the model to read")
    parser.add_argument("target", metavar="OUT", help="where to write the result; it may be IN")
    parser.add_argument("names", nargs="+", type=pairs, metavar="OLD=NEW", help="a value's name, and its new one")
    add_operator_plugins(parser)


def run(arguments: argparse.Namespace) -> int:
    from graphopt.surgery import rename

    (model,) = load_models(arguments, [arguments.source], [arguments.target])
    rename(model, dict(pair for group in arguments.names for pair in group))
    write(model, arguments.target)
    return 0
