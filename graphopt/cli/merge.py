"""Join two models, so that outputs of the first feed inputs of the second.

By default outputs go to the inputs of the same name, or else the only output to the only input.
"""

import argparse

from graphopt.cli.editing import load_models, pairs, write
from graphopt.cli.plugin_options import add_operator_plugins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="the model that runs first")
    parser.add_argument("second", metavar="B", help="the model that runs after it")
    parser.add_argument("target", metavar="OUT", help="where to write the result")
    how = parser.add_mutually_exclusive_group()
    connect = "feed a value of A to an input of B (repeatable)"
    how.add_argument("--connect", type=pairs, action="extend", metavar="VALUE=INPUT", help=connect)
    how.add_argument("--side-by-side", action="store_const", const=[], dest="connect", help="connect nothing")
    add_operator_plugins(parser)


def run(arguments: argparse.Namespace) -> int:
    from graphopt.surgery import merge

    first, second = load_models(arguments, [arguments.first, arguments.second], [arguments.target])
    write(merge(first, second, arguments.connect), arguments.target)
    return 0
