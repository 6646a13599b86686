"""Any sequence of edits, sensible or not, leaves a graph that is sound and can be saved."""

import contextlib

import networkx as nx
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import graphopt
from graphopt.errors import GraphError
from graphopt.ir import Graph, Model, Tensor, Value

PICK = st.integers(0, 40)
PICKS = st.lists(PICK, max_size=3)
NAME = st.sampled_from(["", "a", "b", "_1"])


pytestmark = pytest.mark.filterwarnings("ignore::graphopt.GraphoptWarning")  # of made-up operators, and no types


class RandomEdits(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.graph = Graph("g", opsets={"": 21})
        self.model = Model(self.graph)
        # Removed nodes and values stay in these lists: an edit that names one must be refused.
        self.values, self.nodes = [self.graph.add_input("x", None)], []
        self.add_node(0, [0], "a", 2)
        self.add_owner(0, [0, 1])
        self.graph.set_outputs([self.values[-1]])
        self.values[-1].name = "y"

    def value(self, pick):
        return self.values[pick % len(self.values)]

    def node(self, pick):
        return self.nodes[pick % len(self.nodes)]

    def scope(self, pick):
        graphs = self.graph.graphs()
        return graphs[pick % len(graphs)]

    def facts(self):
        return {node: (node.graph, node.inputs, node.outputs, node.bodies) for node in self.graph.walk()}

    @contextlib.contextmanager
    def attempt(self):
        before = self.facts(), set(self.graph.networkx().edges)
        try:
            yield
        except GraphError:
            assert (self.facts(), set(self.graph.networkx().edges)) == before

    def note(self, node):
        self.nodes.append(node)
        self.values += node.outputs

    def body(self, parent, picks):
        body = Graph("body", parent=parent)
        read = [value for value in map(self.value, picks) if body.sees(value)]
        self.note(first := body.add_node("Any", read))
        self.note(last := body.add_node("Any", [first.output, body.add_input("a", None)]))
        body.set_outputs(last.outputs)
        return body

    @rule(scope=PICK, inputs=PICKS, name=NAME, outputs=st.integers(1, 2))
    def add_node(self, scope, inputs, name, outputs):
        with self.attempt():
            self.note(self.scope(scope).add_node("Any", map(self.value, inputs), outputs=[name] * outputs, name=name))

    @rule(before=PICK, inputs=PICKS)
    def add_node_before(self, before, inputs):
        with self.attempt():
            self.note(self.graph.add_node("Any", map(self.value, inputs), before=self.node(before)))

    @rule(scope=PICK, reads=PICKS)
    def add_owner(self, scope, reads):
        parent = self.scope(scope)
        # At the end of a body, reading what comes after that body's owner could be a cycle.
        reads = [pick for pick in reads if self.is_earlier(self.value(pick), parent)]
        self.note(parent.add_node("Owner", [], {"body": self.body(parent, reads)}))

    def is_earlier(self, value, scope):
        while scope.owner is not None and scope.parent is not value.graph:
            scope = scope.parent
        return value.producer is None or scope.owner is None or value.producer.precedes(scope.owner)

    @rule(node=PICK)
    def drop_body(self, node):
        with self.attempt():
            self.graph.set_attributes(self.node(node), {"body": None})

    @rule(name=NAME)
    def new_constant(self, name):
        self.values.append(Value.of(np.float32(1), name=name))

    @rule(node=PICK, inputs=PICKS)
    def set_inputs(self, node, inputs):
        with self.attempt():
            self.graph.set_inputs(self.node(node), map(self.value, inputs))

    @rule(old=PICK, new=PICK)
    def replace_uses(self, old, new):
        with self.attempt():
            self.graph.replace_uses(self.value(old), self.value(new))

    @rule(node=PICK, before=PICK)
    def move(self, node, before):
        with self.attempt():
            self.graph.move(self.node(node), self.node(before))

    @rule(node=PICK)
    def remove(self, node):
        with self.attempt():
            self.graph.remove(self.node(node))

    @rule(node=PICK)
    def add_output(self, node):
        with self.attempt():
            self.values.append(self.graph.add_output(self.node(node)))

    @rule(node=PICK, values=PICKS)
    def remove_outputs(self, node, values):
        node = self.node(node)
        with self.attempt():
            self.graph.remove_outputs(node, [node.outputs[pick % len(node.outputs)] for pick in values if node.outputs])

    @rule(scope=PICK, values=PICKS, pin=st.booleans())
    def set_outputs(self, scope, values, pin):
        graph, chosen = self.scope(scope), [*map(self.value, values)]
        with self.attempt():
            graph.pin(chosen) if pin else graph.set_outputs(chosen)
            for value in chosen if graph is self.graph else ():
                value.name = f"out{self.values.index(value)}_{graph.edits}"

    @rule(value=PICK, parameter=PICK)
    def annotate(self, value, parameter):
        with self.attempt():
            self.graph.annotate(self.value(value), {"SCALE_TENSOR": self.value(parameter)})

    @rule(scope=PICK, value=PICK)
    def move_initializer(self, scope, value):
        with self.attempt():
            self.scope(scope).move_initializer(self.value(value))

    @rule(value=PICK, edit=st.sampled_from(["remove_initializer", "remove_input", "freeze_input"]))
    def edit_given_value(self, value, edit):
        with self.attempt():
            getattr(self.graph, edit)(self.value(value))

    @rule()
    def add_input_with_default(self):
        self.values.append(self.graph.add_input(f"in{len(self.values)}", None, Tensor(1)))

    @invariant()
    def is_sound(self):
        self.model.check()
        assert nx.is_directed_acyclic_graph(self.graph.networkx())

    def teardown(self):
        saved = self.model.to_proto()
        assert graphopt.load(saved).to_proto() == saved == self.model.copy().to_proto()


TestRandomEdits = RandomEdits.TestCase
TestRandomEdits.settings = settings(
    max_examples=100,
    phases=[Phase.generate],  # shrinking a sequence of edits takes minutes
    report_multiple_bugs=False,
    stateful_step_count=40,
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
