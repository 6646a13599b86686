"""A tour of graphopt: a smaller model, a checked one, one for your runtime, and a rule of your own.

    python examples/demo.py [MODEL]

With no MODEL it uses a small attention block, written the way exporters write it. Files go to build/demo.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

FOLDER = Path("build", "demo")
PLUGIN = Path(__file__).parent / "graphopt-example-plugin" / "src" / "graphopt_example.py"
WIDTH = 64
NO_VERDICT = 3

BLOCK = """
<ir_version: 10, opset_import: ["" : 20]>
block (float[batch, length, 64] x) => (float[batch, length, 64] y)
<int64 zero = {0}, int64 one = {1}, int64[1] front = {0}, int64[1] last = {-1}, int64[2] heads = {4, 16},
 int64[1] width = {64}, float two = {2}, float half = {0.5}, float unit = {1}, float root = {1.4142135},
 float epsilon = {1e-5}, float scale = {0.25}>
{
    mean = ReduceMean(x, last)
    centred = Sub(x, mean)
    squared = Pow(centred, two)
    variance = ReduceMean(squared, last)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    normal = Div(centred, deviation)
    gained = Mul(normal, gain)
    h = Add(gained, shift)

    shape = Shape(h)
    b = Gather(shape, zero)
    t = Gather(shape, one)
    b1 = Unsqueeze(b, front)
    t1 = Unsqueeze(t, front)
    split = Concat<axis = 0>(b1, t1, heads)
    joined = Concat<axis = 0>(b1, t1, width)

    w = Transpose(projection)
    p = MatMul(h, w)
    by_head = Reshape(p, split)
    q = Transpose<perm = [0, 2, 1, 3]>(by_head)
    k = Transpose<perm = [0, 2, 1, 3]>(by_head)
    kt = Transpose<perm = [0, 1, 3, 2]>(k)
    scores = MatMul(q, kt)
    scaled = Mul(scores, scale)
    weights = Softmax(scaled)
    kept = Dropout(weights)
    mixed = MatMul(kept, q)
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    merged = Reshape(by_token, joined)
    same = Cast<to = 1>(merged)

    inner = Div(same, root)
    error = Erf(inner)
    raised = Add(error, unit)
    gated = Mul(same, raised)
    activated = Mul(gated, half)
    residual = Add(x, activated)
    negated = Neg(residual)
    y = Max(residual, negated)
}
"""


def write_block(path: Path) -> None:
    model, rng = onnx.parser.parse_model(BLOCK), np.random.default_rng(0)
    for name, shape in {"gain": (WIDTH,), "shift": (WIDTH,), "projection": (WIDTH, WIDTH)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.random(shape, np.float32) - 0.5, name))
    onnx.save(model, path)
    np.savez(FOLDER / "feeds.npz", x=rng.standard_normal((2, 5, WIDTH), np.float32))


def step(title: str, *arguments: str | Path) -> None:
    words = list(map(str, arguments))
    print(f"\n# {title}\n$ graphopt {shlex.join(words)}", flush=True)
    status = subprocess.run([sys.executable, "-m", "graphopt", *words]).returncode
    if status not in (0, NO_VERDICT):
        sys.exit(status)


def main(own_model: str | None = None) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    source, result = Path(own_model or FOLDER / "block.onnx"), FOLDER / "optimized.onnx"
    if own_model is None:
        write_block(source)
    step("A smaller model, checked against the original", "optimize", source, result, "--verify")
    step("A model for your runtime", "optimize", source, FOLDER / "for_onnxruntime.onnx", "--target", "onnxruntime")
    if own_model is not None:
        step("How fast it runs, on random inputs", "bench", result)
        return
    step("A smaller file, with 8-bit weights", "quantize", source, FOLDER / "int8.onnx")
    with_plugin = "--plugin", os.path.relpath(PLUGIN), "--validate"
    step("A rule of your own, checked where it fires", "optimize", result, FOLDER / "extended.onnx", *with_plugin)
    step("Run it", "run", result, "--feeds", FOLDER / "feeds.npz")


if __name__ == "__main__":
    main(*sys.argv[1:2])
