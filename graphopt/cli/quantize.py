"""Quantize a model to 8 or 4 bits, and report the size and the error."""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING, cast

from graphopt.cli.arguments import add_shape_arguments, add_target_argument, comma_separated
from graphopt.cli.choices import SCHEMES, TARGETS, list_in_help
from graphopt.cli.plugin_options import add_plugin_arguments, plugin_options
from graphopt.cli.terminal import print_table
from graphopt.errors import counted, printable
from graphopt.reporting.destinations import require_writable
from graphopt.reporting.wording import format_bytes, format_change, format_count

if TYPE_CHECKING:
    from graphopt.manager import Instrument
    from graphopt.quantizer import Outcome, QuantizeOptions

_SHOWN_OUTPUTS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="IN", help="the model to read")
    add("destination", metavar="OUT", help="where to write the result; it may be IN")
    scheme = "a scheme listed below (default: int8 with --calibration, else int8-dynamic)"
    add("--scheme", choices=SCHEMES, metavar="NAME", help=scheme)
    list_in_help(parser, "schemes", SCHEMES)
    add("--calibration", metavar="FOLDER", help="calibration data: .npz files or test_data_set folders")
    add_target_argument(parser, "where the result will run")
    list_in_help(parser, "targets", TARGETS)
    layers = "leave these layers in float: operator types, or names of nodes or weights (* is a wildcard)"
    add("--exclude", type=comma_separated, action="extend", default=[], metavar="A,B", help=layers)
    bound = "keep sensitive layers in higher precision until each output's relative error is at most E (0.05 or 5%%)"
    add("--max-error", type=_relative_error, metavar="E", help=bound)
    add("--full-range", action="store_true", help="use all 8 bits of the weights: not safe on x86 without VNNI")
    reports = "write a report to FILE.html or FILE.json, with each layer's share of the error (repeatable)"
    add("--report", action="append", default=[], metavar="FILE", help=reports)
    add("--providers", type=comma_separated, action="extend", metavar="A,B", help="where calibration runs, such as cpu")
    add("--external-data", action="store_true", help="write the weights to a separate file next to OUT")
    detail = parser.add_mutually_exclusive_group()
    detail.add_argument("-q", "--quiet", action="store_true", help="print nothing but warnings and errors")
    detail.add_argument("-v", "--verbose", action="store_true", help="also print every layer and every output")

    optimizing = parser.add_argument_group("optimizing first (see 'graphopt optimize')")
    optimizing.add_argument("--opset", type=int, metavar="N", help="raise the opset to N, and fuse into its operators")
    optimizing.add_argument("--skip", type=comma_separated, action="extend", metavar="A,B", help="skip these passes")
    add_shape_arguments(optimizing, "set")
    frozen = "turn initializers that are also graph inputs into constants"
    optimizing.add_argument("--freeze-initializers", action="store_true", help=frozen)
    add_plugin_arguments(optimizing)


def _relative_error(text: str) -> float:
    try:
        bound = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
        if 0 <= bound < float("inf"):
            return bound
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a relative error such as 0.05 or 5%, not {text!r}")


def _options_from(arguments: argparse.Namespace) -> QuantizeOptions:
    options: QuantizeOptions = {
        "scheme": arguments.scheme,
        "calibration": arguments.calibration,
        "target": arguments.target,
        "exclude": arguments.exclude,
        "max_error": arguments.max_error,
        "full_range": arguments.full_range,
        "layer_errors": bool(arguments.report),
        "providers": arguments.providers,
        "opset": arguments.opset,
        "skip": arguments.skip or (),
        "input_shapes": dict(arguments.input_shape),
        "dims": dict(arguments.dim),
        "freeze_initializers": arguments.freeze_initializers,
    }
    options.update(cast("QuantizeOptions", plugin_options(arguments)))
    return options


def run(arguments: argparse.Namespace) -> int:
    start = time.perf_counter()
    from graphopt.cli.progress import ProgressBar
    from graphopt.io import check_suffix, load, save
    from graphopt.quantizer import BoundNotMet, Outcome
    from graphopt.quantizer.entry import quantizing_manager
    from graphopt.reporting.reporter import Reporter

    check_suffix(arguments.destination)
    require_writable(arguments.destination, spare=[arguments.calibration])
    reporter = Reporter(arguments.report, arguments.source, arguments.destination) if arguments.report else None
    outcome = Outcome()
    try:
        with ProgressBar() as progress:
            instruments: list[Instrument] = [] if arguments.quiet else [progress]
            instruments += [reporter] if reporter else []
            manager = quantizing_manager({**_options_from(arguments), "instruments": instruments, "outcome": outcome})
            model = load(arguments.source)
            if reporter:
                reporter.start(model)
            size_before = model.origin.nbytes if model.origin else 0
            report = manager.run(model)
            model.check()
            progress.step("save")
            size_after = save(model, arguments.destination, external_data=arguments.external_data or None)
            if reporter:
                reporter.write(manager, report, model, size_after, None, outcome)
    except BoundNotMet as problem:
        print(f"graphopt: {problem}. Nothing was written.", file=sys.stderr)
        return 1
    if not arguments.quiet:
        _print_layers(outcome, verbose=arguments.verbose)
        change = format_change(size_before, size_after)
        print(f"\nSize: {format_bytes(size_after)}, from {format_bytes(size_before)} ({change})")
        _print_errors(outcome, verbose=arguments.verbose)
        written = ", ".join([arguments.destination, *arguments.report])
        print(f"\nWrote {printable(written)} in {time.perf_counter() - start:.1f} s.")
        for hint in report.hints:
            print(f"Hint: {printable(hint)}")
    return 0


def _print_layers(outcome: Outcome, *, verbose: bool) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    parameters: Counter[tuple[str, str]] = Counter()
    for layer in outcome.layers:
        key = layer.name if verbose else layer.operator, layer.type + " (higher precision)" * layer.widened
        counts[key] += 1
        parameters[key] += layer.parameters
    rows = [(*key, count, format_count(parameters[key])) for key, count in counts.items()]
    print_table(["Layer", "Stored as", "Count", "Parameters"], rows, left=2)


def _print_errors(outcome: Outcome, *, verbose: bool) -> None:
    if not outcome.errors:
        print("The error was not measured: give --calibration for that.")
        return
    samples = counted(outcome.evaluation_samples, "sample")
    print(f"Error on {samples} not calibrated on:\n" if outcome.held_out else "Error on the calibration sample:\n")
    rows = [(name, f"{error:.3g}") for name, error in outcome.errors.items()]
    if not verbose and len(rows) > _SHOWN_OUTPUTS + 1:
        rest = list(outcome.errors.values())[_SHOWN_OUTPUTS:]
        rows[_SHOWN_OUTPUTS:] = [(f"the worst of {len(rest)} more", f"{max(rest):.3g}")]
    print_table(["Output", "Relative error"], rows)
