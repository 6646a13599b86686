"""One recording serves many sizes. Each model runs at a sequence of random ones, fenced, against the NumPy kernels."""

import os
import re

import numpy as np
import pytest

import graphopt
from graphopt.errors import GraphoptError
from graphopt.ir import Value
from graphopt.runtime.cpu import segment
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.fences import fenced
from tests.runtime.cpu.support import assert_close, lower, numpy_steps, recordings, sample, tuned

RUNS = 5 * int(os.environ.get("GRAPHOPT_TEST_TRIALS", "8"))
SMALL = (0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33)

# Inputs, then nodes. `a` and `b` are small, and `n` is now and then long. An operand in braces is a constant: of the
# integers given, or after `f` the floats, or after `w` of random weights of that shape.
MODELS = {
    "products": "x[a,n] z[n,b]; p = MatMul(x, z) y = Relu(p)",
    "layer": "x[a,n,24]; p = MatMul(x, {w 24,40}) q = Add(p, {w 40}) y = LayerNormalization(q, {w 40})",
    "wide layer": "x[n,200]; p = Gemm(x, {w 200,150}, {w 150}) y = Tanh(p)",
    "batched": "x[a,b,n] z[a,n,3]; y = MatMul(x, z)",
    "integers": "x[a,n,10]; q, s, z = DynamicQuantizeLinear(x) w = Cast<to=3>({w 10,20}) y = MatMulInteger(q, w, z)",
    "integer conv": """x[a,5,b,n]; q = QuantizeLinear(x, {f 0.03125}) w = Cast<to=3>({w 20,5,3,1})
        y = ConvInteger<pads=[1,0,1,1], strides=[1,2]>(q, w)""",
    "halves": "x[a,n,24]; h = Cast<to=10>({w 24,40}) w = Cast<to=1>(h) p = MatMul(x, w) y = Relu(p)",
    "broadcast": "x[a,1,n] z[b,n]; s = Add(x, z) y = Mul(s, x)",
    "mismatch": "x[a,3] z[b,3]; y = Sub(x, z)",
    "transposed": "x[a,n,b]; y = Transpose<perm=[0,2,1]>(x)",
    "rows": "x[a,n]; m = ReduceMean(x, {1}) c = Sub(x, m) y = Softmax(c)",
    "columns": "x[n,a,b]; y = ReduceMax<keepdims=0>(x, {0}) t = ReduceSum(x, {0,1})",
    "conv": "x[a,3,b,n]; c = Conv<pads=[1,1,1,1]>(x, {w 20,3,3,3}) r = Relu(c) y = GlobalAveragePool(r)",
    "same": 'x[1,4,b,n]; y = Conv<auto_pad="SAME_UPPER", strides=[2,2], group=2>(x, {w 6,2,3,3}, {w 6})',
    "depthwise": 'x[a,18,b,n]; y = Conv<auto_pad="SAME_LOWER", strides=[2,1], group=18>(x, {w 18,1,3,5})',
    "winograd": "x[1,48,n]; c = Conv<pads=[6,6], dilations=[2]>(x, {w 48,48,7}, {w 48}) y = Add(c, x)",
    "winograd 2d": "x[1,64,b,n]; c = Conv<pads=[1,1,1,1]>(x, {w 64,64,3,3}) y = Relu(c)",
    "deconv": """x[a,3,n]; y = ConvTranspose<strides=[2], pads=[1,1]>(x, {w 3,4,4})
        t = ConvTranspose<strides=[2]>(x, {w 3,2,3})""",
    "pools": """x[1,5,b,n]; y = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)
        t = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)""",
    "resize": 'x[1,2,b,n]; y = Resize<mode="linear">(x, , {f 1,1,1.5,0.7}) t = Resize(x, , {f 1,1,2,3})',
    "resize to": 'x[2,a,b] z[2,b,n]; s = Shape(z) y = Resize<mode="cubic">(x, , , s) t = Resize(x, , , s)',
    "attention": "q[a,2,n,8] k[a,1,b,8]; y = Attention<is_causal=1>(q, k, k)",
    "decoder": "q[1,2,a,8] p[1,2,n,8]; y, t, u = Attention<is_causal=1>(q, q, q, , p, p)",
    "spelled out": """q[2,a,8] k[2,n,8] m[a,n]; kt = Transpose<perm=[0,2,1]>(k) s = MatMul(q, kt) e = Add(s, m)
        p = Softmax(e) y = MatMul(p, k)""",
    "lstm": 'x[b,a,5]; y, t, u = LSTM<hidden_size=4, direction="bidirectional">(x, {w 2,16,5}, {w 2,16,4})',
    "wide gru": "x[a,1,5]; y, t = GRU<hidden_size=200, linear_before_reset=1>(x, {w 1,600,5}, {w 1,600,200})",
    "slices": "x[a,n]; y = Slice(x, {1,-2}, {99,-7}, {0,1}, {2,-1}) t = Slice(x, {-3}, {5}, {1})",
    "sliced by a size": "x[a] z[b,n]; s = Shape(x) m = Neg(s) y = Slice(z, m, s, {1}) t = Slice(z, s, m, {0}, {-2})",
    "table": "x[a,b]; s = Shape<start=1>(x) r = Slice({w 20,9}, {0}, s) y = MatMul(x, r)",
    "split": "x[a,n]; y, t = Split<axis=1, num_outputs=2>(x) u = Concat<axis=1>(t, x, y)",
    "reshape": "x[a,b,6]; s = Shape<start=1, end=2>(x) c = Concat<axis=0>({-1}, s, {2}) y = Reshape(x, c)",
    "pad": """x[a,n] z[b]; s = Shape(z) d = Sub(s, {4}) p = Concat<axis=0>(d, {1}, {0}, s) y = Pad(x, p)
        t = Pad<mode="reflect">(x, {0,2,0,1})""",
    "tile": "x[a,2] z[b,3]; s = Shape(z) y = Tile(x, s) t = ConstantOfShape(s)",
    "mask": """x[a,n]; s = Size(x) i = Div(s, {i 3}) r = Range({i -2}, i, {i 2}) c = Cast<to=1>(r) y = Mul(c, c)
        t = Trilu(x, {i 1}) u = Mod(r, {i -3})""",
    "sizes": """x[a,n]; s = Shape(x) d = Sub(s, {5}) q = Div(d, {-2,3}) m = Mod(d, {4}) l = Less(q, m)
        y = Where(l, d, m) p = ReduceProd(d) t = Cast<to=1>(p) e = Mul(s, {9}) u = Cast<to=3>(e)""",
    "branch": """x[a,b]; s = Size(x) c = Greater(s, {i 20}) y = If(c) <then_branch = yes () => (p) { p = Neg(x) },
        else_branch = no () => (q) { q = Transpose(x) }>""",
    "scan": """x[b,a] z[a]; y, t = Scan(z, x) <num_scan_inputs=1,
        body = step (h, row) => (next, out) { next = Add(h, row) out = Mul(h, row) }>""",
    "gather": "x[a,n]; y = Gather<axis=1>(x, {i -1}) t = Gather(x, {0,2})",
    "selected": """x[a,n]; m = Greater(x, {f 0.5}) f = NonZero(m) i = Transpose(f) g = GatherND(x, i) e = Exp(g)
        y = ScatterND(x, i, e) t = CumSum(g, {i 0})""",
    "durations": """x[a]; p = Mul(x, x) d = Cast<to=7>(p) s = ReduceSum<keepdims=0>(d) r = Range({i 0}, s, {i 1})
        c = CumSum(d, {i 0}) e = Unsqueeze(c, {1}) y = Less(r, e)""",
    "ranked": "x[a,n]; y = ArgMax<axis=1>(x) t, u = TopK(x, {2})",
}


