import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.cpu.support import Fixed, check_node, random_shape, sample


def operands(rng, equation):
    sizes = dict(zip("abcdeXY", random_shape(rng, 7), strict=True))
    terms = equation.replace("...", "XY").replace(" ", "").partition("->")[0].split(",")
    return [sample(rng, [sizes[label] for label in term], special=rng.random() < 0.2) for term in terms]


@pytest.mark.parametrize(
    "equation", ["abc,cde->abde", "aecd,abcd->acbe", "...ab, ...cb -> ...ca", "ab,...b->a...", "a,b->ba", "ab,ba->"]
)
def test_contractions(equation):
    rng = np.random.default_rng(0)
    for trial in range(8):
        a, b = operands(rng, equation)
        check_node("Einsum", Fixed(a) if trial % 2 else a, b, equation=equation)


@pytest.mark.parametrize("equation", ["aa,ab->b", "ab,bc->c", "ab,bc", "ab->ba"])
def test_what_is_left_to_numpy(equation):
    check_node("Einsum", *operands(np.random.default_rng(1), equation), equation=equation, native=False)


def test_sizes_that_do_not_agree():
    with pytest.raises(GraphoptError, match="Einsum"):
        check_node("Einsum", np.ones((2, 3), "f4"), np.ones((4, 2), "f4"), equation="ab,bc->ac")
