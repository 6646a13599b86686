"""What the built-in passes are made of, used as a plugin would use it."""

import numpy as np
import pytest

import graphopt
from graphopt.ir import dims
from graphopt.rewrite import RuleSet, node_rule, sweep_rule
from graphopt.runtime import Evaluator, FeedSampler, evaluate_node

MODEL = b"""
    <ir_version: 10, opset_import: ["" : 21]>
    g (float[N] x) => (float[N] y) <float two = {2}> { a = Mul(x, x) b = Mul(a, two) y = Neg(b) }"""

N, M = dims.unknown("n"), dims.unknown("m")


def test_a_sweep_comes_after_late_rules_which_may_ask_for_a_constant():
    seen = []

    @sweep_rule("Mul")
    def all_products(nodes, rewriter):
        seen.append([node.output.name for node in nodes])

    @node_rule("Mul", late=True, with_constant=True)
    def scalings(node, rewriter):
        seen.append(node.output.name)

    graphopt.PassManager([RuleSet([all_products, scalings])]).run(graphopt.load(MODEL))
    assert seen == ["b", ["a", "b"]]


def test_state_is_shared_by_the_passes_of_one_run_only():
    lengths = []

    def remember(model, context):
        context.state(list).append(model)
        lengths.append(len(context.state(list)))

    manager = graphopt.PassManager([remember, remember])
    manager.run(graphopt.load(MODEL))
    manager.run(graphopt.load(MODEL))
    assert lengths == [1, 2, 1, 2]


def test_a_pass_can_compute_a_model_and_a_node():
    model = graphopt.load(MODEL)
    feeds = FeedSampler(model).sample()
    np.testing.assert_allclose(Evaluator(model).run(feeds)[0], -2 * feeds["x"] ** 2)
    assert evaluate_node(model.graph.nodes[-1], [np.float32([3])], max_steps=1, max_elements=1)[0].tolist() == [-3]


@pytest.mark.parametrize(
    ("dim", "parts"),
    [
        (3, None),
        (N, None),
        (N + 1, ("+", (N, 1))),
        (N + M, ("+", (N, M))),
        (5 - N, ("-", (5, N))),
        (2 * N + 2 * M, ("*", (N + M, 2))),
        (N // 2, ("//", (N, 2))),
        (dims.minimum(N, 512), ("min", (N, 512))),
    ],
)
def test_a_dimension_is_taken_apart_at_its_last_operation(dim, parts):
    assert dims.decompose(dim) == parts


def test_a_linear_dimension_has_one_base():
    assert [dims.as_linear(dim) for dim in (7, 3 * N * M + 1, N + M)] == [(None, 0, 7), (N * M, 3, 1), None]