def build(text):
    declared, nodes = text.split(";")
    rng, constants = np.random.default_rng(0), {}

    def constant(match):
        numbers = [float(number) for number in match[2].split(",")]
        if match[1] == "w ":
            array = sample(rng, tuple(map(int, numbers)), strided=False) / np.float32(numbers[-1] ** 0.5)
        else:
            array = np.array(numbers[0] if match[1] == "i " else numbers, np.float32 if match[1] == "f " else np.int64)
        constants[name := f"constant{len(constants)}"] = array
        return name

    nodes = re.sub(r"\{([fiw] )?([-\d.,]+)\}", constant, nodes)
    inputs = dict(re.findall(r"(\w+)\[(.*?)\]", declared))
    outputs = [name for name in "ytu" if re.search(rf"\b{name}(, \w+)* = ", nodes)]
    names = [*(f"float[{shape}] {name}" for name, shape in inputs.items()), *constants]
    header = f'<ir_version: 11, opset_import: ["": 23]> g ({", ".join(names)}) => ({", ".join(outputs)})'
    model = graphopt.load(f"{header} {{ {nodes} }}".encode())
    for value in model.graph.inputs[len(inputs) :]:
        model.graph.replace_uses(value, Value.of(constants[value.name]))
    lower(lowered := model.copy())
    return inputs, Executor(graphopt.infer_shapes(model)), lowered


def feeds_at(rng, inputs, sizes, strided):
    shapes = {name: tuple(int(sizes.get(dim, dim)) for dim in shape.split(",")) for name, shape in inputs.items()}
    return {name: sample(rng, shape, strided=strided) for name, shape in shapes.items()}


def agree(native, plain, feeds):
    try:
        expected = plain.run(feeds)
    except GraphoptError:
        with pytest.raises(GraphoptError):
            native.run(feeds)
        return
    for got, want in zip(native.run(feeds), expected, strict=True):
        assert_close(got, want, 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_every_size_gives_what_numpy_gives(name, monkeypatch):
    rng, (inputs, plain, lowered) = np.random.default_rng(len(name)), build(MODELS[name])
    verdicts, bind = {}, segment.Segment.bind

    def watched(self, frame):
        binding = bind(self, frame)
        verdicts.setdefault(self, []).append(binding is not None)
        return binding

    monkeypatch.setattr(segment.Segment, "bind", watched)
    with fenced(in_front=len(name) % 2):
        native = tuned(lowered, threads=1 + len(name) % 3)
        runs = [{"a": size, "b": size, "n": size} for size in (3, 0, 1, 5)]
        runs += [dict(zip("abn", rng.choice(SMALL, 3), strict=True)) for _ in range(RUNS)]
        runs[5::8] = [{"a": run["a"] % 4, "b": run["b"] % 9, "n": rng.integers(200, 1700)} for run in runs[5::8]]
        for index, sizes in enumerate([*runs, *runs[:4]]):  # each guard is crossed on the way out, and on the way back
            agree(native, plain, feeds_at(rng, inputs, sizes, strided=index % 5 == 4))
    assert any(False in seen and True in seen[seen.index(False) :] for seen in verdicts.values())


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"mismatch", "table"}))
def test_ordinary_sizes_share_a_recording(name):
    rng, (inputs, plain, lowered) = np.random.default_rng(0), build(MODELS[name])
    native = tuned(lowered)
    for a, b, n in zip(range(13, 23), range(33, 23, -1), range(35, 235, 20), strict=True):
        agree(native, plain, feeds := feeds_at(rng, inputs, {"a": a, "b": b, "n": n}, strided=False))
    assert max(recordings(native)) <= (3 if name in ("resize to", "sizes", "sliced by a size") else 1)
    assert not numpy_steps(native, feeds)
