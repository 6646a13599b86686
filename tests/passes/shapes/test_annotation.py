import onnx
import onnxruntime
import pytest

import graphopt
from graphopt.ir import dims
from tests.support import build, parse


def declared(text, **options):
    """What a saved model says about each intermediate value."""
    proto = graphopt.optimize(parse(text), **(options or {"passes": ["annotate_shapes"]}))
    return {
        info.name: [axis.dim_param or axis.dim_value or None for axis in info.type.tensor_type.shape.dim]
        for info in proto.graph.value_info
    }


def test_shapes_are_saved_under_the_models_own_names():
    text = """(float[batch, past] a, float[batch, length] b) => (float[batch, ?] y) <float[1, 9] c> {
        c = Concat<axis=1>(a, b) z = NonZero(c) f = Cast<to=1>(z) s = ReduceSum(f) y = Add(c, s)
    }"""
    assert declared(text) == {"c": ["batch", "past + length"], "z": [2, None], "f": [2, None], "s": [1, 1]}


def test_a_name_goes_to_one_size_only():
    text = "(float[n] a, float[n] b) => (float[n] y) { p = Relu(a) q = Relu(b) y = Add(p, q) }"
    assert declared(text) == {"p": ["n"], "q": ["b[0]"]}


def test_onnxruntime_is_not_led_into_its_slow_skip_layer_normalization(tmp_path):
    text = """(float[b, n, 4] x) => (float[b, n, 4] y) <float[4] w = {1, 2, 3, 4}> {
        r = Relu(x) t = Sin(r) s = Add(t, r) y = LayerNormalization(s, w, w)
    }"""
    assert declared(text) == {"r": ["b", "n", 4], "t": ["(b)", "(n)", 4], "s": ["b", "n", 4]}
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(
        graphopt.optimize(parse(text), passes=["annotate_shapes"]).SerializeToString(), options
    )
    assert "SkipLayerNormalization" not in [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]


def test_a_question_mark_is_no_name():
    model = build("(float[h, w] x) => (float[?, ?] y) { t = Transpose(x) y = Relu(t) }")
    model.graph.inputs[0].declared = graphopt.ir.TensorType(graphopt.DType.FLOAT, (dims.named("?"),) * 2)
    result = graphopt.optimize(model, passes=["annotate_shapes"])
    assert str(result.graph.nodes[0].output.declared) == "float[x[1], x[0]]"


def test_the_interface_stays_as_declared():
    source = parse("(float[n, k] a, float[4, 2] b) => (float[rows, ?] y) { t = MatMul(a, b) y = Relu(t) }")
    result = graphopt.optimize(source)
    assert (result.graph.input, result.graph.output) == (source.graph.input, source.graph.output)


@pytest.mark.parametrize("removed", [0, 1, 3, 40])
def test_the_model_never_grows_and_a_second_run_changes_nothing(removed):
    ops = ["Sin"] * 12 + ["Identity"] * removed + ["Cos"]
    body = " ".join(f"v{index + 1} = {op}(v{index})" for index, op in enumerate(ops))
    source = parse(f"(float[batch, 4] v0) => (float[batch, 4] v{len(ops)}) {{ {body} }}")
    result = graphopt.optimize(source)
    assert result.ByteSize() <= source.ByteSize()
    assert bool(result.graph.value_info) == (removed > 1)
    assert graphopt.optimize(result).SerializeToString() == result.SerializeToString()


@pytest.mark.parametrize(
    "text",
    [
        """(float[1, 1, 4] x) => (float[?, ?, ?] y) {
            p = MaxPool<kernel_shape=[2], strides=[2], pads=[0, 1], ceil_mode=1>(x) y = Neg(p)
        }""",
        "(float[2, 3] x) => (float[1, 3] y) { s = Shape(x) a = Abs(s) r = Reshape(x, a) y = Neg(r) }",
    ],
    ids=["onnx counts another window", "a stale output"],
)
def test_the_checker_is_told_nothing_that_it_would_refuse(text):
    onnx.checker.check_model(parse(text), full_check=True)
    onnx.checker.check_model(graphopt.optimize(parse(text), passes=["annotate_shapes"]), full_check=True)


@pytest.mark.parametrize("doc_string", ["", "a note that stays without a type"])
@pytest.mark.parametrize("removable", [2, 4, 9])
def test_declarations_fill_only_the_room_that_was_freed(removable, doc_string):
    ops = ["Identity"] * removable + ["Sin", "Cos"] * 6
    body = " ".join(f"v{index + 1} = {op}(v{index})" for index, op in enumerate(ops))
    proto = parse(f"(float[N,3] v0) => (float[N,3] v{len(ops)}) {{ {body} }}")
    for index in range(removable + 1, len(ops)) if doc_string else ():
        proto.graph.value_info.add(name=f"v{index}", doc_string=doc_string)
    once = graphopt.optimize(proto)
    assert 0 < sum(value.HasField("type") for value in once.graph.value_info) < 11
    limit = graphopt.load(proto).to_proto().ByteSize()
    assert limit - 30 < once.ByteSize() <= limit
    assert graphopt.optimize(once) == once
