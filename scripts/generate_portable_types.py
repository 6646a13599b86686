"""Write graphopt/targets/portable_types.json: the element types that onnxruntime's CPU kernels accept."""

import json
import os
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it once, when it starts

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from graphopt.ir import DType

TARGET = Path(__file__).parent.parent / "graphopt" / "targets" / "portable_types.json"
BITS = {f"tensor({dtype})": 1 << dtype for dtype in DType}
OPEN_END = 999


def render() -> str:
    kernels = defaultdict(set)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            types = {name: sum(BITS.get(t, 0) for t in set(ts)) for name, ts in kernel.type_constraints.items()}
            first, last = kernel.version_range
            kernels[kernel.op_name].add((first, min(last, OPEN_END), tuple(sorted(types.items()))))
    rows = []
    for op, entries in sorted(kernels.items()):
        merged: dict[tuple[object, ...], dict[str, int]] = {}
        for first, last, masks in sorted(entries):
            # Kernels that differ in their first type alone are one entry.
            entry = merged.setdefault((first, last, masks[1:]), dict(masks))
            for name, mask in masks[:1]:
                entry[name] |= mask
        rows.append(f"{json.dumps(op)}:{json.dumps([[*k[:2], v] for k, v in merged.items()], separators=(',', ':'))}")
    return "{\n" + ",\n".join(rows) + "\n}\n"


if __name__ == "__main__":
    TARGET.write_text(render())
