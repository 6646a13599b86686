import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.cpu.support import Fixed, Net, check_node, lower, random_shape, sample, tuned


def tied(rng, dtype, sizes=(1, 2, 3, 17, 40)):
    """With many equal elements, in a random layout."""
    x = sample(rng, random_shape(rng, 3, sizes), dtype, special=rng.random() < 0.5)
    x[...] = np.round(x) if x.dtype.kind == "f" else x % 7 - 3
    return x, int(rng.integers(-3, 3))


@pytest.mark.parametrize("seed", range(24))
def test_argmax_and_topk(seed):
    rng = np.random.default_rng(seed)
    x, axis = tied(rng, ["f4", "i8"][seed % 2])
    check_node(["ArgMax", "ArgMin"][seed // 2 % 2], x, axis=axis, keepdims=seed % 3 % 2, select_last_index=seed // 12)
    count = np.array([rng.integers(x.shape[axis] + 1)])
    check_node("TopK", x, Fixed(count) if seed % 3 else count, axis=axis, largest=seed // 2 % 2, outputs=2, tolerance=0)


@pytest.mark.parametrize("seed", range(16))
def test_cumsum(seed):
    rng = np.random.default_rng(seed)
    x, axis = sample(rng, random_shape(rng, 3), ["f4", "i4"][seed % 2]), Fixed(rng.integers(-3, 3))
    check_node("CumSum", x, axis, exclusive=seed // 2 % 2, reverse=seed // 4 % 2, tolerance=0)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_integer_reductions(op, dtype):
    rng = np.random.default_rng(0)
    for axes in [0], [2], [0, 2], [1, -1, 0]:
        check_node(op, tied(rng, dtype)[0], Fixed(axes), keepdims=len(axes) % 2)
        check_node(op, sample(rng, (3, 4, 5), dtype), Fixed(axes), native=op != "ReduceSum")  # it saturates


@pytest.mark.parametrize("shape", [(), (0, 3), (70,), (3, 1, 21)])
@pytest.mark.parametrize("dtype", ["?", "f4"])
def test_nonzero(shape, dtype):
    rng, net = np.random.default_rng(0), Net()
    x = sample(rng, shape, dtype, special=True)
    x[rng.random(shape) < 0.5] = 0
    net.check(net.NonZero(x), prepare=lower)


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "u1", "u8"])
def test_integer_arithmetic(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = sample(rng, (3, 37), dtype), sample(rng, (37,), dtype) // 50 | 1
    a[0, :2], b[:2] = limits.min, -1 if limits.min else limits.max
    for op, attributes in ("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1}), ("BitwiseXor", {}):
        check_node(op, a, b, **attributes)
    for op in "Abs", "Sign", "BitwiseNot":
        check_node(op, a)


def test_an_integer_division_by_zero_is_an_error():
    net = Net()
    model = net.model(net.Div(np.arange(5), np.arange(5)[::-1]))
    with pytest.raises(GraphoptError, match="division by zero"):
        tuned(model).run(net.feeds)


@pytest.mark.parametrize("mode", ["linear", "circular"])
@pytest.mark.parametrize("starts", [None, [0, 3], [4, 6], [-1, 2]])
def test_tensor_scatter(mode, starts):
    rng, net = np.random.default_rng(0), Net(24)
    y = net.TensorScatter(sample(rng, (2, 3, 6, 5)), sample(rng, (2, 3, 3, 5)), starts and np.array(starts), mode=mode)
    if mode == "linear" and starts in ([4, 6], [-1, 2]):
        with pytest.raises(GraphoptError, match="TensorScatter"):
            tuned(net.model(y)).run(net.feeds)
    else:
        net.check(y, native=starts != [-1, 2])
