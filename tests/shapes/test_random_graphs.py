"""Random programs that compute with sizes, judged by onnxruntime at many sizes, empty and mismatched ones included."""

import os
import random

import numpy as np
import onnx
import onnxruntime
import pytest

import graphopt
from graphopt.ir import DType, Graph, Model, Node, TensorType, Value, dims
from graphopt.runtime.registry import find_kernel
from tests.shapes.judge import assert_facts_hold

onnxruntime.set_default_logger_severity(4)

FIRST, COUNT = map(int, os.environ.get("GRAPHOPT_SEEDS", "0,80").split(","))
END = 2**63 - 1


class Program:
    """Grows a graph node by node, keeping only the nodes that run on one sample."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.graph = Graph(opsets={"": self.random.choice([13, 14, 18])})
        self.sample = {}
        for name in "xy":
            shape = [self.random.choice([2, 2, 4, 6]) for _ in range(self.random.randint(1, 3))]
            declared = tuple(dims.unknown() if self.random.random() < 0.75 else size for size in shape)
            value = self.graph.add_input(name, TensorType(DType.FLOAT, declared))
            self.sample[value] = np.ones(shape, np.float32)
        steps = [name for name in dir(self) if name.startswith("step_")]
        for _ in range(self.random.randint(3, 14)):
            try:
                getattr(self, self.random.choice(steps))(self.tensor())
            except (ValueError, IndexError, ArithmeticError, graphopt.GraphoptError):
                continue
        results = [node.output for node in self.graph if not node.output.users]
        self.graph.set_outputs(results or [self.add("Neg", self.graph.inputs[0])])
        for value in self.graph.outputs:
            value.declared = TensorType(DType.of(self.sample[value].dtype))
        self.model = Model(self.graph)

    def add(self, op, *inputs, **attributes):
        inputs = [item if item is None or isinstance(item, Value) else Value.of(item, DType.INT64) for item in inputs]
        node = Node(self.graph, op, inputs, attributes, outputs=[f"v{len(self.graph)}"])
        with np.errstate(all="ignore"):
            result = find_kernel(node).bind(node, np)(
                *[value and self.sample.get(value, value.array) for value in inputs]
            )
        result = result[0] if isinstance(result, tuple | list) else result
        if result.size > 4000 or result.ndim > 5:
            raise ValueError
        self.sample[self.graph.insert(node).output] = result
        return node.output

    def tensor(self):
        return self.random.choice([value for value, data in self.sample.items() if data.dtype == np.float32])

    def axis(self, x):
        return self.random.randrange(-self.sample[x].ndim, self.sample[x].ndim)

    def size(self, x=None, axis=None):
        """One size, as a vector of one."""
        x = x or self.tensor()
        axis = self.axis(x) if axis is None else axis
        shape = self.add("Shape", x)
        match self.random.randrange(3):
            case 0:
                return self.add("Unsqueeze", self.add("Gather", shape, axis), [0])
            case 1:
                narrow = self.add("Cast", shape, to=DType.INT32)
                return self.add("Cast", self.add("Slice", narrow, [axis], [axis + 1 or END]), to=DType.INT64)
        return self.add("Gather", shape, [axis])

    def number(self, depth=2):
        kind = self.random.random()
        if kind < 0.25:
            return Value.of([self.random.choice([-2, -1, 0, 1, 1, 2, 2, 3])], DType.INT64)
        if kind < 0.65 or not depth:
            return self.size()
        op = self.random.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Where"])
        a, b = self.number(depth - 1), self.number(depth - 1)
        if op == "Where":
            return self.add(op, self.add(self.random.choice(["Equal", "Less"]), a, self.number(0)), a, b)
        return self.add(op, a, [self.random.choice([-2, 2, 3])] if op in ("Div", "Mod") else b)

    def step_reshape(self, x):
        parts = [self.size(x, axis) for axis in range(self.sample[x].ndim)]
        for _ in range(self.random.randint(1, 2)):
            at = self.random.randrange(len(parts))
            match self.random.randrange(7):
                case 0:
                    parts[at : at + 2] = [self.add("Mul", parts[at], parts[at + 1])]
                case 1:
                    parts[at : at + 1] = [self.add("Div", parts[at], [2]), [2]]
                case 2:
                    self.random.shuffle(parts)
                case 3:
                    parts[at] = [-1]
                case 4:
                    parts.insert(at, [1])
                case 5:
                    parts[at] = self.number()
                case 6:
                    parts[at] = [0]
        literal = self.graph.opset >= 14 and self.random.random() < 0.3 and not any(part == [-1] for part in parts)
        self.add("Reshape", x, self.add("Concat", *parts, axis=0), allowzero=1 if literal else None)

    def step_expand(self, x):
        kept = [
            self.size(x, axis) if self.random.random() < 0.6 else self.number(1) for axis in range(self.sample[x].ndim)
        ]
        target = self.add("Concat", *[self.number(1)][: self.random.randrange(2)], *kept, axis=0)
        self.add("Expand", x, target)

    def step_slice(self, x):
        step = self.random.choice([1, 1, 1, 2, -1, -2])
        end = self.number() if self.random.random() < 0.7 else [END if step > 0 else -END]
        self.add("Slice", x, self.number(), end, [self.axis(x)], [step])

    def step_pad(self, x):
        pads = [self.number(1) if self.random.random() < 0.3 else [0] for _ in range(2 * self.sample[x].ndim)]
        self.add("Pad", x, self.add("Concat", *[self.add("Abs", pad) for pad in pads], axis=0))

    def step_range(self, x):
        start, limit = (self.add("Squeeze", self.number(1), [0]) for _ in range(2))
        whole = self.random.random() < 0.5
        count = self.add("Range", 0 if whole else start, limit, 1 if whole else self.random.choice([1, 2, -1]))
        self.add("Gather", x, count, axis=self.axis(x)) if whole else self.add("Cast", count, to=DType.FLOAT)

    def step_fill(self, x):
        filled = self.add("ConstantOfShape", self.add("Concat", self.number(), self.number(), axis=0))
        self.add("Add", x, self.add("Exp", filled))

    def step_combine(self, x):
        self.add(self.random.choice(["Add", "Mul", "MatMul"]), x, self.tensor())

    def step_concat(self, x):
        self.add("Concat", x, self.tensor(), axis=self.axis(x))

    def step_view(self, x):
        self.add(self.random.choice(["Unsqueeze", "Squeeze", "ReduceSum"]), x, [self.axis(x)])

    def step_arrange(self, x):
        self.add("Transpose", x) if self.random.random() < 0.5 else self.add("Flatten", x, axis=self.axis(x))

    def step_tile(self, x):
        self.add("Tile", x, self.add("Concat", *[self.number(0) for _ in range(self.sample[x].ndim)], axis=0))

    def step_window(self, x):
        taps, strides = self.random.randint(1, 3), [self.random.randint(1, 2)]
        row = self.add("Reshape", x, [1, 1, -1])
        if self.random.random() < 0.5:
            self.add("Conv", row, Value.of(np.ones((1, 1, taps), np.float32)), strides=strides)
        else:
            self.add("MaxPool", row, kernel_shape=[taps], strides=strides, ceil_mode=self.random.randrange(2))

    def step_select(self, x):
        self.add("Cast", self.add("NonZero", self.add("Relu", self.add("Flatten", x))), to=DType.FLOAT)

    def step_return_sizes(self, x):
        self.add("Concat", self.number(), self.number(), axis=0)

    def feeds(self):
        for attempt in range(14):
            changes = {size: self.random.choice([0, 1, 1, 2, 3, 4]) for size in (2, 4, 6)} if attempt else {}
            feeds = {}
            for value in self.graph.inputs:
                shape = [
                    size
                    if isinstance(declared, int)
                    else changes.get(size, size)
                    if attempt < 9
                    else self.random.randrange(4)
                    for size, declared in zip(self.sample[value].shape, value.declared.shape, strict=True)
                ]
                feeds[value.name] = np.random.default_rng(attempt).integers(-3, 4, shape).astype(np.float32)
            yield feeds


def session(proto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def joins_mismatched_operands(program, actual):
    """onnxruntime lets Concat skip an empty operand of the wrong shape. The standard does not."""
    for node in program.graph:
        if node.op == "Concat":
            shapes = [np.shape(actual.get(value, value.array)) for value in node.operands]
            if len({tuple(np.delete(shape, node.get("axis"))) for shape in shapes}) > 1:
                return True
    return False


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_facts_hold_and_optimizing_changes_no_result(seed):
    program = Program(seed)
    model, values = program.model, [node.output for node in program.graph]
    exposed = model.to_proto()
    exposed.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values if not value.is_output)
    try:
        original = session(exposed)
    except Exception:
        pytest.skip("onnxruntime's own inference refuses this program")
    smaller = graphopt.optimize(model)
    assert len(smaller.graph) <= len(model.graph)
    saved = smaller.to_proto()
    assert graphopt.optimize(saved).SerializeToString() == saved.SerializeToString()
    optimized = session(saved)
    graphopt.infer_shapes(model)
    for feeds in program.feeds():
        try:
            actual = dict(zip(values, original.run([value.name for value in values], feeds), strict=True))
        except Exception:
            continue
        actual.update((value, feeds[value.name]) for value in model.graph.inputs)
        if joins_mismatched_operands(program, actual):
            continue
        shapes = {name: data.shape for name, data in feeds.items()}
        try:
            assert_facts_hold(actual.items())
            for value, result in zip(model.graph.outputs, optimized.run(None, feeds), strict=True):
                np.testing.assert_allclose(result, actual[value], rtol=1e-4, strict=True)
        except Exception as error:
            raise AssertionError(f"at {shapes}: {error}\n{model}\n{smaller}") from None
