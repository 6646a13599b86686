"""The session entry `session.set_denormal_as_zero`."""

import numpy as np
import pytest

import graphopt
from tests.support import build

TINY = np.float32(2.0**-130)
TEXT = "(float[1,2] x) => (float[1,3] y, float[1,2] z) { y = MatMul(x, w) z = Mul(x, c) }"


@pytest.mark.parametrize(("entry", "first"), [(None, 2.0**-30), ("0", 2.0**-30), ("1", 0)])
def test_subnormal_weights_count_unless_the_entry_is_set(entry, first):
    weights = np.array([[TINY, 1, np.nan], [0, 2, 3]], np.float32)
    model, options = build(TEXT, w=weights, c=np.full(2, TINY)), graphopt.SessionOptions()
    if entry:
        options.add_session_config_entry("session.set_denormal_as_zero", entry)
    y, z = graphopt.InferenceSession(model, options).run(None, {"x": np.array([[2.0**100, 0]], np.float32)})
    np.testing.assert_array_equal(y, [[first, 2.0**100, np.nan]])
    np.testing.assert_array_equal(z, [[2.0**-30, 0]])
    assert model.graph.value("w").array[0, 0] == TINY
