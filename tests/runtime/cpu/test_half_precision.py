import numpy as np
import pytest

from graphopt.ir import DType
from graphopt.runtime.cpu.codegen import Builder, Pointer, Val, half_precision, native
from graphopt.runtime.cpu.engine import Engine
from graphopt.runtime.cpu.program import Command, Program
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.support import Fixed, Net, assert_close, lower, numpy_steps, tuned

HALVES = DType.FLOAT16, DType.BFLOAT16


def run(net, *outputs):
    """The native results, and the NumPy kernels'."""
    model = net.model(*outputs)
    lower(lowered := model.copy())
    executor = tuned(lowered)
    assert not numpy_steps(executor, net.feeds)
    return executor, executor.run(net.feeds), Executor(model).run(net.feeds)


def every_half(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)


def around_ties(dtype):
    """Each half, each point between two of them, and the floats next to those."""
    with np.errstate(all="ignore"):
        wide = every_half(dtype).astype("f4")
        points = np.concatenate([wide, wide[:-1] / 2 + wide[1:] / 2, np.float32([65520, 1e9, 3.4e38])])
        return np.concatenate([points, np.nextafter(points, np.float32(np.inf)), np.nextafter(points, np.float32(0))])


def assert_same(got, want):
    assert got.dtype == want.dtype
    with np.errstate(all="ignore"):
        got, want = got.astype("f4"), want.astype("f4")
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", HALVES)
def test_casts_are_exact(dtype):
    net = Net()
    _, results, expected = run(net, net.Cast(every_half(dtype), to=1), net.Cast(around_ties(dtype), to=dtype))
    for got, want in zip(results, expected, strict=True):
        assert_same(got, want)


@native
def _convert_by_bits(k: Builder, narrow: Val, wide: Val, size: Val, *, widens: bool) -> None:
    pointers: list[Pointer] = [k.pointer(narrow, half_precision.U16), k.pointer(wide, np.dtype("f4"))]
    source, target = pointers if widens else pointers[::-1]
    for index in k.range(0, size):
        target[index] = (half_precision.from_float16 if widens else half_precision.to_float16)(source[index])


def test_float16_without_its_instructions(monkeypatch):
    monkeypatch.setattr(half_precision, "_converts", lambda target: False)
    for source, dtype in (every_half(DType.FLOAT16), "f4"), (around_ties(DType.FLOAT16), "f2"):
        target = np.empty(source.shape, dtype)
        narrow, wide = sorted([source, target], key=lambda array: array.itemsize)
        call = _convert_by_bits(narrow.ctypes.data, wide.ctypes.data, source.size, widens=dtype == "f4")
        assert Program(Engine(1), [Command(call, 1, None)], ()).run()
        with np.errstate(all="ignore"):
            assert_same(target, source.astype(dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_layer_is_native_and_keeps_its_weights_narrow(dtype):
    rng, net = np.random.default_rng(0), Net(23)

    def half(*shape):
        return rng.standard_normal(shape).astype(dtype.numpy)

    x = net.LayerNormalization(net.Gather(Fixed(half(900, 32)), np.array([[5, 899, 0]])), Fixed(half(32)))
    q = net.Reshape(net.Gelu(net.Add(net.MatMul(x, Fixed(half(32, 16))), Fixed(half(16)))), Fixed([1, 1, 3, 16]))
    cache = net.Concat(half(1, 1, 4, 16), q, axis=2)
    executor, results, expected = run(net, net.Where(np.array(True), net.Attention(q, cache, cache), q), cache)
    for got, want in zip(results, expected, strict=True):
        assert got.dtype == dtype.numpy
        assert_close(got.astype("f4"), want.astype("f4"), 3e-2 if dtype is DType.BFLOAT16 else 4e-3)
    nodes = {node.op_type: node for node in executor.model.graph}
    assert nodes["PackedMatMul"].get("matrix").form.real is dtype
    assert nodes["Gather"].output.dtype is nodes["Concat"].output.dtype is dtype


def test_rounding_stays_where_it_is_asked_for_or_decides():
    net, one = Net(), Fixed(np.float16(1))
    sums = [net.Add(np.full(3, 2048, "f2"), one) for _ in range(2)]
    cast = net.Cast(np.full(3, 2049, "f4"), to=DType.FLOAT16)
    less = Fixed(np.float16(2048))
    outputs = net.Sub(sums[0], less), net.Cast(net.Sub(sums[1], less), to=DType.INT32), net.Sub(cast, less)
    _, results, _ = run(net, *outputs)
    assert [result[0] for result in results] == [1, 0, 0]


def test_clip_keeps_the_limit_of_its_type():
    net = Net()
    _, (got,), (want,) = run(net, net.Clip(np.float16([np.inf, -3]), Fixed(np.float16(0))))
    assert_same(got, want)
