import math

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.builder.expansion import alternative_expansions
from graphopt.ir.registry import standard_operators
from graphopt.passes.lowering.expansion import expand_operators, why_not_expanded
from graphopt.shapes import infer_shapes
from graphopt.testing import Verdict, verify
from tests.backend.node_suite import _arrays, cases
from tests.old_onnx import IS_OLD
from tests.passes.opset.test_conversion import model_at
from tests.support import assert_same_results, ops, random_feeds, run_onnxruntime

EXPANDABLE = sorted(op for op, definition in standard_operators().items() if definition.expansion)
SPECIAL = np.float32([0, 0.5, 1, 1.5, 2.5, 0.49999997, 8388607.5, 8388609, 1e-30, 1e-40, 3e38, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def without(model, *illegal):
    result = model.copy()
    graphopt.PassManager([expand_operators.configured(where=lambda node: node.op in illegal)]).run(result)
    result.check()
    assert result.graph.opset == model.graph.opset
    return result


def expanded(model, *illegal):
    result = without(model, *illegal)
    assert set(illegal).isdisjoint(ops(result))
    onnx.checker.check_model(result.to_proto(), full_check=True)
    return result


@pytest.mark.parametrize("op", EXPANDABLE)
def test_the_node_suite_agrees_with_the_expansion(op):
    """graphopt's own kernels run the parts, since onnxruntime lacks the newest opset and many types."""
    chosen = [case for case in cases().values() if [node.op_type for node in case.model.graph.node] == [op]]
    if IS_OLD and not chosen:
        pytest.skip("the installed onnx has no test of it")
    agreed = 0
    for case in chosen[:: 1 + len(chosen) // 25]:
        model, feeds = graphopt.load(case.model), {}
        for slot, (value, data) in enumerate(zip(model.graph.inputs, _arrays(case.data_sets[0][0]), strict=True)):
            if (slot or op == "ConstantOfShape") and np.size(data) <= 4 and op != "Max":
                model.graph.replace_uses(value, graphopt.ir.Value.of(np.asarray(data)))
                model.graph.remove_input(value)
            else:
                feeds[value.name] = np.asarray(data)
        if op not in ops(result := without(model, op)):
            options = graphopt.SessionOptions()
            options.graph_optimization_level = graphopt.GraphOptimizationLevel.ORT_DISABLE_ALL
            results = graphopt.InferenceSession(result, options).run(None, feeds)
            for got, wanted in zip(results, _arrays(case.data_sets[0][1]), strict=True):
                bound = 2e-2 if wanted.dtype.itemsize < 4 else 1e-4
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
                np.testing.assert_allclose(got.astype(float), wanted.astype(float), bound, bound, err_msg=case.name)
            agreed += 1
    assert agreed or op == "Pow"


Q4, KV4 = "float[B,4,L,8] q", "float[B,2,S,8] k, float[B,2,S,8] v"
# fmt: off
DYNAMIC = [
    (23, f"{Q4}, {KV4}, bool[B,1,L,S] m", "y = Attention<is_causal=1, softcap=2.0>(q, k, v, m)"),
    (23, "float[B,L,32] q, float[B,L,16] k, float[B,2,P,8] p",
     'y, pk, pv = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, k, "", p, p)'),
    (23, "float[B,L,16] x, float[4,2] c, float[4,2] s, int64[B,L] p",
     "y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4, interleaved=1>(x, c, s, p)"),
    (21, "float[N,4,H,2] x, float[4] s", "y = GroupNormalization<num_groups=2>(x, s, s)"),
    (13, "float[N,8,H,W] x", 'y = DepthToSpace<blocksize=2, mode="CRD">(x); y2 = DepthToSpace<blocksize=2>(x)'),
    (12, "float[B,H,L,4] a, float[B,H,S,4] b", 'y = Einsum<equation="bhld,bhsd->blhs">(a, b)'),
    (12, "float[B,L,2,4] a, float[2,4,3] b, float[3] c", 'y = Einsum<equation="...hd,hde,e">(a, b, c)'),
    (12, "float[2,1] a, float[3,4] b", 'y = Einsum<equation="ij,jk->ik">(a, b)'),
    (11, "float[N,3,4] x", "y = Softmax(x)"),
    (11, "float[N,M,4] x", "y = Flatten<axis=2>(x); y2 = Flatten<axis=-2>(x); y3 = Flatten<axis=0>(x)"),
    (11, "float[N,4] x", "y = Pow(x, float{3}); y2 = Pow(x, float[1]{2})"),
    (18, "float[N,M] x", "y = ReduceMean(x, int64[1]{0})"),
    (18, "float16[N,300] x", "big = Mul(x, float16{23552}); y = ReduceL2(big, int64[1]{1})"),
]
# fmt: on


@pytest.mark.parametrize(("opset", "inputs", "body"), DYNAMIC)
def test_dynamic_sizes(opset, inputs, body):
    if IS_OLD and "GroupNormalization" in body:
        pytest.skip("the installed onnx infers no type for it")
    model = model_at(opset, inputs, body)
    result = expanded(model, ops(model)[-1])
    for size in (3, 1):
        assert_same_results(model, result, random_feeds(model, size))
    assert verify(model, result, [random_feeds(model, 0)]).verdict is not Verdict.DIFFERENT  # onnxruntime crashes


@pytest.mark.parametrize(
    "call",
    [
        *(
            f"{op}(x)"
            for op in ("Abs", "Ceil", "Floor", "IsInf", "IsNaN", "Neg", "Reciprocal", "Relu", "Round", "Sign")
        ),
        *(
            f"{op}(x, z)"
            for op in ("Equal", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "PRelu", "Sub", "Sum")
        ),
        *(
            "LeakyRelu<alpha=0.3>(x)",
            "PRelu(x, float{0.3})",
            "Shrink<bias=0.1>(x)",
            "ThresholdedRelu(x)",
            "Pow(x, float{2})",
        ),
    ],
)
def test_what_can_decide_a_discrete_result_keeps_every_bit(call):
    model = model_at(18, "float[N] x, float[N] z", f"y = {call}")
    feeds = {"x": np.repeat(SPECIAL, len(SPECIAL)), "z": np.tile(SPECIAL, len(SPECIAL))}
    np.testing.assert_equal(run_onnxruntime(expanded(model, *ops(model)), feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("op", ["Abs", "Ceil", "Floor", "Neg", "Round"])
def test_a_zero_keeps_its_sign(op):
    model, feeds = model_at(18, "float[N] x", f"y = {op}(x)"), {"x": np.float32([0, -0.0, 0.25, -0.25])}
    assert run_onnxruntime(expanded(model, op), feeds)[0].tobytes() == run_onnxruntime(model, feeds)[0].tobytes()


def test_erf_is_good_to_the_rounding_of_float32():
    x = np.float32([*np.linspace(-6, 6, 100_001), *np.geomspace(1e-30, 1, 1000), 1e30, -np.inf])
    (y,) = run_onnxruntime(expanded(model_at(9, "float[N] x", "y = Erf(x)"), "Erf"), {"x": x})
    np.testing.assert_allclose(y, list(map(math.erf, x.tolist())), rtol=4e-7)
    assert (np.abs(y[np.abs(x) >= 4]) == 1).all()


@pytest.mark.parametrize("bounds", ["", ", float{0}", ", , float{0}", ", float{nan}, float{2}"])
def test_an_omitted_bound_of_clip_stops_an_infinity_and_nan_stops_nothing(bounds):
    model, feeds = model_at(18, "float[N] x", f"y = Clip(x{bounds})"), {"x": np.float32([-np.inf, 1, np.inf])}
    np.testing.assert_array_equal(run_onnxruntime(expanded(model, "Clip"), feeds), run_onnxruntime(model, feeds))


def test_an_illegal_part_expands_further():
    model = model_at(20, "float[N,8] x", "y = Gelu(x)")
    result = expanded(model, "Gelu", "Erf", "Clip")
    assert "Min" in ops(result)
    assert_same_results(model, result)


@pytest.mark.parametrize(("illegal", "taken"), [("Exp", "Tanh"), ("Tanh", "Exp")])
def test_the_legal_way_is_taken(illegal, taken):
    model = model_at(13, "float[N,8] x", "y = Sigmoid(x)")
    assert len(alternative_expansions(model.graph.nodes[0])) == 2
    result = expanded(model, "Sigmoid", illegal)
    assert taken in ops(result)
    assert_same_results(model, result)


def test_a_node_with_no_legal_way_stays():
    model, illegal = model_at(13, "float[N,8] x", "y = Sigmoid(x)"), ("Sigmoid", "Exp", "Tanh")
    assert ops(without(model, *illegal)) == ["Sigmoid"]
    node = infer_shapes(model).graph.nodes[0]
    assert why_not_expanded(node, lambda node: node.op in illegal) == "its expansion needs Tanh"


def test_onnx_gives_the_rest():
    model = model_at(18, "float[5,6] x", "y = CenterCropPad(x, int64[2]{3, 8})")
    assert_same_results(model, expanded(model, "CenterCropPad"))


def test_an_operand_that_passes_through_keeps_its_name():
    result = expanded(model_at(13, "float[N] x", "a = Sum(x); y = Relu(a); y2 = Sum(x)"), "Sum")
    assert [value.name for value in (*result.graph.inputs, *result.graph.outputs)] == ["x", "y", "y2"]
