"""A decoder's speed as a share of the memory bandwidth, which bounds it: each token reads all of the weights.

    python benchmarks/bandwidth.py FOLDER... [--one-thread]

A FOLDER is a model that `serve.py` generates with. The bandwidth is the best rate at which as many threads as the
session has read an array far larger than the caches. A step is the median one of that workload, Python's part included.
"""

import argparse
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import serve
from race import ONE_THREAD, clock_for

import graphopt
from graphopt.runtime.cpu.limits import usable_cores

PROBE_BYTES = 1 << 30
PRODUCTS = "Gemm", "MatMul", "MatMulInteger"


def bandwidth(one_thread: bool) -> float:
    """In bytes a second."""
    threads, clock, times = 1 if one_thread else usable_cores(), clock_for(one_thread), []
    parts = np.array_split(np.ones(PROBE_BYTES // 4, np.int32), threads)
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(8):
            start = clock()
            list((map if one_thread else pool.map)(np.max, parts))
            times.append(clock() - start)
    return PROBE_BYTES / min(times)


def weight_bytes(folder: Path) -> int:
    """Of the products' weights, as a session holds them. That may be less than in the file."""
    nodes = list(graphopt.InferenceSession(folder / "model.onnx")._executor.model.graph.walk())
    packed = [node.get("matrix").data for node in nodes if node.op_type == "PackedMatMul"]
    plain = [node.operands[1].constant for node in nodes if node.op in PRODUCTS]
    return sum(weights.nbytes for weights in (*packed, *plain) if weights is not None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--one-thread", action="store_true", help=ONE_THREAD)
    args = parser.parse_args()
    folders = [folder for folder in args.folders if serve.WORKLOADS.get(folder.name) is serve.generation]
    if not folders:
        parser.error("no folder holds a decoder that serve.py knows")
    limit = bandwidth(args.one_thread)
    print(f"memory bandwidth {limit / 1e9:.1f} GB/s", flush=True)
    for folder in folders:
        step, size = statistics.median(serve.apart("graphopt", folder, args.one_thread).times), weight_bytes(folder)
        print(
            f"{folder.name:16} {1 / step:5.0f} tokens a second  {size / 1e6:4.0f} MB of weights",
            f" {size / step / 1e9:5.1f} GB/s  {size / step / limit:4.0%} of the bandwidth",
            flush=True,
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
