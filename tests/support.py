"""What tests of passes share: models from ONNX text, before/after comparison, and onnxruntime as the judge."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for the fuzzers and timings, which run without pytest

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import graphopt
from graphopt.ir.attributes import attribute_key
from graphopt.manager import CheckStructure
from graphopt.passes.pipelines import CLEANUP
from graphopt.rewrite import Rule, RuleSet

onnxruntime.set_default_logger_severity(4)

DYNAMIC_SIZES = (3, 1, 0)


def parse(text, opset=18):
    """A ModelProto from ONNX text. The header and the graph's name may be left out."""
    text = text.strip()
    if not text.startswith("<"):
        text = f'<ir_version: 10, opset_import: ["" : {opset}]> {"g " * text.startswith("(")}{text}'
    return onnx.parser.parse_model(text)


def build(text, opset=18, **weights):
    """A Model from ONNX text. Keywords add initializers: an array, or a shape to fill with random floats."""
    proto = parse(text, opset)
    for name, data in weights.items():
        if isinstance(data, tuple):
            data = np.random.default_rng(list(name.encode())).uniform(0.5, 1.5, data).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data), name))
    return graphopt.load(proto)


def run_onnxruntime(model, feeds):
    proto = model if isinstance(model, onnx.ModelProto) else model.to_proto()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def random_feeds(model, dynamic_size):
    rng, feeds = np.random.default_rng(0), {}
    for value in model.graph.inputs:
        shape = [size if isinstance(size, int) and size >= 0 else dynamic_size for size in value.declared.shape]
        dtype = value.declared.dtype
        data = rng.standard_normal(shape) if dtype.is_float else rng.integers(0, 2, shape)
        feeds[value.name] = np.asarray(data).astype(dtype.numpy)
    return feeds


def assert_same_results(before, after, feeds=None):
    """onnxruntime gives both models the same outputs: on the given feeds, or at every size where the first one runs."""
    feed_sets = [feeds] if feeds else [random_feeds(before, size) for size in DYNAMIC_SIZES]
    for index, current in enumerate(feed_sets):
        try:
            expected = run_onnxruntime(before, current)
        except Exception:
            if index:
                continue
            raise
        for got, want in zip(run_onnxruntime(after, current), expected, strict=True):
            if isinstance(want, np.ndarray) and want.dtype.kind == "f":
                bound = 1e-2 if want.dtype == np.float16 else 1e-4
                np.testing.assert_allclose(got, want, bound, bound, strict=True)
            else:
                np.testing.assert_equal(got, want)


def ops(model):
    return [node.op for node in model.graph.walk()]


def structure(model):
    """What a model computes, up to names and the order of nodes."""
    memo = {}

    def of_graph(graph, depth):
        memo.update({value: ("input", depth, slot) for slot, value in enumerate(graph.inputs)})
        for node in graph:
            settings = {**(node.schema.defaults if node.schema else {}), **node.attributes}
            attributes = [
                (name, of_graph(item, depth + 1) if item in node.bodies else attribute_key(item))
                for name, item in sorted(settings.items())
            ]
            key = (node.op, tuple(map(of_value, node.inputs)), tuple(attributes))
            memo.update({value: (key, slot) for slot, value in enumerate(node.outputs)})
        return tuple(map(of_value, graph.outputs))

    def of_value(value):
        return value and (memo[value] if value.constant is None else attribute_key(value.constant))

    return of_graph(model.graph, 0)


def apply(passes, model):
    """A copy after the passes, and the report. Rules run together with folding and clean-up, as they do for users."""
    if not _is_pass(passes):
        passes = ["constants_to_initializers", RuleSet([CLEANUP, *_listed(passes)])]
    result = model.copy()
    return result, graphopt.PassManager(_listed(passes), instruments=[CheckStructure()]).run(result)


def assert_rewrites(passes, before, after, *, opset=18, feeds=None, **weights):
    """The passes turn `before` into `after`, which is ONNX text or a list of operators, and onnxruntime agrees."""
    model = build(before, opset, **weights)
    result, report = apply(passes, model)
    if isinstance(after, str):
        expected = build(after, opset, **weights)
        assert structure(result) == structure(expected), f"got\n{result}\nexpected\n{expected}"
    else:
        assert ops(result) == list(after), f"got\n{result}"
    assert _names(passes) & set(report.hits) or _is_pass(passes), f"it was the clean-up alone that gave\n{result}"
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert_same_results(model, result, feeds)
    return result


def assert_unchanged(passes, text, *, opset=18, **weights):
    """A near miss: a valid model on which the passes do nothing."""
    model = build(text, opset, **weights)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    result, report = apply(passes, model)
    assert not _names(passes) & set(report.hits), f"{dict(report.hits)} gave\n{result}"
    assert not _is_pass(passes) or structure(result) == structure(model), f"got\n{result}"


def _listed(passes):
    return list(passes) if isinstance(passes, list | tuple) else [passes]


def _names(passes):
    return {part.name for item in _listed(passes) for part in item.walk()}


def _is_pass(passes):
    return not all(isinstance(item, Rule | RuleSet) for item in _listed(passes))
