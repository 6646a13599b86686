import _thread
import itertools
import signal
import threading

import numpy as np
import pytest

import graphopt
from graphopt.runtime.executor import Executor, RunStopped, Stopwatch
from tests.runtime.cpu.support import assert_close, check, lower, numpy_steps, recordings, sample, tuned

rng = np.random.default_rng(0)


def parse(text):
    return graphopt.load(f'<ir_version: 10, opset_import: ["": 21]> {text}'.encode())


SWAPPING = """g (int64 n, float[3, 3] a, float[3, 3] b, float[3, 3] c)
   => (float[3, 3] p, float[3, 3] q, float[?, 3, 3] s) {
    outer = MatMul(c, c)
    p, q, s = Loop(n, , a, b) <body = body (int64 i, bool go, float[3, 3] u, float[3, 3] v)
                                        => (bool on, float[3, 3] x, float[3, 3] y, float[3, 3] z) {
        on = Identity(go)
        x = Transpose(v)
        y = Identity(u)
        t = Cast<to = 1>(i)
        first = Mul(outer, t)
        second = MatMul(first, u)
        third = MatMul(second, v)
        z = Tanh(third)
    }> }"""


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_states_that_swap_and_values_from_outside(trips):
    feeds = {"n": np.array(trips), **{name: sample(rng, (3, 3)) / 3 for name in "abc"}}
    executor = check(parse(SWAPPING), feeds, native=trips > 0)
    for watched, plain in zip(executor.run(feeds, monitors=[Stopwatch()]), executor.run(feeds), strict=True):
        assert_close(watched, plain, 0)


def test_nested_scans_in_both_directions():
    model = parse("""g (float[2] start, float[3, 4, 2] x) => (float[2] total, float[4, 2, 3] sums) {
        total, sums = Scan(start, x) <num_scan_inputs = 1, scan_output_axes = [-1], scan_output_directions = [1],
            body = rows (float[2] a, float[4, 2] row) => (float[2] b, float[4, 2] partial) {
                flipped = Transpose(row)
                b, partial = Scan(a, flipped) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                    body = items (float[2] c, float[2] item) => (float[2] d, float[2] e) {
                        d = Sub(item, c)
                        e = Mul(c, a) }> }> }""")
    check(model, {"start": sample(rng, (2,)), "x": sample(rng, (3, 4, 2))})


@pytest.mark.parametrize(
    ("update", "native"),
    [
        ("on = Less(i, bound) y = Add(x, x)", True),
        ("on = Less(d, bound) y = Add(x, x)", False),
        ("s = Sub(bound, i) on = GreaterOrEqual(s, one) y = Add(x, x)", True),
        ("s = Greater(i, bound) f = Not(s) g = Less(i, n) on = And(f, g) y = Add(x, x)", True),
        ("s = Cast<to = 1>(i) f = Cast<to = 1>(bound) on = LessOrEqual(s, f) y = Add(x, x)", False),
        ("on = Not(go) y = Add(x, x)", True),
        ("s = ReduceSum<keepdims = 0>(x) t = Cast<to = 7>(s) on = Less(t, bound) y = Add(x, x)", False),
        ("on = Identity(go) y = Concat<axis = 0>(x, x)", False),
    ],
)
def test_when_a_loop_stops(update, native):
    model = parse(f"""g (int64 n, int64 bound, float[?] a) => (int64 e, float[?] b) <int64 one = {{1}}> {{
        e, b = Loop(n, , one, a) <body = body (int64 i, bool go, int64 c, float[?] x) => (bool on, int64 d, float[?] y)
            {{ d = Add(c, c) {update} }}> }}""")
    feeds = {"n": np.array(6), "bound": np.array(3), "a": np.ones(1, np.float32)}
    executor = check(model, feeds, native=native)
    for bound in 0, 5, 1000:
        feeds["bound"] = np.array(bound)
        for got, want in zip(executor.run(feeds), Executor(model).run(feeds), strict=True):
            assert_close(got, want)


