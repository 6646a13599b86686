"""What `run` and `bench` share: the options that make a session, and the feeds for it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphopt.cli.terminal import comma_separated
from graphopt.errors import UsageError, printable

if TYPE_CHECKING:
    from graphopt.ir import Model
    from graphopt.session import InferenceSession


def add_session_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("--feeds", metavar="FILE", help="an .npz or .npy file, or a test_data_set folder; made up if not given")
    add("--dim", type=_size, action="append", default=[], metavar="NAME=SIZE", help="a size for made-up feeds")
    add("--shape", type=_shape, action="append", default=[], metavar="INPUT=2,3", help="a shape for a made-up feed")
    add("--outputs", type=comma_separated, action="extend", metavar="A,B", help="compute only these")
    add("--providers", type=comma_separated, action="extend", metavar="A,B", help="such as cuda,cpu")
    add("--threads", type=positive, default=0, metavar="N", help="for one operator; by default all cores")
    add("--no-optimize", action="store_true", help="run the model as it is in the file")


def open_session(arguments: argparse.Namespace) -> tuple[Model, InferenceSession]:
    from graphopt.io import load
    from graphopt.session import GraphOptimizationLevel, InferenceSession, SessionOptions

    if arguments.feeds and (arguments.dim or arguments.shape):
        raise UsageError("--dim and --shape are for made-up feeds, so they do not go with --feeds")
    options = SessionOptions(intra_op_num_threads=arguments.threads)
    if arguments.no_optimize:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    model = load(arguments.model)
    session = InferenceSession(model, options, arguments.providers)
    if arguments.outputs:
        session.as_function(arguments.outputs)  # refuses an unknown name before any feeds are sought
    return model, session


def first_run(arguments: argparse.Namespace, model: Model, session: InferenceSession) -> tuple[dict[str, Any], Any]:
    """The user's feeds, or made-up ones that the model accepts, and the results on them."""
    from graphopt.io import load_feeds
    from graphopt.runtime.executor.errors import describe
    from graphopt.runtime.samples.feeds import FeedSampler

    if arguments.feeds:
        feeds = load_feeds(arguments.feeds, model)
        return feeds, session.run(arguments.outputs, feeds)
    results: list[Any] = []
    sampler = FeedSampler(model, dict(arguments.dim), dict(arguments.shape))
    feeds = sampler.search(lambda feeds: results.extend(session.run(arguments.outputs, feeds)))
    if feeds:
        shown = _abridged([f"{name} {describe(value)}" for name, value in feeds.items()])
        print(printable(f"made-up feeds: {shown}"), file=sys.stderr)
    return feeds, results


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _abridged(items: Sequence[str]) -> str:
    return ", ".join(items[:6]) + (f" and {len(items) - 6} more" if len(items) > 6 else "")


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, such as batch=2, not {text!r}")
    return name, int(size)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    dims = comma_separated(sizes.replace("x", ","))
    if not name or not all(map(str.isdecimal, dims)):
        raise argparse.ArgumentTypeError(f"expected INPUT=SIZES, such as image=1,3,224,224, not {text!r}")
    return name, tuple(map(int, dims))
