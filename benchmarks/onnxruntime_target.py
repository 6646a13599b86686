"""Time each model and its result for the target `onnxruntime`, in turns, with onnxruntime's own optimizer on.

    python benchmarks/onnxruntime_target.py FOLDER... [--threads N] [--seconds S] [--json FILE] [-- FLAGS OF optimize]

A FOLDER holds model.onnx and inputs_K.npz (see zoo.py). With one thread, times are CPU time, which other processes
disturb little. The ratio is the median over the turns, and the times are the fastest runs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scoreboard import Arrays, Row, census, error, tolerance

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

FEWEST_TURNS = 5


def session(path: Path, threads: int) -> Any:
    ort.set_seed(0)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or they spin into the other's turn
    return ort.InferenceSession(str(path), options)


def outputs(runner: Any, feeds: Arrays) -> Arrays:
    return dict(zip([output.name for output in runner.get_outputs()], runner.run(None, feeds), strict=True))


def measure(folder: Path, threads: int, seconds: float, flags: list[str]) -> Row:
    source, feeds = folder / "model.onnx", dict(np.load(folder / "inputs_0.npz"))
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch) / "out.onnx"
        command = [sys.executable, "-m", "graphopt", "optimize", str(source), str(result), "--target", "onnxruntime"]
        subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)
        runners, nodes = [session(path, threads) for path in (source, result)], census(result)[0]
        want, got = (outputs(runner, feeds) for runner in runners)
        clock = time.thread_time if threads == 1 else time.perf_counter
        before: list[float] = []
        after: list[float] = []
        while len(before) < FEWEST_TURNS or sum(before) + sum(after) < seconds:
            for runner, times in zip(runners, (before, after), strict=True):
                start = clock()
                runner.run(None, feeds)
                times.append(clock() - start)
    gap = error([got], [want])
    return {
        "nodes": nodes,
        "ms_before": round(1000 * min(before), 2),
        "ms_after": round(1000 * min(after), 2),
        "ratio": round(statistics.median(new / old for old, new in zip(before, after, strict=True)), 3),
        "error": float(f"{gap:.1e}"),
        "agrees": gap <= tolerance(folder.name),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=8, help="how long to time each model")
    parser.add_argument("--json", type=Path)
    end = [*sys.argv, "--"].index("--")
    args, flags = parser.parse_args(sys.argv[1:end]), sys.argv[end + 1 :]
    table: dict[str, Row] = {}
    for folder in args.folders:
        row = table[folder.name] = measure(folder, args.threads, args.seconds, flags)
        print(f"{folder.name:16}", *(f"{key}={value}" for key, value in row.items()), flush=True)
    ratios = [row["ratio"] for row in table.values()]
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")
    if args.json:
        args.json.write_text(json.dumps(table, indent=1) + "\n")


if __name__ == "__main__":
    main()
