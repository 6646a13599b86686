import numpy as np
import pytest

from tests.runtime.cpu.support import Fixed, check_node, random_shape, sample


@pytest.mark.parametrize("seed", range(24))
def test_matmul_integer(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = random_shape(rng, 3, (1, 2, 7, 16, 33, 70))
    left, right = rng.choice(["u1", "i1"], 2)
    a = sample(rng, [(rows, depth), (2, rows, depth), (depth,), (0, depth)][seed % 4], left)
    b_zero = [None, Fixed(sample(rng, (), right)), Fixed(sample(rng, (columns,), right))][seed % 3]
    check_node(
        "MatMulInteger",
        a,
        Fixed(sample(rng, (depth, columns), right)),
        sample(rng, (), left) if seed % 5 else None,
        b_zero,
    )


def test_the_widest_products_do_not_saturate():
    a, b = np.full((7, 4001), 255, np.uint8), np.full((4001, 17), -128, np.int8)
    check_node("MatMulInteger", a, Fixed(b), None, Fixed(np.int8(127)))
    check_node("MatMulInteger", a, Fixed(b), np.array(3, np.uint8))
    check_node("MatMulInteger", a, Fixed(a.T), np.array(0, np.uint8), Fixed(np.uint8(128)))


@pytest.mark.parametrize("seed", range(16))
def test_dynamic_quantize(seed):
    rng = np.random.default_rng(seed)
    x = sample(rng, random_shape(rng, 2, (1, 3, 50, 301)))
    check_node("DynamicQuantizeLinear", [x, abs(x), -abs(x), x * 0][seed % 4], outputs=3, tolerance=0)


@pytest.mark.parametrize("odd", [np.nan, np.inf, 3.4e38, 1e-45])
def test_dynamic_quantize_at_the_extremes(odd):
    check_node("DynamicQuantizeLinear", np.float32([odd, 0, -odd]), outputs=3, tolerance=0, native=False)
