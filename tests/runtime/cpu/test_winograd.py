import numpy as np
import pytest

import graphopt
from graphopt.runtime.cpu.ops import convolution
from tests.runtime.cpu.support import Fixed, Net, check_node, sample


@pytest.fixture
def uses(monkeypatch):
    cuts, original = [], convolution.correlate_by_tiles
    monkeypatch.setattr(convolution, "correlate_by_tiles", lambda *given: cuts.append(given[-1]) or original(*given))
    return cuts


@pytest.mark.parametrize("seed", range(24))
def test_winograd(seed, uses):
    rng, net = np.random.default_rng(seed), Net()
    rank, (channels, filters) = 1 + seed % 2, map(int, rng.integers(70, 90, 2))
    kernel = (int(rng.integers(2, 4)), [3, 4, 5, 7, 8, 11][seed // 2 % 6])[-rank:]
    sizes = rng.integers(60, 90, 2) if rank == 2 else rng.integers(1200, 1500, 1)
    x = sample(rng, (1 + (seed % 5 == 0), channels, *sizes))
    bias = sample(rng, (filters,)) if seed % 3 else None
    w = sample(rng, (filters, channels, *kernel))
    attributes = {"dilations": rng.integers(1, 3 if rank == 2 else 6, rank), "pads": rng.integers(7, size=2 * rank)}
    y = net.Conv(x, Fixed(w) if seed % 7 else w, bias, **attributes)
    net.check(net.Relu(y) if seed % 4 else y, threads=1 + seed % 3)
    assert uses


@pytest.mark.parametrize("odd", [np.inf, np.nan, 3e38])
@pytest.mark.parametrize("place", [0, 500, 501, 502, 503, 1000])
def test_an_extreme_input_reaches_only_its_own_windows(odd, place, uses):
    x = np.ones((1, 64, 1001), np.float32)
    x[0, 3, place] = odd
    check_node("Conv", x, Fixed(np.full((64, 64, 7), 0.01, np.float32)), native=False)
    assert uses


@pytest.mark.parametrize("pads", [(2, 0, 1, 0), (0, 1, 0, 0)])
def test_a_signal_as_an_image_of_one_column(pads, uses):
    rng = np.random.default_rng(0)
    check_node("Conv", sample(rng, (2, 64, 500, 1)), Fixed(sample(rng, (64, 64, 5, 1))), pads=pads, strides=(1, 3))
    assert bool(uses) == (not pads[1])


def test_it_can_be_turned_off(uses):
    net = Net()
    model = net.model(net.Conv(np.ones((1, 64, 1001), np.float32), Fixed(np.ones((64, 64, 7), np.float32))))
    options = graphopt.SessionOptions(config={"graphopt.jit": "1", "graphopt.winograd": "0"})
    assert (graphopt.InferenceSession(model, options).run(None, net.feeds)[0] == 64 * 7).all()
    assert not uses
