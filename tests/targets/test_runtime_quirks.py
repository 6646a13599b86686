"""Each case is a small model that fails or is wrong in a runtime, and that the runtime's target mends."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.optimizer.illegal import IllegalModelError
from graphopt.passes.common.declared import declared_shape
from graphopt.targets import find_target
from tests.support import build, ops, run_onnxruntime

f32 = np.float32


@dataclass
class Case:
    target: str
    text: str
    gains: str = ""
    """Operators of which the result has more than the default's."""
    loses: str = ""
    """Operators that the result lacks."""
    opset: int = 15
    weights: dict = field(default_factory=dict)
    holds: object = None
    sizes: tuple = ({"N": 3, "T": 8}, {"N": 2, "T": 4}, {"N": 3, "T": 8})

    def model(self):
        rng = np.random.default_rng(0)
        arrays = {
            name: rng.uniform(-1, 1, data).astype(f32) if isinstance(data, tuple) else data
            for name, data in self.weights.items()
        }
        return build(self.text, self.opset, **arrays)

    def feed_sets(self, model):
        rng = np.random.default_rng(1)
        for sizes in self.sizes:
            feeds = {}
            for value in model.graph.inputs:
                shape = [n if isinstance(n, int) else sizes.get(str(n), sizes["N"]) for n in value.declared.shape]
                dtype = value.declared.dtype
                data = rng.standard_normal(shape) if dtype.is_float else rng.integers(0, 3, shape)
                feeds[value.name] = np.asarray(data).astype(dtype.numpy)
            yield feeds


def loop(start, body, *, outputs="float[T,N,4] y", trips="n", before=""):
    """Two states that start from `start`, over the rows of x."""
    return f"""(float[T,N,4] x, float[N,4] h) => ({outputs}) <int64 zero = {{0}}, int64 one = {{1}}, bool t = {{1}}> {{
        shape = Shape (x)  n = Gather (shape, zero)  g = Tanh (h)  {before}
        a, b, y = Loop ({trips}, t, {start}) <body = body (int64 i, bool c, float[N,4] s, float[N,4] r)
                => (bool c2, float[N,4] s2, float[N,4] r2, float[N,4] o) {{
            {body}  r2 = Sub (r, s2)  o = Mul (s2, r2)
        }}> }}"""


def recurrent(op, settings="", outputs="y", *, inputs="x, w, r, b", directions=1, sizes="T,N", **case):
    gates = 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    steps, batch = sizes.split(",")
    shapes = {"y": f"float[{steps},{directions},{batch},4] y", "h": f"float[{directions},{batch},4] h"}
    declared = ", ".join(shapes[name] for name in outputs.split(", ") if name in shapes)
    state = f", float[{directions},M,4] s" * inputs.endswith(" s") + ", int32[N] lengths" * ("lengths" in inputs)
    text = f"(float[{sizes},3] x{state}) => ({declared}) {{ {outputs} = {op} <hidden_size = 4{settings}> ({inputs}) }}"
    weights = {"w": (directions, gates, 3), "r": (directions, gates, 4), "b": (directions, 2 * gates)}
    return Case(text=text, weights=weights, **case)


def node(model, op):
    return next(each for each in model.graph.walk() if each.op == op)


def is_forward(model):
    return all(each.get("direction") != "reverse" for each in model.graph.walk())


ROW = "c2 = Identity (c)  e = Gather (x, i)"
SWAPPED = "m = Add (s, e)  p, q = Split <axis = 1> (m)  j = Concat <axis = 1> (q, p)  s2 = Tanh (j)"
AS_FLOATS = "k = Add (i, one)  kf = Cast <to = 1> (k)  c2 = Less (kf, bound)  e = Gather (x, i)  s2 = Add (s, e)"
UNTIL_LARGE = "m = ReduceMax <keepdims = 0> (s)  c2 = Less (m, top)  s2 = Add (s, h)"
PYRAMID = """up = Resize (low, "", scales)  sum = Add (up, x)  wide = Concat <axis = 1> (sum, up)"""
BRANCHES = """(float[N,4,3,3] x, int64[1] k) => (float[?,?,?,?] y) <int64[1] one = {1}> { c = Equal (k, one)
    r = If (c) <then_branch = a () => (float[?,?,?,?] p) { p = Conv (x, w) },
                else_branch = b () => (float[?,?,?,?] q) { q = MaxPool <kernel_shape = [1, 1]> (x) }>
    y = Transpose (r) }"""