@pytest.mark.parametrize("product", ["Gemm<transB = 1>(step, w, h)", "MatMul(step, w)"])
def test_a_projection_leaves_its_loop(product):
    model = parse(f"""g (int64 n, float[5, 3, 2] x, float[3, 2] start) => (float[3, 2] last)
        <float[2, 2] w = {{1, 2, -3, 0.5}}> {{
        last = Loop(n, , start) <body = body (int64 i, bool go, float[3, 2] h) => (bool on, float[3, 2] next) {{
            on = Identity(go)
            step = Gather(x, i)
            z = {product}
            next = Sub(z, h) }}> }}""")
    feeds = {"n": np.array(4), "x": sample(rng, (5, 3, 2)), "start": sample(rng, (3, 2))}
    executor = check(model, feeds, prepare=lower)
    assert [node.op for node in executor.model.graph][-2:] == ["MatMul", "Loop"]
    for runner in executor, Executor(model):
        with pytest.raises(graphopt.GraphoptError, match="Gather"):
            runner.run(feeds | {"n": np.array(6)})


ENDLESS = """g (float[256, 256] x, int64 n) => (float[256, 256] y) {
    y = Loop(n, , x) <body = b (int64 i, bool c, float[256, 256] a) => (bool d, float[256, 256] r) {
        d = Identity(c)  p = MatMul(a, x)  r = Tanh(p) }> }"""


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("by_signal", [False, True])
def test_a_native_loop_can_be_stopped(by_signal):
    session, options = graphopt.InferenceSession(parse(ENDLESS)), graphopt.RunOptions()
    feeds = {"x": np.eye(256, dtype=np.float32), "n": np.array(2)}
    (expected,) = session.run(None, feeds)
    stop = _thread.interrupt_main if by_signal else lambda: setattr(options, "terminate", True)
    threading.Timer(0.2, stop).start()
    with pytest.raises(KeyboardInterrupt if by_signal else RunStopped):
        session.run(None, feeds | {"n": np.array(1_000_000)}, None if by_signal else options)
    assert_close(session.run(None, feeds)[0], expected, 0)


def test_a_loop_goes_on_where_it_was_suspended():
    model = parse("""g (float[64, 4096] x, int64 n) => (float[64, 4096] y) <float one = {1}> {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[64, 4096] a) => (bool d, float[64, 4096] r) {
            d = Identity(c)  r = Add(a, one) }> }""")
    (y,) = tuned(model).run({"x": np.zeros((64, 4096), np.float32), "n": np.array(2000)})
    assert (y == 2000).all()


@pytest.mark.parametrize("step", [1, 3, -2])
@pytest.mark.parametrize("compare", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
def test_a_counted_loop_is_recorded_once(compare, step):
    """As TensorFlow writes it, with the counter and the bound compared as floats."""
    model = parse(f"""g (int64 n, float[?] a) => (int32 e, float[?, ?] rows)
        <int32 start = {{9}}, int32 by = {{{step}}}> {{
        size = Size(a)
        bound = Cast<to = 1>(size)
        e, rows = Loop(n, , start) <body = body (int64 i, bool go, int32 c) => (bool on, int32 d, float[?] row) {{
            d = Add(c, by)  f = Cast<to = 1>(d)  on = {compare}(f, bound)  row = Mul(a, f) }}> }}""")
    executor, plain = tuned(model), Executor(model)
    for limit, size in itertools.product((2, 40), range(2, 25)):
        feeds = {"n": np.array(limit), "a": sample(rng, (size,), strided=False)}
        for got, want in zip(executor.run(feeds), plain.run(feeds), strict=True):
            assert_close(got, want)
    assert len(kinds := recordings(executor)) == 1 and kinds[0] <= 2
    assert not numpy_steps(executor, feeds)
