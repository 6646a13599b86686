"""Is a session on OpenVINOExecutionProvider right, and as fast as OpenVINO alone on the original file?

    python benchmarks/openvino_provider.py FOLDER... [--one-thread]

The folders are models of the zoo. Both sides compute in float32, from NumPy feeds to NumPy results, and take turns.
A model that is one region must be within 1.15 of OpenVINO's time.
"""

import argparse
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scoreboard import Arrays, error, outputs, tolerance

import graphopt
from graphopt.passes.placement import explain_placement
from graphopt.session import place

BOUND = 1.15
NAME = "OpenVINOExecutionProvider"


def openvino_alone(path: Path, feeds: Arrays, threads: int) -> Callable[[], object]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then reports nothing
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = importlib.import_module("openvino").Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds)


def medians(runs: Sequence[Callable[[], object]], clock: Callable[[], float], seconds: float) -> list[float]:
    """In milliseconds. The first of each five runs is dropped, as it refills the caches."""
    times: list[list[float]] = [[] for _ in runs]
    end = clock() + seconds
    while clock() < end or len(times[0]) < 12:
        for run, found in zip(runs, times, strict=True):
            run()
            for _ in range(4):
                start = clock()
                run()
                found.append(clock() - start)
    return [1000 * statistics.median(found) for found in times]


def holds(folder: Path, one_thread: bool, seconds: float) -> bool:
    path, threads = folder / "model.onnx", int(one_thread)
    feed_sets = [dict(np.load(file)) for file in sorted(folder.glob("inputs_*.npz"))]
    options = graphopt.SessionOptions(intra_op_num_threads=threads)
    session = graphopt.InferenceSession(path, options, [(NAME, {"num_of_threads": threads})], strict=True)
    names = [output.name for output in session.get_outputs()]
    results = [dict(zip(names, session.run(None, feeds), strict=True)) for feeds in feed_sets]
    gap = error(results, outputs(path, feed_sets))
    report = explain_placement(place(path, [NAME]), [NAME])
    regions, on_cpu = report.regions[NAME], sum(node.provider != NAME for node in report.nodes)
    print(f"{folder.name:16} {regions:7} {on_cpu:9} {gap:9.1e}", end=" ")
    is_right = gap <= tolerance(folder.name)
    try:
        runs = [lambda: session.run(None, feed_sets[0]), openvino_alone(path, feed_sets[0], threads)]
    except RuntimeError:
        print("  OpenVINO alone does not load it", flush=True)
        return is_right
    ours, theirs = medians(runs, time.process_time if one_thread else time.perf_counter, seconds)
    print(f"{ours:11.2f} {theirs:11.2f} {ours / theirs:6.2f}", flush=True)
    return is_right and (regions != 1 or on_cpu > 0 or ours <= BOUND * theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--one-thread", action="store_true", help="run on one thread, and count CPU time")
    parser.add_argument("--seconds", type=float, default=8, help="how long to time each model")
    arguments = parser.parse_args()
    print(f"{'model':16} regions CPU nodes     error provider ms OpenVINO ms  ratio")
    failures = [
        folder.name for folder in arguments.folders if not holds(folder, arguments.one_thread, arguments.seconds)
    ]
    print(f"{len(arguments.folders) - len(failures)} of {len(arguments.folders)} hold;", *failures)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
