"""The CUDA provider's own kernels, against the CPU's. The sizes reach every size of team."""

import itertools

import numpy as np
import pytest

from graphopt.ir import DType
from graphopt.ops import default_registry
from graphopt.runtime import registry
from graphopt.session import KernelError
from tests.runtime.cuda import models
from tests.runtime.devices.harness import ON_GPU, assert_matches_cpu, on_cuda, placed_ops, session_on
from tests.support import build

pytestmark = on_cuda
FLOATS = [DType.BFLOAT16.numpy, "float16", "float32", *["float64"] * ON_GPU]


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("make", [models.encoder, models.decoder_step, models.resnet, models.segmenter, models.lstm])
def test_models_run_without_a_copy_node_and_wait_once(provider, make, dtype):
    model, feeds = make(dtype)
    session = assert_matches_cpu(provider(), model, feeds, optimize=True)
    stats = session.get_copy_stats()
    assert (stats.uploads, stats.downloads, stats.synchronizations) == (len(feeds), len(model.graph.outputs), 1)


@pytest.mark.parametrize("sizes", [{}, {"rows": 1, "width": 3, "features": 1}, {"rows": 64, "width": 1536}])
def test_integer_products_are_exact(provider, sizes):
    assert_matches_cpu(provider(), *models.quantized_layer(**sizes))


@pytest.mark.parametrize(("left", "right"), list(itertools.product([np.int8, np.uint8], repeat=2)))
def test_integer_products_take_either_sign_and_any_zero_points(provider, left, right):
    b = models.Builder()

    def draw(name, dtype, *shape):
        return b.input(name, np.asarray(b.rng.integers(0, 256, shape)).astype(dtype), dynamic=())

    x, w = draw("x", left, 2, 5, 33), draw("w", right, 33, 7)
    zeros = [(), (draw("x0", left), draw("w0", right)), (draw("x1", left, 2, 5, 1), draw("w1", right, 7))]
    assert_matches_cpu(provider(), *b.done(**{f"y{i}": b.MatMulInteger(x, w, *pair) for i, pair in enumerate(zeros)}))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 1, 2), (70, 5, 40), (2, 33, 100), (3, 2, 1000), (2, 300, 3), (1, 2, 9000)])
def test_row_kernels(provider, shape, dtype):
    b = models.Builder(dtype)
    x, (_, channels, width) = b.input("x", b.random(*shape) + b.dtype.type(3)), shape
    by_channel = [np.abs(b.random(channels)) + b.dtype.type(0.5) for _ in range(4)]
    results = [
        *(getattr(b, op)(x, axis=axis) for op in ("Softmax", "LogSoftmax") for axis in range(3)),
        *(
            getattr(b, f"Reduce{op}")(x, axes, keepdims=len(axes) % 2)
            for op in ("Mean", "Max", "Min", "L2")
            for axes in ([0], [1], [2], [1, 2])
        ),
        *(getattr(b, f"Reduce{op}")(x, [1]) for op in ("Sum", "L1", "SumSquare")),
        b.LayerNormalization(x, b.random(width), b.random(width)),
        b.LayerNormalization(x, b.random(channels, width), axis=1),
        b.InstanceNormalization(x, *by_channel[:2]),
        b.GroupNormalization(x, *by_channel[:2], num_groups=1),
        b.BatchNormalization(x, *by_channel),
    ]
    assert_matches_cpu(provider(), *b.done(**{f"y{i}": y for i, y in enumerate(results)}))


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_read_transposed_sliced_and_broadcast_operands(provider, dtype):
    b = models.Builder(dtype)
    x = b.input("x", b.random(6, 6, 6, 6, scale=0.4))
    views = [b.Transpose(x, perm=perm) for perm in ([0, 1, 3, 2], [0, 2, 1, 3], [3, 2, 1, 0])]
    views += [b.Slice(x, [0], [1], [axis]) for axis in (0, 1)]
    views += [b.Slice(x, [5], [-9], [axis], [-1]) for axis in (0, 3)]
    views += [b.Gather(b.Gather(x, 1), 2), b.Expand(b.Slice(x, [0], [1], [2]), [6, 6, 6, 6])]
    pairs = [*itertools.product([x, *views], repeat=2), *[(b.Slice(view, [0], [2], [0]),) * 2 for view in views[:2]]]
    assert_matches_cpu(provider(), *b.done(**{f"y{i}": b.MatMul(*pair) for i, pair in enumerate(pairs)}))