CROP = "(float[N,7] x) => (float[N,8] y) <int64[4] p = {0, -1, 0, 2}> { y = Pad (x, p) }"
BYTES = np.random.default_rng(0).integers(0, 256, (8, 4))
REVERSE = ', direction = "reverse"'
STATE = 'x, w, r, b, "", s'

# fmt: off
CASES = {
    "opencv: Gelu whose cube is a product": Case(
        "opencv",
        """(float[N,8] x) => (float[N,8] y) { a = Mul (k, x) b = Mul (x, a) c = Mul (x, b) d = Add (x, c) e = Mul (s, d)
           t = Tanh (e) u = Add (one, t) v = Mul (half, u) y = Mul (x, v) }""",
        gains="Pow", weights={"k": f32(0.044715), "s": f32(0.7978846), "one": f32(1), "half": f32(0.5)}),
    "opencv: the trip number as an index": Case(
        "opencv", loop("g, z", f"{ROW} {SWAPPED}", before="z = Neg (h)"), "Reshape"),
    "opencv: one initial value twice": Case("opencv", loop("g, g", f"{ROW} s2 = Add (s, e)"), "Slice"),
    "opencv: a final value as an output": Case(
        "opencv", loop("g, h", f"{ROW} s2 = Add (s, e)", outputs="float[N,4] a, float[N,4] b"), "Identity Slice"),
    "opencv: an image out of a branch": Case("opencv", BRANCHES, "Identity", weights={"w": (4, 4, 1, 1)}),
    "opencv: outer weights in a body": Case(
        "opencv",
        """(float[N,4,3,3] x) => (float[N,4,3,3] y) <int64 n = {3}, bool t = {1}> { g = Tanh (x)
           s = Loop (n, t, g) <body = b (int64 i, bool c, float[N,4,3,3] p) => (bool d, float[N,4,3,3] q) {
               d = Identity (c)  m = Conv (p, w)  q = Tanh (m) }>
           y = Neg (s) }""",
        weights={"w": (4, 4, 1, 1)}, holds=lambda model: node(model, "Loop").bodies[0].initializers),
    "opencv: constant rotary tables": Case(
        "opencv", "(float[N,2,3,4] x, int64[N,3] p) => (float[N,2,3,4] y) { y = RotaryEmbedding (x, c, s, p) }",
        loses="RotaryEmbedding", opset=23, weights={"c": (3, 2), "s": (3, 2)}),
    "opencv: a missing operator": Case(
        "opencv", "(float[N,2,3,4] x) => (float[N,2,3,4] y) { y = MeanVarianceNormalization (x) }",
        loses="MeanVarianceNormalization"),
    "tract: sizes without names": Case(
        "tract", "(float[?,4] x) => (float[?,4] y) { y = Relu (x) }",
        holds=lambda model: str(declared_shape(model.graph.inputs[0])[0]) == "size_0"),
    "tract: a name for a size that it works out": Case(
        "tract",
        """(float[T,4] x) => (float[T,4] y) <int64[1] zero = {0}> { s = Shape <end = 1> (x)
           p = Slice (w, zero, s, zero)  y = Mul (p, p) }""",
        weights={"w": (16, 4)}, holds=lambda model: str(declared_shape(model.graph.outputs[0])[0]) != "T"),
    "tract: a feature pyramid": Case(
        "tract",
        f"""(float[N,2,T] x) => (float[N,4,?] wide) {{ low = MaxPool <kernel_shape = [1], strides = [2]> (x)
            {PYRAMID} }}""",
        "Slice", weights={"scales": f32([1, 1, 2])}),
    "tract: sizes that must agree in a branch": Case(
        "tract",
        """(float[N,2] x, float[M,2] v, int64[1] k) => (float[?,4] y) <int64[1] one = {1}> { c = Equal (k, one)
           y = If (c) <then_branch = a () => (float[?,4] p) { p = Concat <axis = 1> (x, v) },
                       else_branch = b () => (float[?,4] q) { n = Neg (v)  q = Concat <axis = 1> (x, n) }> }""",
        "Range"),
    "tract: a state with its own batch size": recurrent(
        "GRU", inputs=STATE, sizes="1,N", target="tract", gains="Slice"),
    "tract: an RNN with a dynamic batch": recurrent("RNN", sizes="5,N", target="tract", gains="Scan", loses="RNN"),
    "tract: an LSTM with a dynamic batch": recurrent(
        "LSTM", ', direction = "bidirectional"', "y, h", inputs=f"{STATE}, s", directions=2, target="tract",
        gains="Scan", loses="LSTM"),
    "tract: a reversed axis": Case(
        "tract", "(float[N,8] x) => (float[?,8] y) { y = Slice (x, last, end, axis, last) }", "Gather", "Slice",
        weights={"last": [-1], "end": [-(2**63) + 1], "axis": [0]}),
    "tract: every second element": Case(
        "tract", "(float[T,8] x) => (float[?,4] y) { y = Slice (x, start, end, axes, steps) }", "Gather",
        weights={"start": [1, 0], "end": [2**63 - 1] * 2, "axes": [0, 1], "steps": [2, 2]}),
    "tract: a causal mask": Case(
        "tract",
        """(float[T] x) => (float[?,?] y) <int64 zero = {0}, int64 one = {1}, int64[1] axis = {1}, float low = {-9}> {
           s = Shape (x)  n = Gather (s, zero)  keys = Range (zero, n, one)  queries = Unsqueeze (keys, axis)
           seen = LessOrEqual (keys, queries)  y = Where (seen, x, low) }""",
        "Abs", opset=16),
    "tract: a counted Loop": Case("tract", loop("g, g", f"{ROW} {SWAPPED}"), "Scan", "Loop"),
    "tract: a Loop that counts in floats": Case(
        "tract", loop("g, g", AS_FLOATS, trips='""', before="bound = Cast <to = 1> (n)"), "Scan", "Loop"),
    "tract: a Loop that reads its trip number": Case(
        "tract", loop("g, g", "c2 = Identity (c)  e = Cast <to = 1> (i)  s2 = Add (s, e)"), "Scan", "Loop"),
    "tract: a layer in reverse": recurrent("LSTM", REVERSE, "y, h", sizes="T,1", target="tract", holds=is_forward),
    "tract: negative padding": Case("tract", CROP, "Slice"),
    "tract: a missing operator": Case(
        "tract", "(float[N,2,3,4] q, float[N,2,5,4] p) => (float[N,2,3,4] y) "
        '{ y, k, v = Attention <is_causal = 1> (q, q, q, "", p, p) }', loses="Attention", opset=23),
    "mnn: a Cast to bool": Case(
        "mnn", "(int64[N,8] x) => (float[N,8] y) { b = Cast <to = 9> (x)  y = Cast <to = 1> (b) }", "Equal"),
    "mnn: one number with axes": Case(
        "mnn", "(float[N,8,5] x) => (float[N,8,5] y) { a = Conv (x, w)  t = Tanh (a)  y = Add (c, t) }",
        weights={"w": (8, 8, 1), "c": (1, 1, 1)}, holds=lambda model: node(model, "Add").operands[0].shape == ()),
    "mnn: the Gelu of an image": Case(
        "mnn",
        """(float[N,2,8,8] x) => (float[N,2,8,8] y) { a = Div (x, root)  e = Erf (a)  u = Add (e, one)  m = Mul (x, u)
           y = Mul (m, half) }""",
        weights={"root": f32(2**0.5), "one": f32(1), "half": f32(0.5)},
        holds=lambda model: node(model, "Erf").output.sole_user.op == "Mul"),
    "mnn: a pool without strides": Case(
        "mnn", "(float[N,2,5,5] x) => (float[N,2,4,4] y) { y = MaxPool <kernel_shape = [2, 2]> (x) }",
        holds=lambda model: "strides" in node(model, "MaxPool").attributes),
    "mnn: OneHot without an axis": Case(
        "mnn", "(int64[N,7] x) => (float[N,7,4] y) { y = OneHot (x, depth, values) }",
        weights={"depth": 4, "values": f32([0, 1])}, holds=lambda model: "axis" in node(model, "OneHot").attributes),
    "mnn: Less and Round": Case(
        "mnn",
        """(float[N,8] x) => (float[N,8] y, float[N,8] z) { b = Less (x, w)  y = Cast <to = 1> (b)  a = Mul (x, nine)
           f = Floor (a)  h = Mul (f, half)  z = Round (h) }""",
        loses="Less Round", weights={"w": (8,), "nine": f32(9), "half": f32(0.5)}),
    "mnn: dynamic quantization": Case(
        "mnn",
        """(float[N,3,8] x) => (float[N,3,4] y) { q, s, z = DynamicQuantizeLinear (x)  m = MatMulInteger (q, w, z, wz)
           c = Cast <to = 1> (m)  y = Mul (c, s) }""",
        "MatMul", "DynamicQuantizeLinear MatMulInteger",
        weights={"w": np.uint8(BYTES), "wz": np.uint8([120, 9, 0, 3])}),
    "mnn: an integer convolution": Case(
        "mnn",
        """(float[N,1,4,4] x) => (float[N,8,5,5] y) { q, s, z = DynamicQuantizeLinear (x)
           m = ConvInteger <pads = [1, 1, 1, 1]> (q, w, z, wz)  c = Cast <to = 1> (m)  y = Mul (c, s) }""",
        "Conv", "ConvInteger", weights={"w": np.uint8(BYTES).reshape(8, 1, 2, 2), "wz": np.uint8(120)}),
    "mnn: static quantization": Case(
        "mnn", "(float[N,8] x) => (float[N,8] y) { q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, s, z) }",
        loses="QuantizeLinear DequantizeLinear", weights={"s": f32(0.02), "z": np.int8(100)}),
    "mnn: axes as an input": Case(
        "mnn", "(float[N,8] x) => (float[N,1] y) { y = ReduceL2 (x, axes) }", loses="ReduceL2", opset=18,
        weights={"axes": [1]}),
    "mnn: an uneven Split": Case(
        "mnn", "(float[N,7] x) => (float[N,4] a, float[N,3] b) { a, b = Split <axis = 1, num_outputs = 2> (x) }",
        opset=18, holds=lambda model: all("num_outputs" not in each.attributes for each in model.graph)),
    "mnn: a slope along the last axis": Case(
        "mnn", "(float[N,4,5] x) => (float[N,4,5] y) { y = PRelu (x, w) }", loses="PRelu", weights={"w": (5,)}),
    "mnn: negative padding": Case("mnn", CROP, "Slice"),
    "mnn: an LSTM with one output": recurrent(
        "LSTM", target="mnn", holds=lambda model: len(node(model, "LSTM").outputs) == 3),
    "mnn: an RNN without its first output": recurrent(
        "RNN", outputs='"", h', target="mnn", holds=lambda model: not node(model, "RNN").output.omitted),
    "mnn: a layer in reverse": recurrent("LSTM", REVERSE, "y, h", target="mnn", holds=is_forward),
    "mnn: a GRU": recurrent("GRU", inputs="x, w, r", target="mnn", gains="Loop", loses="GRU"),
    "mnn: a GRU in both directions": recurrent(
        "GRU", ', direction = "bidirectional", linear_before_reset = 1', "y, h", inputs=STATE, directions=2,
        target="mnn", gains="Loop", loses="GRU"),
}
# fmt: on

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def assert_agrees(run, case, model):
    for feeds in case.feed_sets(model):
        for got, wanted in zip(run(feeds), run_onnxruntime(model, feeds), strict=True):
            assert np.size(got) == wanted.size
            np.testing.assert_allclose(np.reshape(got, wanted.shape), wanted, 2e-5, 2e-5 * np.abs(wanted).max())


