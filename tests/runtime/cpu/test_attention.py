import numpy as np
import pytest

from graphopt.runtime.executor import Executor
from tests.runtime.cpu.support import Fixed, Net, assert_close, check, check_node, commands, lower, sample

LENGTHS = [(1, 1), (1, 130), (3, 9), (4, 1), (17, 97), (70, 200), (257, 7)]


def operands(rng, queries, keys, heads=4, shared_heads=4, batch=2, **options):
    depth, features = rng.choice([1, 5, 8, 19, 40], 2)
    shapes = (heads, queries, depth), (shared_heads, keys, depth), (shared_heads, keys, features)
    return [sample(rng, (batch, *shape), **options) for shape in shapes]


def check_spelled_out(net, result, **options):
    executor = net.check(result, prepare=lower, **options)
    ops = [instruction.node.op for instruction in executor.plan().instructions]
    assert "graphopt.cpu::Attend" in ops
    assert "Softmax" not in ops


@pytest.mark.parametrize(("queries", "keys"), LENGTHS)
def test_spelled_out_attention(queries, keys):
    rng = np.random.default_rng(keys)
    for trial, mask_shape in enumerate([(keys,), (2, 1, queries, keys), (4, queries, keys), (2, 1, 1, keys)]):
        net, (q, k, v) = Net(), operands(rng, queries, keys, strided=trial > 0)
        mask = sample(rng, mask_shape, special=trial == 2)
        if trial == 1:
            mask[0, 0, 0], mask[1, 0, -1, : keys // 2] = -np.inf, -np.inf
        products = net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2]))
        weights = net.Softmax(net.Add(mask, net.Div(products, Fixed(np.float32(3)))))
        check_spelled_out(net, net.MatMul(weights, v))


@pytest.mark.parametrize("queries", [2, 20])
def test_special_queries_keys_and_values(queries):
    rng, net = np.random.default_rng(0), Net()
    q, k, v = operands(rng, queries, 110, heads=9, shared_heads=9, strided=False, special=True)
    check_spelled_out(net, net.MatMul(net.Softmax(net.MatMul(q, k.swapaxes(2, 3))), v))


@pytest.mark.parametrize("queries", [1, 21])
def test_repeated_heads_and_a_mask_that_fills(queries):
    rng, net = np.random.default_rng(0), Net()
    q, *shared = operands(rng, queries, 33, heads=6, shared_heads=2, strided=False)
    k, v = (
        net.Reshape(net.Expand(net.Unsqueeze(x, Fixed([2])), Fixed([1, 1, 3, 1, 1])), Fixed([2, 6, 33, x.shape[-1]]))
        for x in shared
    )
    products = net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2]))
    scores = net.Where(sample(rng, (6, queries, 33), bool), products, Fixed(np.float32(-1e4)))
    check_spelled_out(net, net.MatMul(net.Softmax(scores), v))


@pytest.mark.parametrize("queries", [2, 9])
@pytest.mark.parametrize("filling", [-np.inf, np.nan])
def test_nan_replaced_by_zero(queries, filling):
    rng, net = np.random.default_rng(0), Net()
    q, k, v = operands(rng, queries, 12, strided=False)
    mask = sample(rng, (queries, 12))
    mask[1] = filling
    weights = net.Softmax(net.Add(net.MatMul(q, k.swapaxes(2, 3)), mask))
    weights = net.Where(net.IsNaN(weights), Fixed(np.float32(0)), weights)
    check_spelled_out(net, net.MatMul(weights, v), native=filling == -np.inf)


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0)])
def test_no_queries_or_no_keys(queries, keys):
    net, (q, k, v) = Net(), operands(np.random.default_rng(0), queries, keys)
    check_spelled_out(net, net.MatMul(net.Softmax(net.MatMul(q, k.swapaxes(2, 3))), v), native=False)


def test_scores_that_something_else_reads_are_stored():
    net, (q, k, v) = Net(), operands(np.random.default_rng(0), 5, 6)
    weights = net.Softmax(net.MatMul(q, k.swapaxes(2, 3)))
    net.check(net.MatMul(weights, v), weights, prepare=lower)


@pytest.mark.parametrize(("queries", "keys"), LENGTHS[1:6])
def test_the_operator(queries, keys):
    rng = np.random.default_rng(keys)
    q, k, v = operands(rng, queries, keys, shared_heads=2, strided=False)
    past = [sample(rng, (2, 2, 5, x.shape[-1])) for x in (k, v)]
    mask = sample(rng, (queries, keys), bool)
    mask[0] = False
    check_node("Attention", q, k, v, mask, opset=23, softcap=2.0, scale=0.3)
    check_node("Attention", q, k, v, None, *past, outputs=3, opset=23, is_causal=1)
    check_node("Attention", q, k, v, None, None, None, np.array([keys, keys // 2]), opset=24, is_causal=1)
    packed = (x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in (q, k, v))
    check_node("Attention", *packed, opset=23, q_num_heads=4, kv_num_heads=2)


@pytest.mark.parametrize("number", [-np.inf, np.nan])
@pytest.mark.parametrize("mask", [None, np.zeros((3, 3), np.float32), np.zeros((3, 3), bool)])
def test_only_a_mask_makes_the_operator_give_zeros(number, mask):
    ones = np.ones((2, 2, 3, 4), np.float32)
    check_node("Attention", ones * np.float32(number), ones, ones, mask, opset=23, native=mask is None)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    rng, options = np.random.default_rng(0), {"opset": 23, "interleaved": interleaved}
    for length, half in (0, 4), (1, 1), (5, 9):
        tables = [sample(rng, (2, length, half)) for _ in range(2)]
        check_node("RotaryEmbedding", sample(rng, (2, 3, length, 2 * half), special=True), *tables, **options)
        tables, positions = [sample(rng, (7, half)) for _ in range(2)], rng.integers(7, size=(2, length))
        x = sample(rng, (2, length, 3 * (2 * half + 3)))
        check_node("RotaryEmbedding", x, *tables, positions, num_heads=3, rotary_embedding_dim=2 * half, **options)


@pytest.mark.parametrize("shape", [(2, 3, 5, 18), (2,), (0, 4)])
@pytest.mark.parametrize("is_swapped", [True, False])
def test_spelled_out_rotation(shape, is_swapped):
    rng, net = np.random.default_rng(0), Net()
    x = net.value(sample(rng, shape, strided=False, special=True))
    first, second = net.Split(x, outputs=2, num_outputs=2, axis=-1)
    turned = net.Concat(net.Neg(second), first, axis=-1) if is_swapped else net.Concat(net.Neg(first), second, axis=-1)
    cos, sin = (sample(rng, shape[-2:], strided=False) for _ in range(2))
    model = net.model(net.Add(net.Mul(sin, turned), net.Mul(x, cos)))
    executor = check(model, net.feeds, prepare=lower, tolerance=0)
    if len(shape) > 2:
        assert commands(executor) == (1 if is_swapped else 4)
    lower(lowered := model.copy())
    assert_close(Executor(lowered).run(net.feeds)[0], Executor(model).run(net.feeds)[0], 0)
