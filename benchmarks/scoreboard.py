"""Run ONNX optimizers side by side, each as a whole process, and let onnxruntime judge the results.

    python benchmarks/scoreboard.py FOLDER... [--tools graphopt,onnxslim] [--latency] [--json FILE]

A FOLDER holds model.onnx and inputs_K.npz (see zoo.py). Every tool runs from this interpreter's
environment, with its defaults (graphopt-23 adds --opset 23, and graphopt-smallest that target).
Nodes are counted through subgraphs and inlined functions, and Constant nodes are left out,
so that turning them into initializers earns nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx.inliner

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it once, when it starts

import onnxruntime as ort

Arrays: TypeAlias = dict[str, Any]
Row: TypeAlias = dict[str, Any]

ort.set_default_logger_severity(4)

GRAPHOPT = (
    "import runpy; sys.argv = ['graphopt', 'optimize', src, dst, {}]; runpy.run_module('graphopt', run_name='__main__')"
)
TOOLS = {
    "graphopt": GRAPHOPT.format(""),
    "graphopt-23": GRAPHOPT.format("'--opset', '23'"),
    "graphopt-smallest": GRAPHOPT.format("'--target', 'smallest'"),
    "onnxsim": "import onnxsim; onnxsim.simplify(src, output_path=dst)",
    "onnxslim": "import onnxslim; onnxslim.slim(src, dst)",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(src)), dst)",
    "ort-basic": "import onnxruntime as r; o = r.SessionOptions(); o.optimized_model_filepath = dst; "
    "o.graph_optimization_level = r.GraphOptimizationLevel.ORT_ENABLE_BASIC; r.InferenceSession(src, o)",
}
ROUNDS = 4
CHAOTIC = {"waveform"}  # outputs judged by shape, type and finiteness alone: see kokoro in zoo.py
# The child reports its own high-water mark: ru_maxrss would start from this process's size.
PRELUDE = """import atexit, sys
src, dst = sys.argv[1:]
peak = lambda: open('/proc/self/status').read().split('VmHWM:')[1].split()[0]
atexit.register(lambda: open(dst + '.rss', 'w').write(peak()))
"""


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from nodes(body)


def census(path: Path) -> tuple[int, set[str]]:
    model = onnx.load(path, load_external_data=False)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    found = list(nodes(model.graph))
    return sum(node.op_type != "Constant" for node in found), {node.domain for node in found} - {"", "ai.onnx"}


def session(path: Path, *, optimize: bool = False) -> Any:
    options = ort.SessionOptions()
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(str(path), options)


def outputs(path: Path, feed_sets: list[Arrays]) -> list[Arrays]:
    runner = session(path)
    names = [output.name for output in runner.get_outputs()]
    return [dict(zip(names, runner.run(None, feeds), strict=True)) for feeds in feed_sets]


def error(got: list[Arrays], want: list[Arrays]) -> float:
    """The largest difference, as a share of the expected tensor's largest magnitude."""
    worst = 0.0
    for actual, expected in zip(got, want, strict=True):
        if list(actual) != list(expected):
            return float("inf")
        for name, reference in expected.items():
            value = actual[name]
            if (value.shape, value.dtype) != (reference.shape, reference.dtype) or not np.isfinite(value).all():
                return float("inf")
            if name in CHAOTIC:
                continue
            gap = np.abs(value.astype(float) - reference).max(initial=0)
            worst = max(worst, gap / max(np.abs(reference).max(initial=0), 1e-12))
    return float(worst)


def tolerance(name: str) -> float:
    """The `error` that a zoo model may show. Dynamic quantization turns a last-bit change into a whole step."""
    if name == "smollm2_q4_fast":  # timed only: onnxruntime's int8 activations move it by 0.7. smollm2_q4 is checked
        return 1.5
    if name in ("smollm2_genai", "smollm2_q4"):  # onnxruntime differs from itself by 5e-5, optimized or not
        return 3e-4
    if name.endswith("_fp16"):
        return 1e-2
    return 5e-2 if name.endswith("_int8") else 1e-3 if name in ("piper", "kokoro") else 1e-4


def latencies(paths: list[Path], feeds: Arrays, *, optimize: bool) -> list[float]:
    """Each model's fastest run, in ms. They take turns, so that a slow spell of the machine hits all alike."""
    runners = [session(path, optimize=optimize) for path in paths]
    best = [float("inf")] * len(paths)
    for _ in range(ROUNDS):
        for index, runner in enumerate(runners):
            time.sleep(0.1)  # the threads of the one before still spin
            for _ in range(3):
                start = time.perf_counter()
                runner.run(None, feeds)
                best[index] = min(best[index], time.perf_counter() - start)
    return [round(1000 * seconds, 2) for seconds in best]


def measure(
    tool: str, source: Path, feed_sets: list[Arrays], want: list[Arrays], *, timed: bool = False, timeout: int = 300
) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch) / "out.onnx"
        start = time.perf_counter()
        try:
            command = [sys.executable, "-c", PRELUDE + TOOLS[tool], str(source), str(result)]
            done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, cwd=scratch)
        except subprocess.TimeoutExpired:
            return {"failed": f"no answer in {timeout} s"}
        row: Row = {"seconds": round(time.perf_counter() - start, 2)}
        if done.returncode or not result.exists():
            return row | {"failed": (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1][:120]}
        row["peak_mb"] = int(Path(f"{result}.rss").read_text()) // 1024
        row["file_mb"] = round(sum(file.stat().st_size for file in Path(scratch).iterdir()) / 2**20, 1)
        row["nodes"], domains = census(result)
        if added := domains - census(source)[1]:
            row["added_domains"] = sorted(added)
        try:
            row["error"] = float(f"{error(outputs(result, feed_sets), want):.1e}")
        except Exception as problem:
            return row | {"failed": str(problem)[:120]}
        if timed:
            row["ms_plain"] = latencies([source, result], feed_sets[0], optimize=False)
            row["ms_tuned"] = latencies([source, result], feed_sets[0], optimize=True)
        return row


def score(folder: Path, tools: list[str], *, timed: bool = False) -> Iterator[tuple[str, Row]]:
    source = folder.resolve() / "model.onnx"
    feed_sets = [dict(np.load(file)) for file in sorted(folder.glob("inputs_*.npz"))]
    want = outputs(source, feed_sets)
    yield "original", {"nodes": census(source)[0], "file_mb": round(source.stat().st_size / 2**20, 1)}
    for tool in tools:
        yield tool, measure(tool, source, feed_sets, want, timed=timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--tools", default=",".join(TOOLS))
    parser.add_argument("--latency", action="store_true", help="onnxruntime's ms before and after, plain and tuned")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    table: dict[str, dict[str, Row]] = {}
    for folder in args.folders:
        for tool, row in score(folder, args.tools.split(","), timed=args.latency):
            table.setdefault(folder.name, {})[tool] = row
            print(f"{folder.name:16}{tool:14}", *(f"{key}={value}" for key, value in row.items()), flush=True)
        if args.json:
            args.json.write_text(json.dumps(table, indent=1) + "\n")


if __name__ == "__main__":
    main()
