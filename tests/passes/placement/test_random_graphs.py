"""For random graphs and random capabilities: the CPU's results, operands on the right side, and no needless copy."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from graphopt.ir import DType, Graph, Model, Tensor, TensorType, Value, dims
from graphopt.passes.placement import insert_copies
from graphopt.runtime.devices.locations import is_copy
from tests.runtime.devices.harness import assert_matches_cpu
from tests.runtime.devices.strict import StrictProvider

WIDTH = 70
ROWS = TensorType(DType.FLOAT, (dims.named("N"), WIDTH))
OPS = "Add Cast Concat Gather Greater Identity If Loop MatMul Mul ReduceMax ReduceSum Reshape Shape Sin Softmax Tanh"
KINDS = ["unary", "binary", "product", "reshape", "scale", "bias", "If", "Loop"]


class RandomGraph:
    """Every value in a pool has the shape [N, WIDTH], so any of them can feed any node."""

    def __init__(self, draw):
        self.draw, self.rng = draw, np.random.default_rng(0)
        self.graph = Graph("random", opsets={"": 18})
        self.weights = self.graph.add_initializer(self.tensor(WIDTH, WIDTH), "weights")
        self.default = self.graph.add_input("default", TensorType(DType.FLOAT, (WIDTH,)), self.tensor(WIDTH))
        self.biases = [self.default, self.graph.add_initializer(self.tensor(WIDTH), "bias")]
        pool = self.grow(self.graph, [self.graph.add_input(name, ROWS) for name in "xy"], 10, 2)
        outputs = draw(st.lists(st.sampled_from([*pool, self.biases[1]]), max_size=3))
        self.graph.set_outputs(dict.fromkeys([pool[-1], *outputs]))
        for number, value in enumerate(self.graph.outputs):
            value.name = value.name or f"out{number}"

    def tensor(self, *shape):
        return Tensor(self.rng.standard_normal(shape, np.float32) / 10)

    def grow(self, graph, pool, most, depth):
        pool = list(pool)
        for _ in range(self.draw(st.integers(1, most))):
            kind = self.draw(st.sampled_from(KINDS if depth else KINDS[:-2]))
            pool.append(self.node(graph, kind, pool, depth))
        return pool

    def node(self, graph, kind, pool, depth):
        def add(op, *inputs, **attributes):
            values = [x if x is None or isinstance(x, Value) else Value.of(x) for x in inputs]
            return graph.add_node(op, values, attributes).output

        def pick(options=pool):
            return self.draw(st.sampled_from(options))

        if kind == "unary":
            return add(pick(["Sin", "Tanh", "Softmax", "Identity"]), pick())
        if kind == "binary":
            return add(pick(["Add", "Mul"]), pick(), add("Tanh", pick()))
        if kind == "product":
            return add("MatMul", pick(), self.weights)
        if kind == "bias":
            return add("Add", pick(), add(pick(["Sin", "Identity"]), pick(self.biases)))
        if kind == "reshape":
            return add("Reshape", pick(), add("Concat", add("Shape", pick(), end=1), [WIDTH], axis=0))
        if kind == "scale":
            return add("Mul", pick(), add("Cast", add("Gather", add("Shape", pick()), 0), to=DType.FLOAT))
        if kind == "If":
            branches = {name: Graph(name, parent=graph) for name in ("then_branch", "else_branch")}
            for body in branches.values():
                body.set_outputs([self.grow(body, pool, 2, depth - 1)[-1]])
            condition = add("Greater", add("ReduceSum", pick(pool[:2]), keepdims=0), np.float32(0))
            return add("If", condition, **branches)
        body = Graph("body", parent=graph)
        body.add_input("trip", TensorType(DType.INT64, ()))
        going, state = body.add_input("going", TensorType(DType.BOOL, ())), body.add_input("state", ROWS)
        result = body.add_node("Tanh", [self.grow(body, [*pool, state], 3, depth - 1)[-1]]).output
        body.set_outputs([going, pick([result, state])])
        return add("Loop", pick([0, 1, 2]), None, pick(), body=body)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sets(st.sampled_from(OPS.split())))
def test_any_split_between_host_and_device(data, lacks):
    random = RandomGraph(data.draw)
    feed_sets = [{name: random.tensor(rows, WIDTH).numpy() for name in "xy"} for rows in (1, 2)]
    feed_sets[1]["default"] = random.tensor(WIDTH).numpy()
    session = assert_matches_cpu(StrictProvider(lacks), Model(random.graph), *feed_sets)  # its kernels check the sides

    graph = session._executor.model.graph
    copies = [node for node in graph.walk() if is_copy(node)]
    assert max(Counter((node.op, node.operands[0]) for node in copies).values(), default=1) == 1
    assert not any(node.operands[0].producer in copies or node.operands[0].constant for node in copies)
    assert not insert_copies(graph, session._resolved)
    if not any(node.bodies for node in graph):  # then nothing crosses but through a copy node, a feed or a fetch
        assert session.get_copy_stats().copies <= len(copies) + len(graph.inputs) + len(graph.outputs)
