"""Quantize with graphopt and with onnxruntime's quantizer, and compare the results in onnxruntime.

    python benchmarks/quantizers.py FOLDER:SCHEME... [--max-error 0.5] [--max-time 1.1]

FOLDER is a zoo model that has samples (see samples.py). SCHEME is int8-dynamic, int8, int4, or int4-no-data. The error
is the root mean square of the first output's change, over that of the output, on the evaluation set; logits are centred
first. The peer is the most accurate of several settings. A latency is one thread's processor time on inputs_0.npz.
"""

import argparse
import importlib
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx.version_converter
from samples import SAMPLES, Feeds

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it once, when it starts
ort = importlib.import_module("onnxruntime")

PEERS = Path.home() / ".cache" / "graphopt-peer-quantized"  # slow to make, so they are kept
MAX_SIZE = 1.1

# A child's ru_maxrss starts at its parent's, so the child reads its own peak.
_MEASURED = """
import sys, time
from graphopt.cli import main
status = main(sys.argv[1:])
print(time.process_time(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
sys.exit(status)
"""

Build = Callable[[onnx.ModelProto, str], object]


def samples(name: str, part: str) -> list[Feeds]:
    return [dict(np.load(file)) for file in sorted((SAMPLES / name / part).glob("*.npz"))]


def prepared(source: Path, path: Path, opset: int) -> onnx.ModelProto:
    """onnxruntime asks for its basic optimizations first, and raises the opset without converting."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(source, options)
    model = onnx.load(path)
    kept = [entry for entry in model.opset_import if entry.domain == ""]
    del model.opset_import[:]
    model.opset_import.extend(kept)
    return model if kept[0].version >= opset else onnx.version_converter.convert_version(model, opset)


def peer_settings(name: str, scheme: str) -> dict[str, Build]:
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    class Reader:
        def __init__(self) -> None:
            self.rest = iter(samples(name, "calibration"))

        def get_next(self) -> Feeds | None:
            return next(self.rest, None)

    def static(**options: Any) -> Build:
        options |= {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
        return lambda model, path: quantization.quantize_static(model, path, Reader(), per_channel=True, **options)

    def four_bits(model: onnx.ModelProto, path: str) -> None:
        ops = "MatMul", "Gather"
        quantizer = MatMulNBitsQuantizer(
            model, block_size=32, is_symmetric=False, accuracy_level=4, op_types_to_quantize=ops
        )
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    if scheme == "int8-dynamic":
        return {"per-channel": lambda model, path: quantization.quantize_dynamic(model, path, per_channel=True)}
    if scheme == "int4":
        return {"asymmetric": four_bits}
    settings = {"min-max": static(), "products-only": static(op_types_to_quantize=["MatMul", "Gemm", "Conv", "Gather"])}
    if name == "resnet50":  # it holds every activation of every sample
        settings["percentile"] = static(calibrate_method=quantization.CalibrationMethod.Percentile)
    return settings


def peer_results(folder: Path, scheme: str) -> Iterator[tuple[str, Path]]:
    for label, build in peer_settings(folder.name, scheme).items():
        path = PEERS / f"{folder.name}-{scheme}-{label}" / "model.onnx"
        if not path.exists():
            with tempfile.TemporaryDirectory() as scratch:
                model = prepared(folder / "model.onnx", Path(scratch) / "prepared.onnx", 18 if scheme == "int4" else 13)
                build(model, f"{scratch}/model.onnx")
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(f"{scratch}/model.onnx", path)
        yield label, path


def first_outputs(path: Path, feed_sets: Sequence[Feeds]) -> list[Any]:
    runner = ort.InferenceSession(path)
    results = [runner.run([runner.get_outputs()[0].name], feeds)[0] for feeds in feed_sets]
    return [result - result.mean(-1, keepdims=True) if result.shape[-1] >= 1000 else result for result in results]


def error(path: Path, feed_sets: Sequence[Feeds], want: Sequence[Any]) -> float:
    changes = (a - b for a, b in zip(first_outputs(path, feed_sets), want, strict=True))
    change, signal = (sum(np.square(array, dtype=float).sum() for array in arrays) for arrays in (changes, want))
    return float(np.sqrt(change / signal))


def latencies(paths: Sequence[Path], feeds: Feeds) -> list[float]:
    """In milliseconds, with the models taking turns."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    runners, best = [ort.InferenceSession(path, options) for path in paths], [float("inf")] * len(paths)
    for _ in range(7):
        for index, runner in enumerate(runners):
            start = time.thread_time()
            runner.run(None, feeds)
            best[index] = min(best[index], 1000 * (time.thread_time() - start))
    return best


def compare(folder: Path, label: str, target: str, ours: Path) -> tuple[float, float, float]:
    """Print a row for each result, and return our error, size and latency over the best peer's."""
    scheme, source, title = label.removesuffix("-no-data"), folder / "model.onnx", f"{folder.name}:{label}"
    data = ["--calibration", str(SAMPLES / folder.name / "calibration")] if label in ("int8", "int4") else []
    command = ["quantize", str(source), str(ours), "--quiet", "--scheme", scheme, "--target", target, *data]
    seconds, peak = subprocess.check_output([sys.executable, "-c", _MEASURED, *command]).split()
    feed_sets = samples(folder.name, "evaluation")
    want = first_outputs(source, feed_sets)
    peers = sorted((error(path, feed_sets, want), setting, path) for setting, path in peer_results(folder, scheme))
    rows = [(0.0, "float", source), peers[0], (error(ours, feed_sets, want), "graphopt", ours)]
    spans = latencies([path for *_, path in rows], dict(np.load(folder / "inputs_0.npz")))
    sizes = [path.stat().st_size / 2**20 for *_, path in rows]
    for (gap, setting, path), size, span in zip(rows, sizes, spans, strict=True):
        job = f"  made in {float(seconds):.0f} s of CPU and {int(peak) // 1024} MiB" * (path == ours)
        print(f"{title:26}{setting:15} error {gap:.4f}  {size:6.1f} MiB  {span:7.1f} ms{job}", flush=True)
    return rows[2][0] / rows[1][0], sizes[2] / sizes[1], spans[2] / spans[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+")
    parser.add_argument("--target", default="onnxruntime")
    parser.add_argument(
        "--max-error", type=float, default=1, help="bound on the geometric mean of ours over the peer's"
    )
    parser.add_argument("--max-time", type=float, default=1.1, help="likewise")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    ratios = []
    for job in args.jobs:
        folder, _, label = job.rpartition(":")
        with tempfile.TemporaryDirectory() as scratch:
            ratios.append(compare(Path(folder), label, args.target, Path(scratch) / "model.onnx"))
    errors, sizes, times = zip(*ratios, strict=True)
    gap, span = statistics.geometric_mean(errors), statistics.geometric_mean(times)
    print(f"against onnxruntime's quantizer: error {gap:.2f}, time {span:.2f}, size at most {max(sizes):.2f}")
    return int(gap > args.max_error or span > args.max_time or max(errors) > 1 or max(sizes) > MAX_SIZE)


if __name__ == "__main__":
    sys.exit(main())
