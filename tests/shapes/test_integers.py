import numpy as np

import graphopt
from tests.support import assert_same_results, build


def test_a_scaled_product_of_small_sizes_still_wraps_around():
    text = """(float[n] x) => (int32[1] y) {
        s = Shape(x) c = Cast<to=6>(s) a = Mul(c, k) b = Mul(a, c) d = Div(b, k) y = Sub(d, c)
    }"""
    model = build(text, k=np.array([1 << 16], np.int32))
    assert_same_results(model, graphopt.optimize(model), {"x": np.zeros(300, np.float32)})
