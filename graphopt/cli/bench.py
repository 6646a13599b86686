"""Time a model: latency percentiles, and the time by operator.

Latency comes from plain runs. The time by operator comes from further runs that time each step, and so are slower.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphopt.cli.arguments import positive, seconds
from graphopt.cli.running import add_session_arguments, first_run, open_session
from graphopt.cli.terminal import print_table
from graphopt.reporting.destinations import require_writable

if TYPE_CHECKING:
    from graphopt.session.profiling import Profile

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_WARM_UP_RUNS = 2
_MIN_RUNS = 5
_MAX_PROFILED_RUNS = 20
_SHOWN_OPERATORS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--runs", type=positive, metavar="N", help="time this many runs")
    length.add_argument(
        "--seconds", type=seconds, default=2.0, metavar="S", help="time runs for this long (default: 2)"
    )
    parser.add_argument("--trace", metavar="OUT.json", help="write a Chrome trace, for Perfetto or chrome://tracing")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    if arguments.trace:
        require_writable(arguments.trace, spare=(arguments.model, arguments.feeds))
    start = time.perf_counter()
    model, session = open_session(arguments)
    load = time.perf_counter() - start
    feeds, _ = first_run(arguments, model, session)

    def once() -> None:
        session.run(arguments.outputs, feeds)

    _timed(once, _WARM_UP_RUNS, 0)
    latencies = _timed(once, arguments.runs or _MIN_RUNS, 0 if arguments.runs else arguments.seconds)
    profile = session.start_profiling()
    _timed(once, min(max(len(latencies) // 5, 1), _MAX_PROFILED_RUNS), 0)
    if arguments.trace:
        profile.write(arguments.trace)

    latency = {name: 1000 * float(np.percentile(latencies, rank)) for name, rank in _PERCENTILES.items()}
    figures = {
        "providers": session.get_providers(),
        "load_ms": 1000 * load,
        "runs": len(latencies),
        "latency_ms": {**latency, "mean": 1000 * float(np.mean(latencies))},
        "operators": _operators(profile),
    }
    if arguments.json:
        print(json.dumps(figures, indent=2))
    else:
        _show(figures)
    return 0


def _timed(once: Callable[[], None], runs: int, duration: float) -> list[float]:
    """At least so many runs, for at least so long."""
    latencies: list[float] = []
    deadline = time.perf_counter() + duration
    while (start := time.perf_counter()) < deadline or len(latencies) < runs:
        once()
        latencies.append(time.perf_counter() - start)
    return latencies


def _operators(profile: Profile) -> list[dict[str, Any]]:
    """Steps and time for each run."""
    rows, runs = profile.by_operator(), len(profile.runs)
    total = sum(spent for _, _, spent in rows) or 1
    return [{"op": op, "steps": n / runs, "ms": spent / runs / 1e6, "share": spent / total} for op, n, spent in rows]


def _show(figures: dict[str, Any]) -> None:
    print(f"{figures['runs']} runs on {', '.join(figures['providers'])}, loaded in {figures['load_ms']:.0f} ms\n")
    latency = figures["latency_ms"]
    print_table(["Latency", *latency], [["ms", *(f"{value:.3f}" for value in latency.values())]])
    rows, rest = figures["operators"][:_SHOWN_OPERATORS], figures["operators"][_SHOWN_OPERATORS:]
    if rest:
        rows.append({"op": f"{len(rest)} others", **{k: sum(row[k] for row in rest) for k in ("steps", "ms", "share")}})
    if rows:
        print()
        cells = [[row["op"], f"{row['steps']:g}", f"{row['ms']:.3f}", f"{row['share']:.1%}"] for row in rows]
        print_table(["Operator", "Steps", "ms", "Share"], cells)
