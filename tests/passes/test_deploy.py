import itertools

import numpy as np
import onnx
import pytest

import graphopt
from graphopt.cli import main
from graphopt.cli.arguments import byte_count, input_shape
from graphopt.optimizer import optimize_in_place
from tests.passes.tables import model_text
from tests.support import assert_same_results, build, ops, random_feeds, run_onnxruntime

HEADS = """(float[batch,length,8] x) => (float[batch,length,8] y)
    <int64[2] heads = {2, 4}, int64[1] zero = {0}, int64[1] two = {2}> {
    shape = Shape(x)
    front = Slice(shape, zero, two)
    target = Concat<axis = 0>(front, heads)
    p = MatMul(x, w)
    h = Reshape(p, target)
    q = Transpose<perm = [0, 2, 1, 3]>(h)
    a = Softmax<axis = 2>(q)
    t = Transpose<perm = [0, 2, 1, 3]>(a)
    merged = Reshape(t, shape)
    y = Add(merged, x) }"""


def heads():
    return build(HEADS, w=(8, 8))


def interface(model):
    return {value.name: str(value.declared) for value in (*model.graph.inputs, *model.graph.outputs)}


def checked(model):
    onnx.checker.check_model(model.to_proto(), full_check=True)
    return model


def sized(*shape):
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"dims": {"batch": 1}}, "float[1, length, 8]"),
        ({"input_shapes": {"x": [1, 5, 8]}}, "float[1, 5, 8]"),
        ({"input_shapes": {"": [None, 5, 8]}}, "float[batch, 5, 8]"),
    ],
)
def test_fixed_shapes_reach_the_outputs(options, shape):
    result = checked(graphopt.optimize(heads(), **options))
    assert interface(result) == {"x": shape, "y": shape}
    assert "Shape" not in ops(result)
    assert_same_results(heads(), result, sized(1, 5, 8))


def test_a_renamed_size_is_renamed_in_the_outputs_too():
    result = graphopt.optimize(heads(), input_shapes={"x": ["n", "length", 8]})
    assert interface(result) == {"x": "float[n, length, 8]", "y": "float[n, length, 8]"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dims": {"btach": 1}}, "did you mean 'batch'"),
        ({"input_shapes": {"xx": [1, 5, 8]}}, "unknown input 'xx'"),
        ({"input_shapes": {"x": [1, 5]}}, "needs 3 sizes, not 2"),
        ({"input_shapes": {"x": [1, 5, 9]}}, "MatMul node"),
        ({"dynamic_axes": {"x": {3: "n"}}}, "has no axis 3"),
        ({"outputs": ["merge"]}, "did you mean 'merged'"),
        ({"inputs": ["q"]}, "also needs 'x'"),
    ],
)
def test_a_job_that_cannot_be_done_is_refused(options, cause):
    with pytest.raises(graphopt.GraphoptError, match=cause):
        graphopt.optimize(heads(), **options)


def test_shapes_at_which_nothing_runs_are_refused():
    model = build("(float[n] x, float[3] w) => (float[?] y) { y = Add(x, w) }")
    with pytest.raises(
        graphopt.GraphoptError, match=r"cannot run at these input shapes: Add .* float\[2\], float\[3\]"
    ):
        graphopt.optimize(model, dims={"n": 2})


def test_a_branch_that_becomes_ill_formed_is_dropped():
    model = build(
        """(float[1,n] x, bool wide) => (float[1,2] y) { y = If(wide) <
            then_branch = t () => (float[1,2] a) { a = MatMul(x, four) },
            else_branch = e () => (float[1,2] b) { b = MatMul(x, three) }> }""",
        four=(4, 2),
        three=(3, 2),
    )
    result = checked(graphopt.optimize(model, dims={"n": 4}))
    assert ops(result) == ["MatMul"]
    assert_same_results(model, result, {**sized(1, 4), "wide": np.array(True)})


@pytest.mark.parametrize(("batch", "length"), [(1, 5), (2, 5), (1, "length"), (2, 2)])
def test_a_fixed_batch_becomes_dynamic_again(batch, length):
    fixed = graphopt.optimize(heads(), input_shapes={"x": [batch, length, 8]})
    result = checked(graphopt.optimize(fixed, dynamic_axes={"x": {0: "batch"}}))
    assert interface(result)["y"] == f"float[batch, {length}, 8]"
    assert_same_results(heads(), result, sized(4, 5 if length == "length" else length, 8))


