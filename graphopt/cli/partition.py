"""Write one model for each region of a provider, to be run in the order of their numbers.

Each input has the name of an input of the model, or of an output of an earlier part.
"""

import argparse
import re
from pathlib import Path

from graphopt.cli.arguments import comma_separated
from graphopt.cli.editing import load_models, write
from graphopt.cli.plugin_options import add_operator_plugins
from graphopt.errors import UsageError, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the model to read")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="a new or empty folder for the parts")
    providers = "optimize for these and place the nodes, as a session would (default: the placement that IN has)"
    parser.add_argument("--providers", type=comma_separated, action="extend", metavar="A,B", help=providers)
    add_operator_plugins(parser)


def run(arguments: argparse.Namespace) -> int:
    from graphopt.session import place
    from graphopt.surgery import partitions

    folder: Path = arguments.folder
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{printable(str(folder))} is not empty")
    (model,) = load_models(arguments, [arguments.source], [])
    if arguments.providers:
        model = place(model, arguments.providers)
    elif not any(node.provider for node in model.graph):
        raise UsageError("no node of the model is placed on a provider: give --providers")
    parts = partitions(model)
    folder.mkdir(exist_ok=True)
    for number, (provider, part) in enumerate(parts):
        label = re.sub("[^a-z0-9]", "", provider.lower().removesuffix("executionprovider"))[:40] if provider else "cpu"
        write(part, str(folder / f"{number:0{len(str(len(parts) - 1))}}_{label}.onnx"))
    return 0
