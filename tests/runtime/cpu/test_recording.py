import gc
import itertools
import tracemalloc

import numpy as np
import pytest

import graphopt
from graphopt.errors import GraphoptError
from graphopt.ir import Tensor
from graphopt.ops import default_registry
from graphopt.runtime import registry
from graphopt.runtime.cpu import runner
from graphopt.runtime.cpu.codegen import compiler
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.memory import ArenaPlan
from graphopt.runtime.cpu.ops import products
from graphopt.runtime.cpu.program import Program
from graphopt.runtime.cpu.sizes import SizeTable
from graphopt.runtime.cpu.weights import ResidentWeight
from graphopt.runtime.executor import Executor, ValueRecorder
from tests.runtime.cpu.support import Fixed, Net, assert_close, check, numpy_steps, recordings, sample, tuned

rng = np.random.default_rng(0)
WEIGHTS = sample(rng, (200, 150), strided=False)


def parse(text):
    return graphopt.load(f'<ir_version: 10, opset_import: ["": 21]> {text}'.encode())


def product():
    net = Net()
    return net.model(net.MatMul(sample(rng, (3, 200)), Fixed(WEIGHTS)))


def test_other_sizes_compile_nothing(monkeypatch):
    executor = tuned(product())
    executor.run({"x0": np.ones((3, 200), np.float32)})
    monkeypatch.setattr(compiler, "address_of", None)
    for shape in (1, 200), (77, 200), (2, 5, 200):
        x = sample(rng, shape, strided=False)
        assert numpy_steps(executor, {"x0": x}) == []
        assert_close(executor.run({"x0": x})[0], x @ WEIGHTS)


def test_the_same_shape_in_another_layout_is_recorded_again():
    executor = tuned(product())
    for _ in range(12):
        x = sample(rng, (3, 200))
        assert_close(executor.run({"x0": x})[0], x @ WEIGHTS)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    assert_close(executor.run({"x0": unaligned})[0], x @ WEIGHTS)


def test_a_result_survives_the_next_run():
    executor = tuned(product())
    x = np.ones((3, 200), np.float32)
    (first,) = executor.run({"x0": x})
    executor.run({"x0": -x})
    assert first.flags.c_contiguous and first.flags.writeable
    assert_close(first, x @ WEIGHTS)


def test_a_mismatch_is_an_error_and_the_next_run_is_fine():
    executor = tuned(product())
    for bad in np.ones((3, 201), np.float32), np.ones((3, 200)), np.ones((), np.float32):
        with pytest.raises(GraphoptError, match="MatMul"):
            executor.run({"x0": bad})
    assert_close(executor.run({"x0": np.ones(200, np.float32)})[0], WEIGHTS.sum(axis=0))


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_a_packed_weight_is_held_once_and_comes_back_for_numpy(op):
    net = Net()
    w = WEIGHTS if op == "MatMul" else WEIGHTS.reshape(50, 100, 2, 3)
    model = net.model(getattr(net, op)(sample(rng, (1, 100, 4, 200)), Fixed(w)))
    executor = tuned(model)
    (native,) = executor.run(net.feeds)
    (view,) = executor.plan().runner._scope.engine._constants.values()
    assert view.buffer.data._array is None
    assert_close(executor.run(net.feeds, monitors=[ValueRecorder()])[0], native)
    assert view.buffer.data._array is None
    np.testing.assert_array_equal(view.numpy(), w)


def test_a_weight_in_a_temporary_file_is_packed_without_a_copy(monkeypatch):
    net, w = Net(), sample(rng, (300, 400), strided=False)
    model = net.model(net.MatMul(x := sample(rng, (3, 300)), Fixed(w)))
    monkeypatch.setattr(ResidentWeight, "_rebuilt", None)
    executor = tuned(model)
    for monitors in (), [ValueRecorder()], ():
        assert_close(executor.run(net.feeds, monitors=monitors)[0], x @ w)


def test_a_weight_that_two_threads_rebuild_keeps_its_first_address():
    weight, first = ResidentWeight(Tensor(WEIGHTS)), []

    def refill(array):
        if not first:  # as if another thread overtook this one
            first.append(None)
            first.append(weight.array())

    weight.supersede(refill)
    assert weight.array() is first[1]


@pytest.mark.parametrize(
    ("node", "rows", "sizes"),
    [
        ("ConstantOfShape(s)", 1, [2**40, 2**40]),
        ("Tile(x, s)", 1, [2**40, 2**40]),
        ("Tile(x, s)", 0, [2**62, 2**62]),
    ],
)
def test_a_size_that_cannot_exist_is_an_error(node, rows, sizes):
    executor = tuned(parse(f"g (float[?, 1] x, int64[2] s) => (float[?, ?] y) {{ y = {node} }}"))
    with pytest.raises(GraphoptError, match=node.partition("(")[0]):
        executor.run({"x": np.ones((rows, 1), np.float32), "s": np.array(sizes)})


def test_a_very_wide_sum_is_left_to_numpy():
    net = Net()
    model = net.model(net.Sum(*[np.ones(3, np.float32) for _ in range(2000)]))
    assert numpy_steps(tuned(model), net.feeds) == ["Sum"]


def test_the_file_may_be_overwritten_before_the_first_run(tmp_path):
    graphopt.save(product(), path := tmp_path / "model.onnx")
    session = graphopt.InferenceSession(path)
    path.write_bytes(b"")
    assert_close(session.run(None, {"x0": np.ones((3, 200), np.float32)})[0][0], WEIGHTS.sum(axis=0))


