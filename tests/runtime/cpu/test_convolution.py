import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.cpu.support import Fixed, Net, check_node, random_shape, sample, tuned

CHANNELS = (1, 2, 3, 8, 11, 24)


def geometry(rng, rank):
    kernel, strides, dilations = (random_shape(rng, rank, sizes) for sizes in [(1, 2, 3, 4), (1, 1, 2, 3), (1, 1, 2)])
    return kernel, {"strides": strides, "dilations": dilations, "pads": random_shape(rng, 2 * rank, (0, 0, 1, 2))}


def image(rng, seed, channels, rank):
    sizes = random_shape(rng, rank, (7, 8, 11) if rank > 1 else (7, 19, 150))
    return sample(rng, (0 if seed == 1 else int(rng.integers(1, 3)), channels, *sizes), special=seed % 4 == 0)


@pytest.mark.parametrize("seed", range(50))
def test_conv(seed):
    rng = np.random.default_rng(seed)
    rank, group = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 3]))
    channels, filters = random_shape(rng, 2, CHANNELS[1:]) if group > 1 else random_shape(rng, 2, CHANNELS)
    kernel, attributes = geometry(rng, rank)
    w = sample(rng, (group * filters, channels, *kernel), special=seed % 9 == 0)
    bias = sample(rng, (group * filters,)) if seed % 3 else None
    check_node(
        "Conv", image(rng, seed, group * channels, rank), Fixed(w) if seed % 5 else w, bias, group=group, **attributes
    )


def test_a_deep_convolution_takes_several_passes():
    rng = np.random.default_rng(0)
    check_node("Conv", sample(rng, (1, 300, 9, 40)), Fixed(sample(rng, (20, 300, 3, 3))), auto_pad="SAME_LOWER")


# The last axis of a window is compiled in, so only a few of those are tried.
ACROSS = [(3, 1, 1), (2, 3, 2)]


def windowed(rng, seed):
    rank = int(rng.integers(1, 3))
    kernel, attributes = geometry(rng, rank)
    size, stride, dilation = ACROSS[seed % 2]
    attributes["strides"] = (*attributes["strides"][:-1], stride)
    attributes["dilations"] = (*attributes["dilations"][:-1], dilation)
    channels = int(rng.choice([16, 19, 40] if seed % 2 else [2, 3, 19]))
    return image(rng, seed + 2, channels, rank), (*kernel[:-1], size), attributes


@pytest.mark.parametrize("seed", range(24))
def test_depthwise(seed):
    rng = np.random.default_rng(seed)
    x, kernel, attributes = windowed(rng, seed)
    w = sample(rng, (x.shape[1], 1, *kernel), special=seed % 5 == 0)
    bias = sample(rng, x.shape[1:2]) if seed % 3 else None
    check_node("Conv", x, Fixed(w) if seed % 7 else w, bias, group=x.shape[1], **attributes)


@pytest.mark.parametrize("seed", range(24))
def test_pools(seed):
    rng = np.random.default_rng(seed)
    x, kernel, attributes = windowed(rng, seed)
    attributes |= {"kernel_shape": kernel, "ceil_mode": int(rng.integers(2))}
    check_node("MaxPool", x, tolerance=0, **attributes)
    check_node("AveragePool", x, count_include_pad=int(rng.integers(2)), **attributes)


@pytest.mark.parametrize("seed", range(40))
def test_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    rank, group = int(rng.integers(1, 3)), int(rng.choice([1, 1, 2]))
    channels, filters = random_shape(rng, 2, CHANNELS[group - 1 :])
    kernel, attributes = geometry(rng, rank)
    if seed % 2:
        kernel, attributes["dilations"] = [step * int(rng.integers(1, 3)) for step in attributes["strides"]], None
    extra = [int(rng.integers(step)) for step in attributes["strides"]]
    w = Fixed(sample(rng, (group * channels, filters, *kernel)))
    bias = sample(rng, (group * filters,)) if seed % 3 else None
    x = image(rng, seed, group * channels, rank)
    check_node("ConvTranspose", x, w, bias, group=group, output_padding=extra, **attributes)


def test_a_kernel_wider_than_the_input_is_an_error():
    net = Net()
    model = net.model(net.Conv(np.ones((1, 1, 2), np.float32), np.ones((1, 1, 3), np.float32), strides=[2]))
    with pytest.raises(GraphoptError, match="does not fit"):
        tuned(model).run(net.feeds)