def test_float32_products_keep_every_bit(provider):
    b = models.Builder()
    x = b.input("x", np.full((64, 64, 8, 8), 1 + 2**-20, np.float32))
    identity = np.eye(64, dtype=np.float32)
    model, feeds = b.done(a=b.MatMul(b.Reshape(x, [64, 64, 64]), identity), b=b.Conv(x, identity[:, :, None, None]))
    for result in session_on(provider(), model).run(None, feeds):
        assert (result == np.float32(1 + 2**-20)).all()


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("batch", [3, 11])
def test_lstm_with_lengths_and_initial_states(provider, direction, batch):
    b, count = models.Builder(), 2 if direction == "bidirectional" else 1
    x, lengths = b.input("x", b.random(5, batch, 4)), b.input("lengths", np.arange(batch, dtype=np.int32) * 5 % 6)
    weights = b.random(count, 24, 4), b.random(count, 24, 6), b.random(count, 48)
    states = [b.input(name, b.random(count, batch, 6)) for name in "hc"]
    y, h, c = b.LSTM(x, *weights, lengths, *states, hidden_size=6, direction=direction, outputs=3)
    model, feeds = b.done(y=y, last_h=h, last_c=c)
    session = assert_matches_cpu(provider(), model, feeds)
    with pytest.raises(KernelError, match=r"LSTM.*out of range"):
        session.run(None, {**feeds, "lengths": np.full(batch, 6, np.int32)})


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("batch", "length"), [(1, 3), (3, 300)])
def test_attention(provider, dtype, batch, length):
    b = models.Builder(dtype)
    b.graph.opsets[""] = 23
    q, k = b.input("q", b.random(batch, 4, 5, 8)), b.input("k", b.random(batch, 2, length, 8))
    visible = b.rng.random((batch, 1, 5, length)) < 0.5
    visible[:, :, 1] = False
    masks = [None, visible, b.random(5, length), b.Transpose(b.random(length, 5, 4, 1))]
    results = [b.Attention(q, k, k, mask, is_causal=causal) for mask in masks for causal in (0, 1)]
    packed = [b.random(batch, 5, width) for width in (32, 16, 16)]
    results += b.Attention(*packed, None, k, k, q_num_heads=4, kv_num_heads=2, is_causal=1, scale=0.3, outputs=3)
    assert_matches_cpu(provider(), *b.done(**{f"y{i}": y for i, y in enumerate(results)}))


def test_attention_gives_zeros_for_a_hidden_row_but_not_for_infinite_scores(provider):
    b = models.Builder()
    b.graph.opsets[""] = 23
    q, k = b.input("q", np.full((1, 1, 2, 1), -np.inf, np.float32)), np.ones((1, 1, 3, 1), np.float32)
    model, feeds = b.done(y=b.Attention(q, k, k, np.array([[True] * 3, [False] * 3])))
    np.testing.assert_equal(assert_matches_cpu(provider(), model, feeds).run(None, feeds)[0].ravel(), [np.nan, 0])


def test_a_normalization_is_fused_whatever_the_opset(provider):
    text = """(float[N,8] x) => (float[N,8] y) <float two={2}, float tiny={1e-5}> {
        mean = ReduceMean<axes=[-1]>(x)
        d = Sub(x, mean)
        square = Pow(d, two)
        variance = ReduceMean<axes=[-1]>(square)
        padded = Add(variance, tiny)
        deviation = Sqrt(padded)
        n = Div(d, deviation)
        y = Mul(n, w)
    }"""
    feeds = {"x": models.Builder().random(3, 8)}
    session = assert_matches_cpu(provider(), build(text, opset=11, w=(8,)), feeds, optimize=True)
    assert placed_ops(session) == ["LayerNormalization"]


