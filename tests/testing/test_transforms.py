"""check_transform, on tools with planted faults."""

import onnx
import pytest

import graphopt
from graphopt.errors import UsageError
from graphopt.testing import NotEquivalent, TransformFailed, check_transform, verify
from graphopt.testing.transforms.tools import generic_words

OPERATORS = ["Relu", "Clip", "Neg", "Abs", "Sin", "Tanh"]


def optimize(proto):
    return graphopt.optimize(graphopt.load(proto)).to_proto()


def merge_clips(proto):
    """Right, except where the two ranges do not meet."""
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    producers = {node.output[0]: node for node in proto.graph.node}
    for node in proto.graph.node:
        inner = producers.get(node.input[0]) if node.op_type == "Clip" else None
        if inner is not None and inner.op_type == "Clip" and not proto.graph.input[1:]:
            bounds = [*inner.input[1:], *node.input[1:]]
            if len(bounds) == 4 and all(name in constants for name in bounds):
                low, high = max(bounds[::2], key=constants.get), min(bounds[1::2], key=constants.get)
                node.input[:] = inner.input[0], low, high
                if inner.output[0] not in [value.name for value in proto.graph.output] and len(proto.graph.node) == 2:
                    proto.graph.node.remove(inner)
                break
    return proto


def three_faults(proto):
    for node in proto.graph.node:
        if node.op_type == "Sin":
            raise KeyError(node.output[0])
        if node.op_type == "Tanh":
            node.input[0] = f"lost_{node.input[0]}"
        if node.op_type == "Abs":
            node.op_type = "Relu"
    return proto


def findings_of(function, **settings):
    with pytest.raises(TransformFailed) as failure:
        check_transform(function, **settings)
    return failure.value.findings


def test_a_correct_tool_passes_and_its_rewrites_are_counted():
    summary = check_transform(optimize, operators=OPERATORS, cases=30)
    assert summary.cases == 30 and summary.agreed > 5 and summary.hits["-Relu"]


def test_a_wrong_merge_is_found_and_shrunk():
    (finding,) = findings_of(merge_clips, operators=["Clip", "Neg"], opsets=[18])
    assert (finding.fault, finding.operators) == ("changes the results", ["Clip", "Clip"])
    assert verify(finding.case.model, finding.result, finding.case.feeds).verdict == "different"
    assert finding.case.as_code() in str(finding)


def test_onnxscript_merges_two_clips_wrongly():
    onnxscript = pytest.importorskip("onnxscript")
    if onnxscript.__version__ != "0.7.2":
        pytest.skip("the fault is known in 0.7.2")
    others = "^(?!changes the results, on Clip, Clip:)"
    (finding,) = findings_of(onnxscript.optimizer.optimize, operators=["Clip", "Relu"], opsets=[18], ignore=others)
    assert [node.op for node in finding.result.graph] == ["Clip"]


def test_going_on_gives_one_finding_for_each_cause():
    settings = {"operators": OPERATORS, "types": ["float"], "families": ["random"], "cases": 50, "keep_going": True}
    findings = findings_of(three_faults, **settings)
    assert sorted((item.fault, *item.operators) for item in findings) == [
        ("changes the results", "Abs"),
        ("gives an invalid model", "Tanh"),
        ("raises", "Sin"),
    ]
    assert all(item.count > 1 for item in findings)
    (left,) = findings_of(three_faults, ignore=["KeyError", "on Abs"], **settings)
    assert left.operators == ["Tanh"]


def test_a_fault_that_loading_would_repair_is_found():
    def reverse(proto):
        proto.graph.node.reverse()
        return proto

    (finding,) = findings_of(reverse, operators=["Neg"])
    assert finding.fault == "gives an invalid model" and "topologically sorted" in finding.detail


def test_a_lossy_tool_is_held_to_its_tolerance():
    def nudge(proto):
        proto.graph.node[0].attribute[0].f *= 1.001
        return proto

    settings = {"examples": "(float[8] x) => (float[8] y) { y = Elu<alpha = 1.0>(x) }", "cases": 0}
    assert check_transform(nudge, tolerance=0.01, **settings).agreed == 1
    assert findings_of(nudge, tolerance=1e-6, **settings)[0].fault == "exceeds its tolerance"


def test_a_check_that_tests_nothing_fails():
    with pytest.raises(NotEquivalent, match="it changed none"):
        check_transform(lambda proto: proto, cases=3)
    assert findings_of(lambda proto: None, operators=["Neg"])[0].fault == "returns no ModelProto"
    with pytest.raises(UsageError, match="not a regular expression"):
        check_transform(optimize, ignore=["("])


def test_messages_about_other_values_are_alike():
    template = "[ShapeInferenceError] (op_type:Add, node name: {}): input {} has rank {}, not [1, 2]"
    first, second = template.format("n1", "'x'", 3), template.format("Add_7", "v12", 4)
    assert generic_words(first) == generic_words(second) == "input has rank not"
