"""What `run` and `bench` share: the options that make a session, and the feeds for it."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING, Any

from graphopt.cli.arguments import add_shape_arguments, comma_separated, positive
from graphopt.cli.plugin_options import add_operator_plugins, plugin_registry
from graphopt.errors import UsageError, abridged, printable

if TYPE_CHECKING:
    from graphopt.ir import Model
    from graphopt.session import InferenceSession

_SHOWN_FEEDS = 6


def add_session_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the model to run")
    add("--feeds", metavar="FILE", help="an .npz or .npy file, or a test_data_set folder; random inputs if not given")
    add_shape_arguments(parser, "make up feeds with")
    add("--outputs", type=comma_separated, action="extend", metavar="A,B", help="compute only these outputs")
    add("--providers", type=comma_separated, action="extend", metavar="A,B", help="where to run, such as cuda,cpu")
    add("--threads", type=positive, default=0, metavar="N", help="intra-op threads (default: all cores)")
    add("--no-optimize", action="store_true", help="run the model as it is in the file")
    add_operator_plugins(parser)


def open_session(arguments: argparse.Namespace) -> tuple[Model, InferenceSession]:
    from graphopt.io import load
    from graphopt.session import GraphOptimizationLevel, InferenceSession, SessionOptions

    if arguments.feeds and (arguments.dim or arguments.input_shape):
        raise UsageError("--dim and --input-shape are for made-up feeds, so they do not go with --feeds")
    options = SessionOptions(intra_op_num_threads=arguments.threads)
    if arguments.no_optimize:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    model = load(arguments.model, registry=plugin_registry(arguments))
    session = InferenceSession(model, options, arguments.providers)
    if arguments.outputs:
        session.as_function(arguments.outputs)  # refuses an unknown name before any feeds are sought
    return model, session


def first_run(arguments: argparse.Namespace, model: Model, session: InferenceSession) -> tuple[dict[str, Any], Any]:
    """The user's feeds, or generated ones that the model accepts, and the results on them."""
    from graphopt.io import load_feeds
    from graphopt.runtime.executor.errors import describe
    from graphopt.runtime.samples.feeds import FeedSampler

    if arguments.feeds:
        feeds = load_feeds(arguments.feeds, model)
        return feeds, session.run(arguments.outputs, feeds)
    results: list[Any] = []
    sampler = FeedSampler(model, dict(arguments.dim), _feed_shapes(arguments, model))
    feeds = sampler.search(lambda feeds: results.extend(session.run(arguments.outputs, feeds)))
    if feeds:
        shown = abridged([f"{name} {describe(value)}" for name, value in feeds.items()], _SHOWN_FEEDS)
        print(printable(f"generated feeds: {shown}"), file=sys.stderr)
    return feeds, results


def _feed_shapes(arguments: argparse.Namespace, model: Model) -> dict[str, list[int]]:
    from graphopt.passes.deploy.interface import find_input

    shapes = {}
    for name, sizes in arguments.input_shape:
        if not all(isinstance(size, int) for size in sizes):
            raise UsageError("a made-up feed needs a number for each size in --input-shape; see also --dim")
        shapes[find_input(model.graph, name).name] = sizes
    return shapes
