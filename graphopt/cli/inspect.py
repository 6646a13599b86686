"""Show a model's inputs, outputs, operators, parameters, FLOPs and memory.

Dynamic sizes that you do not give get a default, which is shown.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from graphopt.cli.arguments import add_shape_arguments, comma_separated
from graphopt.cli.legality import add_target_arguments, illegal_lines, target_options
from graphopt.cli.plugin_options import add_operator_plugins, plugin_registry
from graphopt.cli.terminal import print_lines, print_table
from graphopt.errors import abridged, counted
from graphopt.reporting.wording import format_bytes, format_count, format_opsets

if TYPE_CHECKING:
    from graphopt.ir import Model
    from graphopt.manager.report import Illegal
    from graphopt.passes.placement import PlacementReport
    from graphopt.reporting.cost import Caveat, Cost
    from graphopt.reporting.summary import Summary
    from graphopt.reporting.weights import Parameters

_SHOWN_PORTS = 8
_SHOWN_OPERATORS = 15
_SHOWN_REMARKS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model to describe")
    add_shape_arguments(parser, "count with")
    parser.add_argument(
        "--providers",
        type=comma_separated,
        action="extend",
        metavar="A,B",
        help="such as cuda,cpu: also show where the optimized model's nodes would run (needs no GPU)",
    )
    add_target_arguments(parser, "also list the nodes that stay unsupported after optimizing for this target")
    add_operator_plugins(parser)
    parser.add_argument("--all", action="store_true", help="print every list in full")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    from graphopt.io import load
    from graphopt.reporting.cost import measure
    from graphopt.reporting.documents import to_json
    from graphopt.reporting.summary import summarize
    from graphopt.reporting.weights import parameters_by_type

    model = load(arguments.model, registry=plugin_registry(arguments))
    input_shapes, dims = dict(arguments.input_shape), dict(arguments.dim)
    cost = measure(model, input_shapes, dims)
    summary, parameters, placement = summarize(model), parameters_by_type(model), None
    illegal = _illegal(model.copy(), arguments) if arguments.target else None
    if arguments.providers:
        placement = _placement(model, arguments)
    if arguments.json:
        details = {"parameters_by_type": parameters, "cost": cost, "placement": placement and placement.to_dict()}
        print(to_json("inspect", summary, details, {} if illegal is None else {"illegal": illegal}))
        return 0
    _print_header(arguments.model, summary)
    _print_interface(summary, arguments.all)
    _print_operators(summary, cost, arguments.all)
    _print_parameters(parameters)
    _print_cost(summary, cost, arguments.all)
    if placement:
        print_lines(["", *placement.lines(every_node=arguments.all)])
    if illegal is not None:
        verdict = "this stays illegal:" if illegal else "nothing stays illegal."
        lines = illegal_lines(illegal, everything=arguments.all)
        print_lines(["", f"Optimized for {arguments.target}, {verdict}", *lines])
    return 0


def _placement(model: Model, arguments: argparse.Namespace) -> PlacementReport:
    from graphopt.passes.placement import explain_placement
    from graphopt.runtime.devices.resolve import resolve_providers
    from graphopt.session import SessionOptions
    from graphopt.session.planning import expanded
    from graphopt.session.targeting import optimize_for

    providers = resolve_providers(arguments.providers, strict=True, must_run=False)
    optimize_for(model, providers, input_shapes=dict(arguments.input_shape), dims=dict(arguments.dim))
    return explain_placement(expanded(model, providers, SessionOptions()), providers)


def _illegal(model: Model, arguments: argparse.Namespace) -> list[Illegal]:
    from graphopt.optimizer import optimize_in_place

    options = target_options(arguments)
    options.update({"input_shapes": dict(arguments.input_shape), "dims": dict(arguments.dim), "allow_illegal": True})
    return optimize_in_place(model, **options).illegal


def _print_header(path: str, summary: Summary) -> None:
    facts = [format_bytes(summary.bytes), f"IR version {summary.ir_version}"]
    if summary.producer:
        facts.append(f"made by {summary.producer}")
    if summary.subgraphs:
        facts.append(counted(summary.subgraphs, "subgraph"))
    if summary.functions:
        facts.append(counted(summary.functions, "function"))
    print_lines([f"{path}: {', '.join(facts)}", f"Opsets: {format_opsets(summary.opsets)}", ""])


def _print_interface(summary: Summary, everything: bool) -> None:
    rows: list[tuple[str, str, str]] = []
    required = [port for port in summary.inputs if not port.has_default]
    optional = [port for port in summary.inputs if port.has_default]
    for role, ports in (("Input", required), ("Input with default", optional), ("Output", summary.outputs)):
        shown = ports if everything or len(ports) <= _SHOWN_PORTS + 1 else ports[:_SHOWN_PORTS]
        rows += [(role, port.name, port.type) for port in shown]
        if len(shown) < len(ports):
            rows.append(("", f"and {len(ports) - len(shown):,} more", ""))
    print_table(["Interface", "Name", "Type"], rows, left=3)
    print()


def _print_operators(summary: Summary, cost: Cost, everything: bool) -> None:

    def row(title: str, ops: list[str]) -> list[str]:
        tables = summary.operators, cost.multiply_adds_by_operator, cost.flops_by_operator
        counts = [sum(table.get(op, 0) for op in ops) for table in tables]
        return [title, f"{counts[0]:,}", *(format_count(count) if count else "" for count in counts[1:])]

    ops = list(dict.fromkeys([*cost.multiply_adds_by_operator, *summary.operators]))
    shown = len(ops) if everything or len(ops) <= _SHOWN_OPERATORS + 1 else _SHOWN_OPERATORS
    rows = [row(op, [op]) for op in ops[:shown]]
    if shown < len(ops):
        rows.append(row(f"{len(ops) - shown} others", ops[shown:]))
    print_table(["Operator", "Nodes", "Multiply-adds", "FLOPs"], rows, totals=[row("Total", ops)])
    print()


def _print_parameters(parameters: dict[str, Parameters]) -> None:

    def row(title: str, entries: list[Parameters]) -> list[str]:
        elements, sparse = sum(e.elements for e in entries), sum(e.sparse_tensors for e in entries)
        tensors = f"{sum(e.tensors for e in entries):,}" + f" ({sparse:,} sparse)" * bool(sparse)
        zeros = sum(e.zeros for e in entries) / max(elements, 1)
        return [title, tensors, f"{elements:,}", format_bytes(sum(e.bytes for e in entries)), f"{zeros:.1%}"]

    if parameters:
        totals = [row("Total", list(parameters.values()))] if len(parameters) > 1 else []
        rows = [row(dtype, [entry]) for dtype, entry in parameters.items()]
        print_table(["Weights", "Tensors", "Parameters", "Size", "Zeros"], rows, totals=totals)
        print()


def _print_cost(summary: Summary, cost: Cost, everything: bool) -> None:

    def remarks(title: str, caveats: list[Caveat]) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for caveat in caveats:
            by_reason.setdefault(caveat.reason, []).append(f"{caveat.nodes:,} {caveat.operator}")
        return [f"{title} {listed(ops)}: {reason}." for reason, ops in by_reason.items()]

    def listed(items: list[str], limit: int = _SHOWN_REMARKS) -> str:
        return abridged(items, len(items) if everything else limit)

    at_least = "at least " * bool(cost.uncounted)
    peak = "at least " * bool(cost.unsized_values) + format_bytes(cost.peak_activation_bytes)
    lines = [
        f"Parameters        {format_count(summary.parameters)}",
        f"Multiply-adds     {at_least}{format_count(cost.multiply_adds)}",
        f"FLOPs             {at_least}{format_count(cost.flops)}",
        f"Peak activations  {peak}" + f", at {cost.peak_at}" * bool(cost.peak_at),
    ]
    if cost.input_types:
        lines.append(f"Counted for       {listed([f'{name} {shape}' for name, shape in cost.input_types.items()])}")
    notes = []
    if cost.assumed:
        sizes = listed([f"{name}={size}" for name, size in cost.assumed.items()], _SHOWN_PORTS)
        notes.append(f"Assumed {sizes}. Give other sizes with --dim or --input-shape.")
    if cost.problem:
        notes.append(f"These figures are unreliable, since {cost.problem}.")
    notes += remarks("For", cost.control_flow) + remarks("Not counted are", cost.uncounted)
    if cost.unsized_values:
        notes.append(f"The peak leaves out {counted(cost.unsized_values, 'value')} of unknown size.")
    print_lines([*lines, "", *notes] if notes else lines)
