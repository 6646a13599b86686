import numpy as np
import onnx

import graphopt
from graphopt.passes.legalize import lower_ranks, narrow_types
from graphopt.passes.lowering.expansion import expand_operators
from graphopt.shapes import infer_shapes
from tests.passes.legalize.test_narrowing import still_wide
from tests.passes.legalize.test_ranks import too_high
from tests.passes.opset.test_conversion import model_at
from tests.support import assert_same_results, ops, random_feeds

INPUTS = "float[N,4,4,8] x, float[8] s, float[8,24] w, float[1,4,1,4,4] mask"
BLOCK = """
    size = Shape<end=1>(x); normal = LayerNormalization(x, s, s);
    grid = Concat<axis=0>(size, int64[5]{2, 2, 2, 2, 8}); cells = Reshape(normal, grid);
    by_window = Transpose<perm=[0, 1, 3, 2, 4, 5]>(cells); windows = Reshape(by_window, int64[3]{-1, 4, 8});
    fused = MatMul(windows, w); heads = Reshape(fused, int64[5]{-1, 4, 3, 2, 4});
    qkv = Transpose<perm=[2, 0, 3, 1, 4]>(heads);
    q = Gather(qkv, int64{0}); k = Gather(qkv, int64{1}); v = Gather(qkv, int64{2});
    kt = Transpose<perm=[0, 1, 3, 2]>(k); scores = MatMul(q, kt); split = Reshape(scores, int64[5]{-1, 4, 2, 4, 4});
    masked = Add(split, mask); merged = Reshape(masked, int64[4]{-1, 2, 4, 4}); chances = Softmax(merged);
    mixed = MatMul(chances, v); y = Gelu(mixed)"""


def test_a_windowed_block_with_fused_qkv_meets_a_small_chip():
    """Only the mask, an input, has five axes afterwards."""
    model, lacking = model_at(20, INPUTS, BLOCK), {"LayerNormalization", "Gelu", "Erf"}
    result = model.copy()
    passes = [expand_operators.configured(where=lambda node: node.op in lacking), lower_ranks, narrow_types]
    graphopt.PassManager(passes).run(result)
    infer_shapes(result)
    assert lacking.isdisjoint(ops(result)) and not too_high(result) and not still_wide(result)
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert_same_results(model, result, {**random_feeds(model, 3), "w": np.eye(8, 24, dtype="f") + 0.1})
