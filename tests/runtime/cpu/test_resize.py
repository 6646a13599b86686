import numpy as np
import pytest

from tests.runtime.cpu.support import Fixed, check_node, random_shape, sample


@pytest.mark.parametrize("seed", range(36))
def test_resize(seed):
    rng = np.random.default_rng(seed)
    x = sample(rng, random_shape(rng, 4, (2, 3, 9, 17)), special=seed % 4 == 0)
    scales = np.float32(rng.choice([1, 1, 2, 3, 0.6, 1.5], 4))
    check_node(
        "Resize",
        x,
        None,
        Fixed(scales) if seed % 5 else scales,
        mode=["nearest", "linear", "cubic"][seed % 3],
        nearest_mode="floor",
        coordinate_transformation_mode=str(rng.choice(["asymmetric", "half_pixel", "align_corners"])),
    )
