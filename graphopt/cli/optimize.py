"""Write a smaller model that computes the same results."""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING

from graphopt.cli.arguments import byte_count, comma_separated
from graphopt.cli.choices import SCHEMES, list_in_help
from graphopt.cli.job_options import add_job_arguments, job_options
from graphopt.cli.legality import add_target_arguments, illegal_lines, target_options
from graphopt.cli.plugin_options import add_plugin_arguments, plugin_options
from graphopt.cli.terminal import print_table
from graphopt.cli.verify import add_judge_arguments, exit_status, given_feeds, print_verdict, print_verification
from graphopt.collector import long_lived
from graphopt.errors import UsageError, printable
from graphopt.reporting.destinations import require_writable
from graphopt.reporting.wording import format_bytes, format_change

if TYPE_CHECKING:
    from graphopt.ir import Model
    from graphopt.manager import Instrument, PassManager, Report
    from graphopt.optimizer import Options
    from graphopt.reporting.reporter import Reporter
    from graphopt.testing import Validation, Validator, Verification


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the model to read")
    parser.add_argument("destination", metavar="OUT", help="where to write the result; it may be IN")
    detail = parser.add_mutually_exclusive_group()
    detail.add_argument("-q", "--quiet", action="store_true", help="print nothing but warnings and errors")
    detail.add_argument("-v", "--verbose", action="store_true", help="also print each pass's time and rule hits")
    parser.add_argument("--strict", action="store_true", help="reject a model with duplicate initializer names")
    parser.add_argument("--opset", type=int, metavar="N", help="convert to opset N, and fuse into its operators")
    parser.add_argument("--force-opset", action="store_true", help="convert even if onnxruntime cannot load the result")

    target = add_target_arguments(parser, "what to optimize for")
    list_in_help(parser, "quantization schemes (for 'graphopt quantize')", SCHEMES)
    target.add_argument(
        "--allow-illegal", action="store_true", help="write OUT even if it has nodes that the target does not support"
    )

    passes = parser.add_argument_group("choosing passes (see 'graphopt passes')")
    for flag, effect in (
        ("--passes", "run only these passes or rules, in order"),
        ("--skip", "skip these passes or rules"),
    ):
        passes.add_argument(flag, type=comma_separated, action="extend", metavar="A,B", help=effect)
    kept = "do not inline these local functions"
    passes.add_argument("--keep-functions", type=comma_separated, action="extend", metavar="A,B", help=kept)

    add_plugin_arguments(passes)

    checking = parser.add_argument_group("checking")
    checking.add_argument("--verify", action="store_true", help="run both models, and write nothing if they differ")
    add_judge_arguments(checking)
    validate = "prove or test each rewrite on its own nodes, and write nothing if one is wrong"
    checking.add_argument("--validate", action="store_true", help=validate)
    reports = "write a report to FILE.html or FILE.json (repeatable)"
    checking.add_argument("--report", action="append", default=[], metavar="FILE", help=reports)

    add_job_arguments(parser)

    storage = parser.add_argument_group("storage")
    storage.add_argument(
        "--external-data",
        "--save-as-external-data",
        action="store_true",
        help="write the weights to a separate file next to OUT",
    )
    budget = "how much constant folding may add, such as 2MiB (default: 1%% of the weights)"
    storage.add_argument("--size-budget", type=byte_count, metavar="BYTES", help=budget)
    storage.add_argument("--densify", action="store_true", help="convert all sparse tensors to dense, up to 1 GiB each")
    storage.add_argument("--sparsify", action="store_true", help="store mostly-zero weights as sparse tensors")


def options_from(arguments: argparse.Namespace) -> Options:
    return {
        **target_options(arguments),
        "allow_illegal": arguments.allow_illegal,
        "passes": arguments.passes,
        "skip": arguments.skip or (),
        "keep_functions": arguments.keep_functions or (),
        "opset": arguments.opset,
        "force_opset": arguments.force_opset,
        "densify": arguments.densify,
        "sparsify": arguments.sparsify,
        "size_budget": arguments.size_budget,
        **plugin_options(arguments),
        **job_options(arguments),
    }


