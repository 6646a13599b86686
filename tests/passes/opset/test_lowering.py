import numpy as np
import onnx
import pytest

import graphopt
from graphopt.cli.main import main
from graphopt.ir.schema import newest_opsets, operators, versions
from graphopt.passes.opset import LoweringError, convert_opset
from graphopt.passes.opset.adapters import ADAPTERS
from graphopt.passes.opset.down_adapters import STEPS
from graphopt.testing import Verdict, verify
from tests.backend.node_suite import _arrays, cases
from tests.old_onnx import needs_new_onnx
from tests.passes.opset.test_conversion import CASES, IMAGE, X, converted, model_at
from tests.support import assert_same_results, build, ops, run_onnxruntime, structure
from tests.traps import NAMES, load_trap
from tests.traps.test_traps import assert_outputs

# fmt: off
LOWERED = [
    (18, 7, X, "y = ReduceMean(x, int64[1]{-1}); y2 = ReduceSum<noop_with_empty_axes=1>(x)"),
    (18, 7, X, "y = ReduceL1<noop_with_empty_axes=1>(x)"),
    (18, 7, X, "y, y2 = Split<axis=-2, num_outputs=2>(x); y3, y4 = Split<axis=2, num_outputs=2>(x)"),
    (18, 7, X, "a = Unsqueeze(x, int64[2]{-1, 0}); y = Squeeze(a, int64[1]{-1})"),
    (18, 7, X, "y = Slice(x, int64[2]{-1, 1}, int64[2]{-9, 3}, int64[2]{-1, 1}, int64[2]{-2, 1})"),
    (18, 7, X, "y = Pad(x, int64[2]{1, 2}, float{0.5}, int64[1]{-1}); y2 = Clip(x, float{0})"),
    (18, 7, X, "y = Softmax<axis=1>(x); y2 = LogSoftmax(x); y3 = Hardmax<axis=1>(x)"),
    (18, 7, X, "y = Shape<start=1>(x); y2 = Shape<end=-1>(x)"),
    (18, 7, X, "y, y2 = TopK<largest=0, axis=-2>(x, int64[1]{2})"),
    (18, 7, "float[N,3] x, float[3,2] w", "y = Gemm(x, w); y2 = Pow(x, int64{2}); y3 = Max(x, float{0.5})"),
    (18, 8, "float[N,M] x, float[M,N] like", "s = Shape(like); y = Reshape<allowzero=1>(x, s)"),
    (18, 7, IMAGE, "y = MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(x)"),
    (22, 7, IMAGE, "y = AveragePool<kernel_shape=[2, 2], strides=[2, 3], pads=[1, 0, 1, 1], ceil_mode=1>(x)"),
    (19, 7, IMAGE, 'y = Resize<axes=[3, 2]>(x, "", float[2]{2, 3}); y2 = Resize(x, "", "", int64[4]{1, 2, 10, 12})'),
    (18, 9, "int64[N,3] a, int64[3] b", "y = Max(a, b); y2 = Clip(a, int64{1}); y3 = GreaterOrEqual(a, b)"),
    (18, 7, "uint8[N,3] a, uint8[3] b", "y = Sub(a, b); y2 = Less(a, b); y3 = Max(a, a)"),
    (21, 7, f"{X}, float[4] s", "y = LayerNormalization(x, s, s); y2 = Gelu(x); y3 = HardSwish(x); y4 = Mish(x)"),
    (18, 11, "float[N,N] x", "y = Trilu(x)"),
    (18, 7, f"{X}, bool c", """y = If(c) <then_branch = t () => (float[N,1,4] a) { a = ReduceMax(x, int64[1]{-2}) },
                                          else_branch = e () => (float[N,1,4] b) { b = ReduceL2(x, int64[1]{1}) }>"""),
]
# fmt: on


@pytest.mark.parametrize(("opset", "lowest", "inputs", "body"), LOWERED)
def test_every_lower_opset_computes_the_same(opset, lowest, inputs, body):
    model = model_at(opset, inputs, body)
    for target in {lowest, 11, 13}:
        assert_same_results(model, converted(model, target))


