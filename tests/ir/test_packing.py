import numpy as np
import pytest

from graphopt.ir import Tensor


@pytest.mark.parametrize("shape", [(1000, 130), (64, 2000), (3, 50000), (50000, 3)])
def test_a_large_transposed_matrix_keeps_its_elements(shape):
    matrix = np.arange(np.prod(shape), dtype=np.float32).reshape(shape).T
    np.testing.assert_array_equal(Tensor(matrix).numpy(), matrix)