def test_two_axes_become_dynamic_by_naming_them_in_a_shape():
    fixed = graphopt.optimize(heads(), input_shapes={"x": [1, 5, 8]})
    result = checked(graphopt.optimize(fixed, input_shapes={"x": ["b", "t", 8]}))
    assert_same_results(heads(), result, sized(3, 7, 8))


def test_rows_that_swallowed_the_batch_are_parted_again():
    body = "rows = Squeeze(x, int64[1]{0}); a = Add(rows, float[2,1]{1, 2}); b = Softmax(a); y = Mul(b, x)"
    fixed = build(model_text("float[1,2,3] x", body))
    result, feeds = checked(graphopt.optimize(fixed, dynamic_axes={"x": {0: "batch"}})), sized(4, 2, 3)
    expected = [run_onnxruntime(fixed, {"x": sample[None]})[0] for sample in feeds["x"]]
    np.testing.assert_allclose(run_onnxruntime(result, feeds)[0], np.concatenate(expected), 1e-6)


def test_a_constant_in_a_concat_grows_with_the_batch():
    model = build("(float[1,2,4] x) => (float[1,3,4] y) { y = Concat<axis = 1>(token, x) }", token=(1, 1, 4))
    result = checked(graphopt.optimize(model, dynamic_axes={"x": {0: "batch"}}))
    assert run_onnxruntime(result, sized(5, 2, 4))[0].shape == (5, 3, 4)


@pytest.mark.parametrize("body", ["y = Softmax<axis = 0>(x)", "y = Add(x, float[2,1]{1, 2})"])
def test_a_model_that_mixes_its_samples_is_refused(body):
    with pytest.raises(graphopt.GraphoptError, match="cannot free axis 0 of 'x' from the size 2"):
        graphopt.optimize(build(model_text("float[2,3] x", body)), dynamic_axes={"x": {0: "batch"}})


def test_a_cut_gives_the_values_of_the_whole_with_inferred_types():
    (q, t) = run_onnxruntime(graphopt.optimize(heads(), outputs=["q", "t"], passes=[]), sized(2, 5, 8))
    part = checked(graphopt.optimize(heads(), inputs=["q"], outputs=["t"]))
    assert interface(part) == {"q": "float[batch, 2, length, 4]", "t": "float[batch, length, 2, 4]"}
    assert not part.graph.initializers
    np.testing.assert_allclose(run_onnxruntime(part, {"q": q})[0], t, 1e-6)


def test_a_cut_can_keep_an_input_of_the_model():
    part = checked(graphopt.optimize(heads(), inputs=["t", "x"]))
    assert list(interface(part)) == ["t", "x", "y"]


def element_types(model):
    graphopt.infer_shapes(model)
    return {node.output.name: str(node.output.dtype) for node in model.graph.walk() if node.op != "Cast"}