@pytest.mark.parametrize(("opset", "inputs", "body"), [case for case in CASES if "0.7, 1.7" not in case[2]])
def test_what_was_raised_comes_down_again(opset, inputs, body):
    model = model_at(opset, inputs, body)
    assert_same_results(model, converted(converted(model, 21), max(opset, 8)))


def test_a_batch_first_lstm_is_transposed():
    text = """(float[2,5,3] x, float[2,1,4] h) => (float[2,5,1,4] y, float[2,1,4] last) {
        y, last = LSTM<hidden_size=4, layout=1>(x, w, r, "", "", h) }"""
    model = build(text, 14, w=(1, 16, 3), r=(1, 16, 4))
    assert verify(model, converted(model, 7)).verdict is Verdict.SAME


def test_a_function_is_lowered_and_keeps_no_initializer():
    text = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (float[2,3] x, float[3,3] w) => (float[1,3] y) { y = local.F(x, w) }
    <domain: "local", opset_import: ["" : 18]>
    F (x, w) => (y) { axes = Constant<value_ints=[0]>()  part = Shape<start=1>(x)  a = MatMul(x, w)
                      b = ReduceMax(a, axes)  y = Expand(b, part) }"""
    model = build(text)
    result = converted(model, 11)
    assert result.ir_version == 8 and [root.opset for root in result.roots()] == [11, 11]
    assert_same_results(model, result)


@pytest.mark.parametrize(("target", "version"), [(7, 4), (11, 6), (13, 7), (19, 9)])
def test_the_ir_version_comes_down(target, version):
    assert converted(model_at(21, X, "y = Relu(x)"), target).ir_version == version


def test_every_refusal_is_listed_and_nothing_is_changed():
    text = f"""({X}, int64[1] axes) => (float[?,?,?] y, float[?,?,?] y2, float[?,?,?] y3) {{
        y3 = Mish(x)  y = ReduceMax(x, axes)  y2 = Pad<mode="wrap">(x, pads) }}"""
    model = build(text, 19, pads=np.int64([0, 0, 1, 0, 0, 1]))
    before = structure(model)
    with pytest.raises(LoweringError) as caught:
        graphopt.PassManager([convert_opset.configured(opset=13)]).run(model)
    (first, why_first), (second, why_second) = caught.value.refusals
    assert "'y'" in first and "'axes' is computed at run time" in why_first
    assert "'y2'" in second and why_second == "the mode wrap needs opset 19"
    assert model.graph.opset == 19 and structure(model) == before


def test_the_command_folds_what_must_become_an_attribute(tmp_path, capsys):
    source, target = str(tmp_path / "in.onnx"), tmp_path / "out.onnx"
    model = model_at(18, X, "low = Neg(float{0.5}); y = Clip(x, low)")
    graphopt.save(model, source)
    assert main(["optimize", source, str(target), "--opset", "9"]) == 0
    result = graphopt.load(target)
    assert ops(result) == ["Clip"] and result.graph.opset == 9
    assert_same_results(model, result)

    target.unlink()
    graphopt.save(model_at(18, X, "y = CumSum(x, int64{0})"), source)
    assert main(["optimize", source, str(target), "--opset", "9"]) == 2
    assert "CumSum node for 'y': this operator needs opset 11" in capsys.readouterr().err and not target.exists()


@pytest.mark.filterwarnings("ignore:.*(initializer|stopping at opset):graphopt.GraphoptWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_trap_keeps_its_meaning_or_is_refused(name):
    trap = load_trap(name)
    for target in (9, 12):
        if graphopt.load(trap.model).graph.opset > target:
            try:
                result = graphopt.optimize(trap.model, opset=target)
            except LoweringError:
                continue
            if trap.checker_valid:
                onnx.checker.check_model(result, full_check=True)
            assert_outputs(lambda feeds, result=result: run_onnxruntime(result, feeds), trap)


def test_the_node_suite_at_opset_11():
    """Every case that onnxruntime passes as it is. Short operands become constants, as they are in real models."""
    agreed = 0
    for name, case in list(cases().items())[::7]:
        if "expanded" in name or "bernoulli" in name or graphopt.load(case.model).graph.opset <= 11:
            continue
        model, feeds = graphopt.load(case.model), {}
        for slot, (value, data) in enumerate(zip(model.graph.inputs, _arrays(case.data_sets[0][0]), strict=False)):
            if slot and isinstance(data, np.ndarray | np.generic) and data.size <= 8 and data.dtype.kind in "if":
                model.graph.replace_uses(value, graphopt.ir.Value.of(data))
                model.graph.remove_input(value)
            else:
                feeds[value.name] = np.asarray(data) if isinstance(data, np.generic) else data
        try:
            wanted = run_onnxruntime(model, feeds)
        except Exception:
            continue
        try:
            got = run_onnxruntime(converted(model, 11), feeds)
        except LoweringError:
            continue
        except Exception as problem:
            assert "NOT_IMPLEMENTED" in str(problem), f"{name}: {problem}"
            continue
        for a, b in zip(got, wanted, strict=True):
            if isinstance(b, np.ndarray) and b.dtype.kind == "f":
                bound = 1e-2 if b.dtype == np.float16 else 1e-4
                a, b = np.nan_to_num(a), np.nan_to_num(b)  # onnxruntime masks with the lowest float, not with -inf
                np.testing.assert_allclose(a, b, bound, bound, err_msg=name, strict=True)
            else:
                np.testing.assert_equal(a, b, err_msg=name)
        agreed += 1
    assert agreed > 100


REWORDED = """
Abs-13 Add-14 ArgMax-12 ArgMax-13 ArgMin-12 ArgMin-13 Attention-25 AveragePool-11 BatchNormalization-9
BatchNormalization-15 Cast-9 Cast-13 CastLike-24 CausalConvWithState-29 Ceil-13 Clip-13 Conv-11 ConvTranspose-11
DepthToSpace-11 DepthToSpace-13 DequantizeLinear-19 DequantizeLinear-21 Div-14 Erf-13 EyeLike-22 Floor-13 Gather-13
GatherElements-13 GatherND-12 GatherND-13 Gemm-13 LRN-13 LinearAttention-29  LpPool-11 MaxPool-11 MaxPool-12
MaxUnpool-11 MeanVarianceNormalization-13 Mod-13 Mul-14 NegativeLogLikelihoodLoss-13 Pad-13 QuantizeLinear-25
QuantizeLinear-28 Range-27 ReduceL1-13 ReduceL2-13 ReduceLogSum-13 ReduceLogSum-28 ReduceLogSumExp-13
ReduceLogSumExp-28 ReduceMax-12 ReduceMax-13 ReduceMax-20 ReduceMean-13 ReduceMin-12 ReduceMin-13 ReduceMin-20
ReduceProd-13 ReduceSumSquare-13 ScatterElements-16 ScatterND-16 Slice-13 SoftmaxCrossEntropyLoss-13 SpaceToDepth-28
Sub-14 Transpose-21 Transpose-25
"""
"""Steps whose text changed in onnx, and that were read: what the older version can express means the same there."""


@needs_new_onnx
def test_each_step_down_has_been_considered():
    """Without a step of its own, a version may only add types, and settings that are dropped at their default."""

    def text(schema):
        found = onnx.defs.get_schema(schema.op_type, schema.since)
        return " ".join(
            [found.doc or "", *(found.attributes[name].description for name in sorted(old.attributes))]
        ).split()

    assert newest_opsets()[""] == onnx.defs.onnx_opset_version()
    unread = []
    for op in (name for name in operators() if "::" not in name):
        for old, new in zip(versions(op), versions(op)[1:], strict=False):
            if new.since <= 7 or (op, new.since) in STEPS or new.deprecated:
                continue
            step = f"{op}-{new.since}"
            assert old.required <= new.required and not old.deprecated, step
            assert all(
                old.defaults.get(name) == new.defaults.get(name) for name in old.attributes.keys() & new.attributes
            ), step
            assert all(a.optional >= b.optional for a, b in zip(old.inputs, new.inputs, strict=False)), step
            is_plain = op not in ADAPTERS.get(new.since, ()) and text(old) == text(new)
            unread += [] if is_plain or step in REWORDED.split() else [step]
    assert not unread, " ".join(unread)