def run(arguments: argparse.Namespace) -> int:
    start = time.perf_counter()
    with long_lived():
        from graphopt.cli.progress import ProgressBar
        from graphopt.io import check_suffix, load, save
        from graphopt.optimizer.planning import manager_for

    if not arguments.verify and (arguments.feeds or arguments.judge != "graphopt"):
        raise UsageError("--feeds and --judge go with --verify")
    if arguments.judge not in ("graphopt", "onnxruntime"):
        from graphopt.testing.judges import find_runner

        find_runner(arguments.judge)  # refused before any work
    check_suffix(arguments.destination)
    require_writable(arguments.destination, spare=arguments.feeds or ())
    reporter = _reporter(arguments)
    with ProgressBar() as progress:
        instruments: list[Instrument] = [] if arguments.quiet else [progress]
        if reporter:
            instruments.append(reporter)
        validator = _validator(arguments)
        instruments += [validator] if validator else []
        manager = manager_for({**options_from(arguments), "instruments": instruments})
        with long_lived():
            model = load(arguments.source, strict=arguments.strict)
        if reporter:
            reporter.start(model)
        before, size_before = _operator_counts(model), model.origin.nbytes if model.origin else 0
        source = model.copy() if arguments.verify else None
        report = _run(manager, model)
        validation = report.validation = validator.result if validator else None
        model.check()
        progress.step("verify" if source else "save")
        verification = _verify(arguments, source, manager, model) if source else None
        statuses = {exit_status(found) for found in (verification, validation) if found}
        if 1 in statuses:
            _print_doubts(verification, validation)
            print("No model was written." if reporter else "Nothing was written.", file=sys.stderr)
            if reporter:
                reporter.write(manager, report, model, None, verification)
            return 1
        size_after = save(model, arguments.destination, external_data=arguments.external_data or None)
        if reporter:
            reporter.write(manager, report, model, size_after, verification)
    status = max(statuses, default=0)
    if report.illegal:
        print(f"graphopt: warning: the target {manager.target.name} does not take the result", file=sys.stderr)
        print(*illegal_lines(report.illegal), sep="\n", file=sys.stderr)
    if arguments.quiet:
        _print_doubts(verification, validation)
        return status
    if arguments.verbose:
        print(report, end="\n\n")
    _print_summary(before, _operator_counts(model), size_before, size_after)
    if verification:
        print()
        print_verification(verification)
    if validation:
        print("", *map(printable, validation.lines()), sep="\n")
    written = ", ".join([arguments.destination, *arguments.report])
    print(f"\nWrote {printable(written)} in {time.perf_counter() - start:.1f} s.")
    for hint in report.hints:
        print(f"Hint: {printable(hint)}")
    return status


def _run(manager: PassManager, model: Model) -> Report:
    from graphopt.optimizer.illegal import IllegalModelError

    try:
        return manager.run(model)
    except IllegalModelError as problem:
        print(*illegal_lines(problem.illegal), sep="\n", file=sys.stderr)
        raise UsageError(f"{problem.headline}, so nothing was written (--allow-illegal writes it anyway)") from None


def _validator(arguments: argparse.Namespace) -> Validator | None:
    if not arguments.validate:
        return None
    from graphopt.testing.validation import Validator

    return Validator()


def _print_doubts(verification: Verification | None, validation: Validation | None) -> None:
    if verification and exit_status(verification):
        print_verdict(verification, sys.stderr)
    if validation and exit_status(validation):
        lines = [f"Checked {validation.headline}.", *validation.problem_lines()]
        print(*map(printable, lines), sep="\n", file=sys.stderr)


def _reporter(arguments: argparse.Namespace) -> Reporter | None:
    if not arguments.report:
        return None
    from graphopt.reporting.reporter import Reporter

    return Reporter(arguments.report, arguments.source, arguments.destination)


def _verify(arguments: argparse.Namespace, source: Model, manager: PassManager, result: Model) -> Verification:
    from graphopt.optimizer.jobs import interface_jobs
    from graphopt.testing.closeness import Precision
    from graphopt.testing.equivalence import Baseline
    from graphopt.testing.target_runtime import verify_on_target

    asked_for = source.copy()
    asked_for.registry = result.registry
    interface_jobs({**options_from(arguments), "target": manager.target}).run(asked_for)
    precision = Precision.HALF if arguments.fp16 else Precision.ROUNDING
    feeds = given_feeds(arguments, asked_for)
    baseline = Baseline(asked_for, feeds, precision, arguments.judge, fewer_inputs=arguments.drop_unused_inputs)
    return verify_on_target(baseline, source, manager, result)


def _operator_counts(model: Model) -> Counter[str]:
    """A Constant only holds a weight, so making it an initializer saves nothing."""
    counts = Counter([node.op for graph in model.graphs() for node in graph.nodes])
    del counts["Constant"]
    return counts


def _print_summary(before: Counter[str], after: Counter[str], size_before: int, size_after: int) -> None:
    changed = sorted(
        (op for op in before | after if before[op] != after[op]), key=lambda op: (after[op] - before[op], op)
    )
    rows = [(op, before[op], after[op], f"{after[op] - before[op]:+}") for op in changed]
    if same := [op for op in before if before[op] == after[op]]:
        count = sum(before[op] for op in same)
        rows.append((same[0] if len(same) == 1 else f"{len(same)} unchanged", count, count, ""))
    totals = [
        ("Nodes", before.total(), after.total(), format_change(before.total(), after.total())),
        ("Size", format_bytes(size_before), format_bytes(size_after), format_change(size_before, size_after)),
    ]
    print_table(["Operator", "Before", "After", "Change"], rows, totals=totals)
    if new := sorted(after.keys() - before.keys()):
        print(f"\nOperators that the model did not have: {printable(', '.join(new))}.")
