"""What `verify` says of real models, with no feeds given.

    python benchmarks/verdicts.py FOLDER...

Each model is held against its optimized form, which must not be called different, and against a copy in which one
weight is 5% smaller, which must not be called the same.
"""

import sys
import time
from pathlib import Path

import graphopt
from graphopt.ir import Model, Tensor
from graphopt.testing import Verdict, verify


def with_one_weight_changed(model: Model) -> Model:
    """The weight is the middle one of those that a product or a convolution reads, also through a Transpose."""
    changed = model.copy()
    graphopt.PassManager(["constants_to_initializers"]).run(changed)
    layers = [node for node in changed.graph.walk() if node.op in ("Conv", "Gemm", "MatMul", "MatMulInteger")]
    operands = [node.operands[1] for node in layers]
    sources = [v.producer.operands[0] if v.producer and v.producer.op == "Transpose" else v for v in operands]
    weights = [value for value in sources if value.constant]
    weight = weights[len(weights) // 2]
    assert weight.array is not None
    changed.graph.set_initializer(weight, Tensor((weight.array * 0.95).astype(weight.array.dtype)))
    return changed


def main(folders: list[str]) -> int:
    wrong = 0
    for folder in map(Path, folders):
        model = graphopt.load(folder / "model.onnx")
        optimized = graphopt.optimize(model)
        start = time.perf_counter()
        kept = verify(model, optimized).verdict
        seconds = time.perf_counter() - start
        broken = verify(model, with_one_weight_changed(model)).verdict
        wrong += kept is Verdict.DIFFERENT or broken is Verdict.SAME
        print(f"{folder.name:16} optimized: {kept:10} in {seconds:5.1f} s   one weight changed: {broken}", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