def assert_half(model):
    result = checked(graphopt.optimize(model, fp16=True))
    assert interface(result) == interface(model)
    casts = [node for node in result.graph.walk() if node.op == "Cast"]
    assert not any(node.inputs[0].producer in casts for node in casts)
    feeds = random_feeds(model, 3)
    for got, want in zip(run_onnxruntime(result, feeds), run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_allclose(got, want, 1e-2, 1e-2, strict=True)
    return result


def test_half_precision_halves_the_weights():
    result = assert_half(heads())
    assert [str(value.dtype) for value in result.graph.initializers if value.name == "w"] == ["float16"]
    assert ops(result).count("Cast") == 2


def test_what_would_overflow_or_vanish_stays_float32():
    body = """p = MatMul(x, w); keep = Cast<to = 1>(mask); off = Sub(float{1}, keep); low = Mul(off, float{-1e38})
        s = Add(p, low); a = Softmax(s); o = MatMul(a, w); square = Mul(o, o); v = Add(square, float{1e-12})
        r = Sqrt(v); n = Div(o, r); z = MatMul(n, w); y = Tanh(z)"""
    text = model_text("float[N,4] x, int64[N,4] mask, float[4,4] w", body).replace(", float[4,4] w", "")
    types = element_types(assert_half(build(text, w=(4, 4))))
    assert {types[name] for name in ("p", "o", "z")} == {"float16"}
    assert {types[name] for name in ("low", "s", "square", "v", "n")} == {"float"}


def test_half_precision_reaches_into_bodies():
    model = build(
        """(float[2,4] x, bool c) => (float[2,4] y) { p = MatMul(x, w) y = If(c) <
            then_branch = t () => (float[2,4] a) { inner = MatMul(p, w) a = Tanh(inner) },
            else_branch = e () => (float[2,4] b) { b = Neg(p) }> }""",
        w=(4, 4),
    )
    assert element_types(assert_half(model))["inner"] == "float16"


def test_a_cast_to_half_that_was_there_is_not_left_idle():
    model = build("(float[2,4] x) => (float16[2,4] y) { p = MatMul(x, w) y = Cast<to = 10>(p) }", w=(4, 4))
    assert ops(assert_half(model)) == ["Cast", "MatMul"]


def test_a_cast_to_float_goes_straight_to_half():
    model = build("(bool[2,4] x) => (float[2,4] y) { f = Cast<to = 1>(x) y = MatMul(f, w) }", w=(4, 4))
    assert ops(assert_half(model)) == ["Cast", "MatMul", "Cast"]


def test_a_result_that_onnx_would_refuse_is_not_returned():
    def spoil(model):
        model.graph.set_input(model.graph.nodes[0], 0, graphopt.Value.of([1, 2]))

    text = "(float[64] x) => (%s[64] y) { y = MatMul(x, w) }"
    with pytest.raises(graphopt.GraphoptError, match="the result fails onnx's check"):
        graphopt.optimize(build(text % "float", w=(64, 64)), passes=[spoil], drop_unused_inputs=True)
    assert ops(graphopt.optimize(build(text % "int32", w=(64, 64)), drop_unused_inputs=True)) == ["MatMul"]


def old_export():
    return build("(float x, float k, float spare) => (float y) <float k = {2}> { n = Neg(k) y = Mul(x, n) }")


def test_weights_listed_as_inputs_get_a_hint_and_can_be_frozen():
    (hint,) = optimize_in_place(old_export()).hints
    assert "--freeze-initializers" in hint
    result = graphopt.optimize(old_export(), freeze_initializers=True, drop_unused_inputs=True)
    assert (ops(result), list(interface(result))) == (["Mul"], ["x", "y"])


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("x:1,3,H", ("x", [1, 3, "H"])),
        ("in:0:1, -1", ("in:0", [1, None])),
        ("1x3x8", ("", [1, 3, 8])),
        ("x:[1, 2]", ("x", [1, 2])),
        ("rate:", ("rate", [])),
    ],
)
def test_shapes_as_people_type_them(text, parsed):
    assert input_shape(text) == parsed


def test_sizes_as_people_type_them():
    assert [byte_count(text) for text in ("0", "500KB", "1.5 MiB")] == [0, 500_000, 3 << 19]


@pytest.mark.parametrize(
    ("shape_flag", "data_flag"),
    list(
        zip(
            ["--input-shape", "--overwrite-input-shape", "--input-shapes"],
            itertools.cycle(["--external-data", "--save-as-external-data"]),
        )
    ),
)
def test_the_command_line_takes_our_spellings_and_the_peers(tmp_path, shape_flag, data_flag):
    source, target = tmp_path / "in.onnx", tmp_path / "out" / "model.onnx"
    target.parent.mkdir()
    graphopt.save(build("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=(64, 64)), source)
    assert main(["optimize", str(source), str(target), shape_flag, "x:2,64", data_flag, "--size-budget", "1KB"]) == 0
    assert interface(graphopt.load(target))["y"] == "float[2, 64]"
    assert len(list(target.parent.iterdir())) == 2


def test_half_precision_does_not_round_a_table_of_ids():
    model = build("(int64[N] i) => (float[N] y) { y = Gather(ids, i) }", ids=np.arange(5000, dtype=np.float32))
    (ids,) = run_onnxruntime(graphopt.optimize(model, fp16=True), {"i": np.array([2049, 4097])})
    assert ids.tolist() == [2049, 4097]


def test_a_cut_at_an_unknown_rank_asks_for_the_shape():
    model = build("(float[2, 3] x, int64[?] s) => (float[1, ?] y) { r = Reshape(x, s)  y = Flatten<axis=0>(r) }")
    with pytest.raises(graphopt.GraphoptError, match="the rank of 'r' is not known; give it with --input-shape"):
        graphopt.optimize(model, inputs=["r"])
    assert str(graphopt.optimize(model, inputs=["r"], input_shapes={"r": [3, 2]}).graph.outputs[0].declared) == (
        "float[1, 6]"
    )


@pytest.mark.parametrize("options", [{"dynamic_axes": {"x": [0]}}, {"input_shapes": ["x:1"]}, {"dims": [1]}])
def test_sizes_in_another_tools_form_get_an_example(options):
    with pytest.raises(graphopt.GraphoptError, match="expected a dict, as in"):
        graphopt.optimize(build("(float[1] x) => (float[1] y) { y = Neg(x) }"), **options)