@pytest.mark.parametrize("dtype", ["int64", "uint8", "float32"])
def test_remainders_and_quotients_are_exact(provider, dtype):
    b = models.Builder()
    numbers = {"int64": [-(2**62) - 1, 2**62 + 1, 3, -7, -1], "uint8": [255, 3, 7], "float32": [1e9, -3, 0.3, np.inf]}
    column = np.array(numbers[dtype], dtype)[:, None]
    x, y = b.input("x", column), b.input("y", column.T)
    mean = {} if dtype == "uint8" else {"d": b.ReduceMean(b.Slice(x, [0], [3]))}  # which ReduceMean does not take
    model, feeds = b.done(a=b.Mod(x, y), b=b.Mod(x, y, fmod=1), c=b.Div(x, y), **mean)
    np.testing.assert_equal(*(session_on(each, model).run(None, feeds) for each in (provider(), "cpu")))


def test_a_chain_is_one_node_and_rounds_where_its_nodes_would(provider):
    model = build("""(float[N,4] x, float[4] y) => (float[N,4] z) {
        t = Transpose(x)
        u = Transpose(t)
        h = Cast<to=10>(u)
        big = Mul(h, h)
        f = Cast<to=1>(big)
        two = Constant<value_float=2.0>()
        p = Pow(y, two)
        q = Mul(p, two)
        m = Greater(f, q)
        z = Where(m, f, q)
    }""")
    x = np.array([[0.1, 300, -np.inf, np.nan], [1.0001, -2, 0, 255.9]], np.float32)
    feeds = [{"x": rows, "y": np.array([0, 1, 2, 3], np.float32)} for rows in (x, x[:1], x[:0])]
    session = assert_matches_cpu(provider(), model, *feeds)
    assert placed_ops(session) == ["Transpose", "Transpose", "ElementwiseChain"]
    np.testing.assert_array_equal(session.run(None, feeds[0])[0], session_on("cpu", model).run(None, feeds[0])[0])


def test_a_bias_joins_the_activation_and_a_shared_result_ends_a_chain(provider):
    b = models.Builder()
    y = b.Relu(b.conv(b.input("x", b.random(2, 3, 5, 5)), 3, 4, 3))
    session = assert_matches_cpu(provider(), *b.done(y=y, z=b.Neg(b.Mul(y, y))))
    assert placed_ops(session) == ["Conv", "ElementwiseChain", "ElementwiseChain"]


def test_a_long_chain_is_cut(provider):
    b = models.Builder()
    y = x = b.input("x", b.random(3, 5))
    for _ in range(40):
        y = b.Tanh(b.Sum(y, x, b.random(5)))
    assert 2 < len(placed_ops(assert_matches_cpu(provider(), *b.done(y=y)))) < 6


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("bad", [4, -5, 2**31 - 1])
@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_a_bad_index_is_an_error_and_the_next_run_is_right(provider, op, bad, index_type):
    b = models.Builder()
    x, indices = b.input("x", b.random(4, 1)), b.input("i", np.array([[0], [-4], [3]], index_type)[1:])
    if op.endswith("ND"):
        indices = b.Cast(indices, to=DType.INT64)
    model, feeds = b.done(y=getattr(b, op)(x, indices, *[b.random(2, 1)] * op.startswith("Scatter")))
    session = session_on(provider(), model)
    with pytest.raises(KernelError, match=f"{op} node.*index {bad} is out of range for size 4"):
        session.run(None, {**feeds, "i": np.array([[1], [bad]], index_type)})
    np.testing.assert_array_equal(session.run(None, feeds)[0], session_on("cpu", model).run(None, feeds)[0])


@pytest.mark.parametrize("op", ["Relu", "Softmax"])
def test_a_users_kernel_wins_over_a_tuned_one(provider, op, monkeypatch):
    monkeypatch.setitem(default_registry().kernels, op, {})
    registry.kernel(op, since=14)(lambda xp, x: x + x)
    session = session_on(provider(), build(f"(float[N] x) => (float[N] y) {{ n = Neg(x) y = {op}(n) }}"))
    assert session.run(None, {"x": np.ones(100, np.float32)})[0].tolist() == [-2] * 100


def test_a_kernel_wider_than_the_input_is_an_error(provider):
    model = build("(float[1,1,N] x, float[1,1,3] w) => (float[1,1,M] y) { y = Conv<strides=[2]>(x, w) }")
    feeds = {"x": np.ones((1, 1, 2), np.float32), "w": np.ones((1, 1, 3), np.float32)}
    with pytest.raises(KernelError, match="does not fit"):
        session_on(provider(), model).run(None, feeds)
