import numpy as np
import pytest

from graphopt.runtime.cpu.view import View
from tests.runtime.cpu.support import Fixed, Net, check_node, random_shape, sample


@pytest.mark.parametrize("seed", range(40))
def test_chains_of_views(seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, 3)
    net = Net()
    x = net.Transpose(sample(rng, shape, rng.choice(["f4", "i8", "?"])), perm=rng.permutation(3))
    bounds = [Fixed(rng.integers(-10, 10, 1)) for _ in range(2)]
    x = net.Slice(x, *bounds, Fixed(rng.integers(-3, 3, 1)), Fixed(rng.choice([1, 2, -1], 1)))
    wide = net.Expand(net.Unsqueeze(x, Fixed([1])), Fixed([1, 2, 1, 1]))
    net.check(net.Flatten(wide, axis=int(rng.integers(5))), net.Shape(wide), x)


@pytest.mark.parametrize("seed", range(30))
def test_concat_and_split(seed):
    rng = np.random.default_rng(seed)
    shape, axis = random_shape(rng, 3), int(rng.integers(3))
    lengths = random_shape(rng, 3)
    parts = [sample(rng, (*shape[:axis], length, *shape[axis + 1 :]), special=True) for length in lengths]
    check_node("Concat", *parts, axis=axis - 3)
    check_node("Split", np.concatenate(parts, axis), Fixed(lengths), outputs=3, axis=axis)


def test_reshaping_a_view_agrees_with_numpy():
    rng = np.random.default_rng(0)
    base = np.arange(4 * 6 * 4).reshape(4, 6, 4)
    spared = 0
    for _ in range(300):
        order, step = rng.permutation(3), int(rng.choice([1, 2]))
        view = View.of(base).sliced(0, 0, 4 // step, step).transposed(order)
        first = int(rng.choice([1, 2, 4]))
        shape = first, 1, int(second := rng.choice([1, 2, 3, 6])), view.size // first // int(second)
        if (result := view.reshaped(shape)) is not None:
            spared += not view.is_contiguous
            np.testing.assert_array_equal(result.numpy(), base[::step].transpose(order).reshape(shape))
    assert spared
