"""Race graphopt's executor against onnxruntime at its defaults, on the same models and cores.

    python benchmarks/race.py FOLDER... [--providers CPUExecutionProvider] [--one-thread] [--max-ratio 1.25]

Each engine runs in a process of its own, so that their thread pools never compete, and the two take
turns. A time is the fastest warm run on inputs_0.npz; errors are taken on every feed set. By default onnxruntime
rounds the activations to int8 before dequantized 4-bit weights. A result that differs is judged again without that.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it once, when it starts


class Lap(NamedTuple):
    seconds: float
    first_answer: float
    peak_mib: int
    results: list[dict[str, Any]]


ONE_THREAD = "give each engine one thread and count its CPU time, which holds up on a busy machine"


def open_session(engine: str, folder: Path, providers: list[str], one_thread: bool, *, exact: bool = False) -> Any:
    module = importlib.import_module(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = int(one_thread)
    if exact:
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    return module.InferenceSession(str(folder / "model.onnx"), options, providers=providers)


def clock_for(one_thread: bool) -> Callable[[], float]:
    return time.thread_time if one_thread else time.perf_counter


def feed_sets_of(folder: Path) -> list[dict[str, Any]]:
    return [dict(np.load(file)) for file in sorted(folder.glob("inputs_*.npz"))]


def results_of(session: Any, feed_sets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, feeds), strict=True)) for feeds in feed_sets]


def lap(engine: str, folder: Path, providers: list[str], one_thread: bool) -> Lap:
    clock, feed_sets = clock_for(one_thread), feed_sets_of(folder)
    start = clock()
    runner = open_session(engine, folder, providers, one_thread)
    runner.run(None, feed_sets[0])
    first = clock() - start
    results = results_of(runner, feed_sets)
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1.5:
        start = clock()
        runner.run(None, feed_sets[0])
        times.append(clock() - start)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
    return Lap(min(times), first, peak, results)


def apart(engine: str, folder: Path, providers: list[str], one_thread: bool) -> Lap:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(lap, engine, folder, providers, one_thread).result()


def main() -> int:
    from scoreboard import error, tolerance

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--providers", nargs="+", default=["CPUExecutionProvider"])
    parser.add_argument("--one-thread", action="store_true", help=ONE_THREAD)
    parser.add_argument("--max-ratio", type=float, default=float("inf"), help="bound on the geometric mean")
    args = parser.parse_args()
    ratios, wrong = [], 0
    for folder in args.folders:
        engines = [("onnxruntime", folder, ["CPUExecutionProvider"]), ("graphopt", folder, args.providers)]
        try:
            peer_a, ours_a, peer_b, ours_b = (apart(*job, args.one_thread) for job in engines * 2)
        except Exception as problem:
            wrong += 1
            print(f"{folder.name:16} {type(problem).__name__}: {str(problem)[:150]}", flush=True)
            continue
        peer, ours = min(peer_a.seconds, peer_b.seconds), min(ours_a.seconds, ours_b.seconds)
        gap, remark = error(ours_b.results, peer_b.results), ""
        if gap > tolerance(folder.name):
            exact = results_of(open_session(*engines[0], one_thread=True, exact=True), feed_sets_of(folder))
            gap, remark = error(ours_b.results, exact), f" ({gap:.0e} at onnxruntime's defaults)"
        ratios.append(ours / peer)
        wrong += gap > tolerance(folder.name)
        print(
            f"{folder.name:16} onnxruntime {1000 * peer:8.2f} ms  graphopt {1000 * ours:8.2f} ms",
            f" ratio {ours / peer:5.2f}  first answer {peer_b.first_answer:.1f} s",
            f"vs {ours_b.first_answer:.1f} s ({ours_a.first_answer:.1f} s the first time)",
            f" peak {peer_b.peak_mib} vs {ours_b.peak_mib} MiB  error {gap:.0e}{remark}",
            flush=True,
        )
    mean = statistics.geometric_mean(ratios) if ratios else float("inf")
    print(f"{wrong} of {len(args.folders)} failed or wrong; time against onnxruntime, geometric mean: {mean:.2f}")
    return 1 if wrong or mean > args.max_ratio else 0


if __name__ == "__main__":
    sys.exit(main())
