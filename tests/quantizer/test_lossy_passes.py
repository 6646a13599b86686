"""What passes gain from samples: `check_pass` with a tolerance, and float16 by measurement."""

import numpy as np
import pytest

import graphopt
from graphopt.cli.main import main
from graphopt.passes.quantization.passes import QUANTIZE, quantize_layers, raise_opset_for_scheme
from graphopt.testing import Case, NotEquivalent, check_pass
from graphopt.testing.judges import Judge
from tests.quantizer import models
from tests.quantizer.models import WIDTH, error, normal, vectors
from tests.support import build


def test_a_lossy_pass_is_held_to_its_tolerance():
    example = Case(models.mlp(), vectors(2))
    assert check_pass(QUANTIZE, examples=[example], cases=0, tolerance=0.05).proved == 1
    with pytest.raises(NotEquivalent, match=r"exceeds its tolerance: the error of '\w+' is .* above 1e-06"):
        check_pass(QUANTIZE, examples=[example], cases=0, tolerance=1e-6)


def test_a_lossy_pass_gets_the_feeds_as_samples():
    passes = [part.configured(scheme="int8") for part in (raise_opset_for_scheme, quantize_layers)]
    assert check_pass(passes, examples=[Case(models.convnet(), models.images(6))], cases=0, tolerance=0.3).proved == 1


def types_of(model, op):
    return [str(node.output.dtype) for node in graphopt.infer_shapes(model).graph if node.op == op]


@pytest.mark.parametrize("gain", [1e5, 1e-6])
def test_samples_keep_float32_where_values_leave_the_range(gain, tmp_path):
    root = np.float32(np.sqrt(gain))
    model = build(
        """(float[N,64] x) => (float[N,64] y) {
            a = MatMul(x, w1) b = Abs(a) c = MatMul(b, w2) d = Abs(c) e = MatMul(d, w3) f = Abs(e)
            g = MatMul(f, w4) h = Tanh(g) y = MatMul(h, w5) }""",
        **{
            f"w{n}": normal(n, WIDTH, WIDTH) * factor for n, factor in enumerate([root, root, 1 / root, 1 / root, 1], 1)
        },
    )
    graphopt.save(model, tmp_path / "in.onnx")
    for index, feeds in enumerate(vectors(3)):
        np.savez(tmp_path / f"{index}.npz", **feeds)
    files = [str(tmp_path / name) for name in ("in.onnx", "out.onnx")]
    assert main(["optimize", *files, "-q", "--fp16", "--calibration", str(tmp_path)]) == 0
    result, feeds = graphopt.load(files[1]), vectors(seed=500)[0]
    assert types_of(result, "MatMul")[1:] == ["float", "float", "float16", "float16"]
    # A session would compute in float32. The judge rounds each value to its type, as a GPU does.
    want, measured, blind = (Judge(each).run(feeds)[0] for each in (model, result, graphopt.optimize(model, fp16=True)))
    assert np.abs(measured - want).max() < 0.01 and not np.abs(blind - want).max() < 0.01


@pytest.mark.parametrize(("size", "expected"), [(1, "float16"), (100, "float")])
def test_samples_release_squares_that_stay_in_range(size, expected):
    model = build(
        """(float[N,64] x) => (float[N,1] y) <int64[1] last = {1}> {
            a = MatMul(x, w) b = Mul(a, a) c = ReduceMean(b, last) y = Sqrt(c) }""",
        w=normal(1, WIDTH, WIDTH) * size,
    )
    assert types_of(graphopt.optimize(model, passes=[], fp16=True), "Mul") == ["float"]
    result = graphopt.optimize(model, passes=[], fp16=True, calibration=vectors(3))
    assert types_of(result, "Mul") == [expected] and error(model, result, vectors(seed=500)) < 2e-3