def test_a_branch_follows_its_condition():
    model = parse("""g (bool c, float[2, 2] x) => (float[2, 2] y) {
        y = If(c) <then_branch = a () => (float[2, 2] p) { p = MatMul(x, x) },
                   else_branch = b () => (float[2, 2] q) { q = Transpose(x) }> }""")
    executor, x = tuned(model), sample(rng, (2, 2))
    for condition in True, False, True:
        assert_close(executor.run({"c": np.array(condition), "x": x})[0], x @ x if condition else x.T)
    assert numpy_steps(executor, {"c": np.array(True), "x": x}) == []


def test_shapes_that_depend_on_data():
    model = parse("""g (float[4, 4] x, int64[1] a) => (float[?, ?] y, int64[?, ?] z) <int64[1] b = {-1}> {
        p = MatMul(x, x)
        shape = Concat<axis = 0>(a, b)
        y = Reshape(p, shape)
        found = NonZero(y)
        z = Transpose(found) }""")
    executor, plain = tuned(model), Executor(model)
    for rows in 2, 8, 2, 16:
        feeds = {"x": np.diag(rng.integers(2, size=4)).astype(np.float32), "a": np.array([rows])}
        for got, want in zip(executor.run(feeds), plain.run(feeds), strict=True):
            assert_close(got, want)


def test_random_draws_are_not_recorded():
    executor = tuned(parse("g () => (float[8] y) { r = RandomUniform<shape = [8]>() y = Identity(r) }"))
    assert executor.run({})[0].tolist() != executor.run({})[0].tolist()


def test_a_users_kernel_wins_over_a_native_one(monkeypatch):
    monkeypatch.setitem(default_registry().kernels, "MatMul", {})
    registry.kernel("MatMul")(lambda a, b: a + 1)
    check(product(), {"x0": np.ones((3, 200), np.float32)}, native=False)


def test_memory_is_flat_over_ten_thousand_shapes():
    model = parse("g (float[a, b] x) => (float[a, a] y) { t = Transpose(x) p = MatMul(x, t) y = Softmax(p) }")
    executor, x = tuned(model, threads=1), np.ones(101 * 101, np.float32)
    executor.run({"x": x.reshape(101, 101)})
    tracemalloc.start()
    try:
        for a, b in itertools.product(range(2, 102), repeat=2):
            executor.run({"x": x[: a * b].reshape(a, b)})
        assert tracemalloc.get_traced_memory()[0] < 300_000
    finally:
        tracemalloc.stop()
    assert recordings(executor)[0] <= 2


def test_recordings_are_bounded_where_a_guard_fixes_a_size(monkeypatch):
    monkeypatch.setattr(runner, "MAX_KINDS", 4)
    executor = tuned(parse("g (float[1, 1, 20] x, float[1, 1, k] w) => (float[1, 1, ?] y) { y = Conv(x, w) }"))
    for size in range(1, 10):
        (y,) = executor.run({"x": np.ones((1, 1, 20), np.float32), "w": np.ones((1, 1, size), np.float32)})
        assert (y == size).all()
    assert recordings(executor) == [4]


def test_blocks_in_the_arena_never_overlap_at_any_sizes_and_are_reused():
    table = SizeTable()
    symbols = [table.symbol(value, 0) for value in (3, 40)]
    plan, live, sizes, together = ArenaPlan(), [], [], []
    for _ in range(400):
        if len(live) > rng.integers(12):
            plan.free(live.pop(rng.integers(len(live))))
        else:
            sizes.append(int(rng.integers(1, 100)) * [50, *symbols][rng.integers(3)])
            plan.place(len(sizes) - 1, sizes[-1])
            live.append(len(sizes) - 1)
            together.append(live.copy())
    offsets, total = plan.finish()
    rows = [[offsets[block] for block in range(len(sizes))], sizes, [total]]
    program = Program(Engine(1), [], [], rows, symbols, table.entries)
    for values, waste in ((3, 40), 2), ((1000, 0), 4), ((900, 5000), 4):
        binding = program.new_binding()
        assert program.bind(binding, values)
        starts, lengths, (end,), _ = binding.rows
        for blocks in together:
            spans = sorted((starts[block], starts[block] + lengths[block]) for block in blocks)
            assert all(a[1] <= b[0] and b[0] % 64 == 0 for a, b in itertools.pairwise([*spans, (end, end)]))
        assert end < waste * max(sum(lengths[block] for block in blocks) for blocks in together)


def test_what_only_looks_like_an_array_never_reaches_native_code():
    executor = tuned(parse("g (float x) => (float y) { y = Neg(x) }"))
    for x in np.array(2, np.float32), np.float32(2):
        assert executor.run({"x": x})[0] == -2


@pytest.mark.parametrize("error", [ValueError, IndexError, AttributeError, TypeError])
def test_a_fault_in_a_planner_is_not_hidden(monkeypatch, error):
    def broken(*arguments):
        raise error("oops")

    monkeypatch.setattr(products, "matrix_product", broken)
    with pytest.raises(GraphoptError, match=f"planner has a fault.*{error.__name__}: oops"):
        tuned(product()).run({"x0": np.ones((3, 200), np.float32)})


@pytest.mark.parametrize("op", ["MatMul", "Conv", "ConvTranspose"])
def test_a_dropped_executor_frees_its_weights_without_the_collector(op):
    net = Net()
    w = WEIGHTS if op == "MatMul" else WEIGHTS.reshape(100, 100, 1, 3)
    model = net.model(net.Relu(getattr(net, op)(sample(rng, (1, 100, 4, 200)), Fixed(w))))
    tuned(model).run(net.feeds)
    gc.disable()
    tracemalloc.start()
    try:
        tuned(model).run(net.feeds)
        assert tracemalloc.get_traced_memory()[0] < WEIGHTS.nbytes / 2
    finally:
        tracemalloc.stop()
        gc.enable()
