import numpy as np
import pytest

from graphopt.errors import GraphoptError
from graphopt.runtime.executor import Executor
from tests.runtime.cpu.support import Fixed, Net, check_node, commands, lower, numpy_steps, random_shape, sample, tuned

UNARY = (
    "Abs Ceil Cos Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Neg Reciprocal Relu Round Sigmoid Sin "
    "Softsign Sqrt Tanh Clip Atan Elu Selu Softplus Mish Sign ThresholdedRelu"
)
EDGES = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-42, 1e-20, 0.5, -1.5, 2.5, 88.7, 88.8, -87.0, -103.0, -200.0, 1e7]
POINTS = np.float32([*EDGES, *np.linspace(-12, 12, 4001), *np.geomspace(1e-8, 1e6, 1000)])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        *[(op, (), {}) for op in UNARY.split()],
        ("Gelu", (), {"approximate": "tanh"}),
        ("Clip", (None, Fixed(np.float32(np.nan))), {}),
        *[("Pow", (Fixed(np.float32(exponent)),), {}) for exponent in (0.5, 2, 3, 4, -1, -0.5, 2.2)],
    ],
)
def test_functions_are_accurate_point_by_point(op, operands, attributes):
    net = Net()
    model = net.model(getattr(net, op)(POINTS, *operands, **attributes))
    executor = tuned(model)
    assert numpy_steps(executor, net.feeds) == []
    (got,), (want,) = executor.run(net.feeds), Executor(model).run(net.feeds)
    cancels = op in ("Gelu", "HardSigmoid", "HardSwish")
    np.testing.assert_allclose(got, want, rtol=6e-7, atol=1e-6 if cancels else 1e-38)
    np.testing.assert_array_equal(np.signbit(got[:2]), np.signbit(want[:2]))


def test_any_power():
    exponents = np.float32([0, -0.0, 1, -3, 2, 7, 0.3, -1.5, 1e9, np.inf, -np.inf, np.nan])[:, None]
    feeds = {"x0": np.float32([*POINTS, 1, -1]), "x1": exponents}
    (got,) = check_node("Pow", *feeds.values()).run(feeds)
    with np.errstate(all="ignore"):
        want = np.power(feeds["x0"].astype(float), exponents).astype(np.float32)
    np.testing.assert_allclose(got, want, rtol=6e-7, atol=1e-38)


@pytest.mark.parametrize("dtype", ["i4", "u1", "f8"])
def test_clip_of_other_types(dtype):
    x, bound = sample(np.random.default_rng(0), (50,), dtype, special=True), np.array(1, dtype)
    check_node("Clip", x, bound, tolerance=0)
    check_node("Clip", x, None, bound, tolerance=0)


@pytest.mark.parametrize("attributes", [{}, {"detect_negative": 0}])
def test_is_inf(attributes):
    check_node("IsInf", POINTS, **attributes)


def test_a_float_that_no_integer_holds_is_cast_as_by_numpy():
    check_node("Cast", np.float32([-2.9, 0.5, 2**31 - 128]), to=6)
    check_node("Cast", np.float32([1, 2**31, np.nan]), to=6, native=False)


def test_a_huge_angle_is_still_right():
    check_node("Sin", np.float32([1, 1e30]), native=False)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("Sub", "f4"),
        ("Div", "f4"),
        ("Max", "f4"),
        ("PRelu", "f4"),
        ("Less", "f4"),
        ("Mul", "i8"),
        ("Min", "u1"),
        ("Xor", "?"),
    ],
)
def test_broadcasting(op, dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        shape = random_shape(rng, rng.integers(4))
        a, b = ([size if rng.random() < 0.7 else 1 for size in shape[start:]] for start in (0, rng.integers(2)))
        check_node(op, sample(rng, a, dtype, special=True), sample(rng, b, dtype, special=True), tolerance=0)


@pytest.mark.parametrize(("source", "to"), [("f4", 9), ("?", 1), ("i8", 1), ("u1", 7), ("i4", 3), ("f8", 1), ("?", 6)])
def test_cast(source, to):
    check_node("Cast", sample(np.random.default_rng(0), (3, 21), source, special=True), to=to, tolerance=0)


def test_a_chain_is_one_loop_with_its_small_parts_apart():
    rng, net = np.random.default_rng(0), Net()
    x = net.value(sample(rng, (37, 3, 401), strided=False, special=True))
    scale = net.Sqrt(net.Exp(sample(rng, (3, 1), strided=False)))
    y = net.Where(net.Less(x, scale), net.Mul(x, net.Sigmoid(x)), net.Div(x, scale))
    assert commands(net.check(y, prepare=lower)) == 2


def test_an_error_in_a_chain_names_the_original_node():
    net = Net()
    model = net.model(net.Relu(net.Add(np.ones(3, np.float32), np.ones(3, np.float32))))
    lower(model)
    with pytest.raises(GraphoptError, match="Add node"):
        tuned(model).run(net.feeds | {"x1": np.ones(4, np.float32)})


@pytest.mark.parametrize("shape", [(), (19,), (26, 1), (2, 26, 19)])
def test_bias_activation_and_residual_are_an_epilogue(shape):
    rng, net = np.random.default_rng(0), Net()
    product = net.MatMul(sample(rng, (52, 40), strided=False, special=True), Fixed(sample(rng, (40, 19))))
    summed = net.Add(net.Reshape(product, Fixed([2, 26, 19])), sample(rng, shape, strided=False))
    executor = net.check(net.Mul(summed, net.Tanh(summed)), prepare=lower)
    assert commands(executor) == (2 if shape == (26, 1) else 1)


@pytest.mark.parametrize("group", [1, 2, 18])
def test_an_epilogue_of_a_convolution(group):
    rng, net = np.random.default_rng(0), Net()
    x = net.value(np.moveaxis(sample(rng, (1, 31, 140, 18), strided=False), -1, 1))
    y = net.Conv(x, Fixed(sample(rng, (18, 18 // group, 1, 3))), group=group)
    residual = np.moveaxis(sample(rng, (1, 31, 138, 18), strided=False), -1, 1)
    y = net.Relu(net.Add(net.Mul(y, Fixed(sample(rng, (18, 1, 1)))), residual))
    assert commands(net.check(net.Transpose(y, perm=[0, 2, 3, 1]), prepare=lower)) == 1


def test_a_product_that_is_read_twice_is_not_overwritten():
    rng, net = np.random.default_rng(0), Net()
    product = net.MatMul(sample(rng, (9, 9)), Fixed(sample(rng, (9, 9))))
    net.check(net.Relu(product), net.Add(product, net.Transpose(product)), product, prepare=lower)
