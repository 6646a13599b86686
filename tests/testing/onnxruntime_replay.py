"""Accounts for a difference between our executor and onnxruntime, node by node.

The run is made again on our executor, but with each node computed by onnxruntime, alone. Each node must agree with our
kernel on the same inputs, and the outputs with those of onnxruntime's own run. A quirk excuses only the place it names.
Where onnxruntime has rewritten Casts, the graph that it really ran is replayed in the same way.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import graphopt
from graphopt.errors import GraphoptError
from graphopt.ir import DType, Graph, Model, Node, TensorType
from graphopt.runtime.executor import Executor, Monitor
from graphopt.testing.case import type_of
from graphopt.testing.closeness import gap
from graphopt.testing.comparison import Comparison
from graphopt.testing.judges import Judge, OnnxruntimeJudge
from graphopt.testing.reference import ReferenceProvider
from graphopt.testing.verdicts import Verdict
from tests.testing.onnxruntime_quirks import aliasing_quirk, is_a_sum, node_quirk, rewrite_quirk

MAGNIFIED = "each node agrees up to rounding, which a later one magnifies"


class Unexplained(BaseException):
    """No Exception, which the executor would take for a kernel's."""


def explanations(model, feeds, theirs):
    """Why onnxruntime gives `theirs` and we do not. Raises Unexplained if anything is left over."""
    try:
        return _replay(model, feeds, theirs)
    except _NotTheWhole:
        if not (quirk := rewrite_quirk(model)):
            raise
    return _replay(_as_onnxruntime_runs_it(model), feeds, theirs) - {MAGNIFIED} | {quirk}


class _NotTheWhole(Unexplained):
    pass


def _replay(model, feeds, theirs):
    provider = _Borrowing()
    try:
        replayed = Executor(model, [provider]).run(feeds, None, [provider.progress])
    except GraphoptError as problem:
        failing = provider.progress.running[-1:]
        if not (quirks := {why for node, why in provider.quirks if not _followers(node).isdisjoint(failing)}):
            raise Unexplained(f"the replay fails: {problem}") from None
        return quirks
    quirks = {why for _, why in provider.quirks}
    for value, ours, wanted in zip(model.graph.outputs, replayed, theirs, strict=True):
        if not (apart := gap(ours, wanted)).is_small:
            causes = {
                aliasing_quirk(node) for node in model.graph.walk() if value.producer in {node, *_followers(node)}
            }
            if not causes - {None}:
                raise _NotTheWhole(f"the nodes are accounted for, but not the whole: {apart.detail}")
            quirks |= causes - {None}
    return quirks or {MAGNIFIED}


def _followers(node):
    """The nodes whose inputs may depend on its results."""
    found, pending = set(), [node]
    while pending:
        current = pending.pop()
        sources = [*current.outputs, *(value for body in current.bodies for value in body.inputs)]
        users = {user.graph.owner if user.is_marker else user for value in sources for user in value.users}
        pending += users - found - {None}
        found |= users - {None}
    return found


def _as_onnxruntime_runs_it(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/model.onnx"
        onnxruntime.InferenceSession(model.to_proto().SerializeToString(), options, ["CPUExecutionProvider"])
        return graphopt.load(Path(options.optimized_model_filepath).read_bytes())


def difference(judge, feeds, ours, theirs, signed_zeros=False):
    """How two results of a judge's model differ beyond rounding, if they do."""
    found = Comparison(judge, _Known(theirs), signed_zeros=signed_zeros).run([feeds], [ours])
    return found.reason if found.verdict is Verdict.DIFFERENT else None


class _Progress(Monitor):
    def __init__(self):
        self.running = []

    def before(self, node):
        self.running.append(node)

    def after(self, node, inputs, outputs):
        self.running.pop()


class _Known:
    def __init__(self, results):
        self.run = lambda feeds: results


class _Borrowing(ReferenceProvider):
    """Passes on onnxruntime's result for each node, where it has one."""

    def __init__(self):
        super().__init__()
        self.quirks = set()
        self.progress = _Progress()

    def bind(self, node):
        kernel = super().bind(node)

        def step(*inputs):
            ours = kernel(*inputs)
            outputs = list(ours if type(ours) is tuple else [ours])[: len(node.outputs)]
            outputs = self._borrowed(node, inputs, outputs) or outputs
            return tuple(outputs) if type(ours) is tuple else outputs[0]

        return step

    def _borrowed(self, node, inputs, ours):
        model, feeds = _alone(node, inputs, ours)
        try:
            theirs = OnnxruntimeJudge(model).run(feeds)
        except GraphoptError:
            return None
        # The sign of a sum that is zero depends on where it starts, and so counts as rounding.
        if reason := difference(Judge(model), feeds, ours, theirs, signed_zeros=not is_a_sum(node)):
            if not (quirk := node_quirk(node, inputs, ours[0], theirs[0])):
                with np.printoptions(threshold=50):
                    raise Unexplained(f"{node.op} {dict(node.attributes)} alone differs: {reason}, on {inputs}")
            self.quirks.add((node, quirk))
        return theirs


def _alone(node, inputs, outputs):
    """A model of this one node, and its feeds. Constants stay constants, since kernels are picked by that."""
    graph, feeds, operands = Graph("alone", opsets={"": node.opset, node.domain: node.opset}), {}, []
    for slot, (value, item) in enumerate(zip(node.inputs, inputs, strict=False)):
        if value is None:
            operands.append(None)
        elif value.constant is not None:
            operands.append(graph.add_initializer(value.constant, f"x{slot}"))
        else:
            operands.append(graph.add_input(f"x{slot}", _fixed_type(item)))
            feeds[f"x{slot}"] = item
    names = [f"y{slot}" for slot in range(len(outputs))]
    copy = graph.insert(Node(graph, node.op_type, operands, node.attributes, outputs=names, domain=node.domain))
    for value, item in zip(copy.outputs, outputs, strict=True):
        value.declared = type_of(item)
    graph.set_outputs(copy.outputs)
    return Model(graph, 11), feeds


def _fixed_type(item):
    return TensorType(DType.of(item.dtype), item.shape) if isinstance(item, np.ndarray) else type_of(item)