@each_case
def test_the_form_changes_and_the_meaning_stays(case):
    model = case.model()
    result, default = graphopt.optimize(model, target=case.target), graphopt.optimize(model)
    assert case.gains or case.loses or case.holds
    assert all(ops(result).count(op) > ops(default).count(op) for op in case.gains.split()), result
    assert set(ops(result)).isdisjoint(case.loses.split()), result
    assert case.holds is None or case.holds(result), result
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert_agrees(lambda feeds: run_onnxruntime(result, feeds), case, model)
    assert len(ops(graphopt.optimize(result, target=case.target))) <= len(ops(result)), "a second run piles up more"


@each_case
def test_the_runtime_agrees(case, tmp_path):
    runner = find_target(case.target).runner
    if not runner.is_installed:
        pytest.skip(f"{case.target} is not installed")
    model = case.model()
    graphopt.save(graphopt.optimize(model, target=case.target), tmp_path / "model.onnx")
    assert_agrees(runner(str(tmp_path / "model.onnx")), case, model)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("tract", loop("g, g", UNTIL_LARGE, trips='""'), weights={"top": f32(9)}), "Loop is not supported"),
        (recurrent("GRU", ", clip = 1.0", target="mnn"), "GRU is not supported"),
        (recurrent("RNN", REVERSE, inputs="x, w, r, b, lengths", target="tract"), "RNN in reverse is not supported"),
        (Case("mnn", '(float[4] x, float[2] u) => (float[4] y) { y = ScatterND <reduction = "add"> (x, i, u) }',
              opset=16, weights={"i": [[1], [1]]}), "ScatterND with a reduction is not supported"),
        (Case("openvino", "(float[N,2,2] x) => (float[N] y) { y = Det (x) }"), "Det is not supported"),
    ],
)  # fmt: skip
def test_what_cannot_be_mended_is_refused(case, reason):
    with pytest.raises(IllegalModelError, match=reason):
        graphopt.optimize(case.model(), target=case.target)
