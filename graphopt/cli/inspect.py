"""Show where each node of a model would run, and why."""

from __future__ import annotations

import argparse

from graphopt.cli.terminal import comma_separated, console


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument(
        "--providers",
        type=comma_separated,
        action="extend",
        metavar="NAMES",
        help="such as cuda,cpu: place the optimized model on these, which takes no GPU",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    import json

    from graphopt.io import load
    from graphopt.optimizer import optimize_in_place
    from graphopt.passes.placement import explain_placement

    model = load(arguments.model)
    optimize_in_place(model)
    placement = explain_placement(model, arguments.providers or ["cpu"])
    if arguments.json:
        print(json.dumps({"placement": placement.to_dict()}, indent=2))
    else:
        console().print(str(placement), soft_wrap=True)
    return 0
