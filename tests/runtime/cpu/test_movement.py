import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.cpu.support import Fixed, Net, check_node, random_shape, sample, tuned

FILLED = (1, 2, 3, 5, 9, 17)


@pytest.mark.parametrize("dtype", ["f4", "u1", "i8"])
def test_transposes_of_any_size(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape = random_shape(rng, rank := rng.integers(2, 4), (1, 3, 8, 13, 67, 130))
        check_node(
            "Transpose", sample(rng, shape, dtype, special=True), perm=rng.permutation(rank).tolist(), tolerance=0
        )
    check_node("Concat", sample(rng, (20001,), dtype), sample(rng, (4099,), dtype), axis=0, tolerance=0)


@pytest.mark.parametrize("dtype", ["f4", "?"])
def test_gather(dtype):
    rng = np.random.default_rng(0)
    for trial in range(40):
        shape = random_shape(rng, rank := rng.integers(1, 4), (*FILLED, 40))
        axis = int(rng.integers(-rank, rank))
        indices = np.asarray(rng.integers(-shape[axis], shape[axis], random_shape(rng, rng.integers(3))))
        given = Fixed(indices) if trial % 3 == 0 else indices.astype(np.int32).T
        check_node("Gather", sample(rng, shape, dtype), given, axis=axis, tolerance=0)


def test_gather_elements():
    rng = np.random.default_rng(0)
    for _ in range(20):
        shape = random_shape(rng, rank := rng.integers(1, 4), FILLED)
        axis = int(rng.integers(rank))
        sizes = [rng.integers(12 if other == axis else size + 1) for other, size in enumerate(shape)]
        indices = rng.integers(-shape[axis], shape[axis], sizes)
        check_node("GatherElements", sample(rng, shape), indices, axis=axis, tolerance=0)


def test_gather_and_scatter_by_tuples():
    rng = np.random.default_rng(0)
    for _ in range(25):
        shape = random_shape(rng, rank := rng.integers(1, 4), FILLED)
        batch = int(rng.integers(rank))
        sizes, outer = np.array(shape[batch : rng.integers(batch, rank) + 1]), random_shape(rng, rng.integers(3))
        indices = rng.integers(-sizes, sizes, (*shape[:batch], *outer, len(sizes)))
        check_node("GatherND", sample(rng, shape), indices, batch_dims=batch, tolerance=0)
        if not batch:
            updates = sample(rng, (*outer, *shape[len(sizes) :]))
            check_node("ScatterND", sample(rng, shape), indices, updates, tolerance=0)


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterND"])
def test_an_index_out_of_range_is_an_error(op, index):
    net, x = Net(), np.ones((4, 1), np.float32)
    model = net.model(getattr(net, op)(x, np.array([[0], [index]]), *[x[:2]] * (op == "ScatterND")))
    with pytest.raises(GraphoptError, match=op):
        tuned(model).run(net.feeds)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    rng = np.random.default_rng(0)
    for trial in range(30):
        is_small = trial % 3 == 0
        shape = random_shape(rng, rank := rng.integers(1, 4), (3, 4) if is_small else (6, 9, 40))
        pads = Fixed(rng.integers(-1, 6 if is_small else 4, 2 * rank))
        check_node("Pad", sample(rng, shape), pads, sample(rng, ()), mode=mode, native=not is_small, tolerance=0)
    check_node("Pad", sample(rng, (0, 4)), Fixed([1, 2]), None, Fixed([-1]), mode=mode)
    check_node("Pad", sample(rng, (3, 4)), pads=[0, 1, 2, 0], value=2.0, mode=mode, opset=10)


def test_tile_and_fill():
    rng = np.random.default_rng(0)
    for _ in range(20):
        rank = rng.integers(1, 4)
        check_node("Tile", sample(rng, random_shape(rng, rank)), Fixed(rng.integers(4, size=rank)), tolerance=0)
    check_node("ConstantOfShape", np.array([300, 0, 2]))
    check_node("ConstantOfShape", np.array([300, 200]))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_and_channels(mode):
    rng = np.random.default_rng(0)
    for size in 1, 2, 3:
        check_node("DepthToSpace", sample(rng, (2, 36, 5, 9)), blocksize=size, mode=mode, tolerance=0)
        check_node("SpaceToDepth", sample(rng, (2, 9, 6, 18)), blocksize=size, tolerance=0)
