"""Graph algorithms, and what the store assumes of networkx."""

import random

import networkx as nx
import pytest

import graphopt
from graphopt.analysis import critical_path, cut_points, dominators, node_graph, partition
from graphopt.manager.target import Target
from graphopt.testing.generation.graphs import random_case

DIAMOND = b"""<ir_version: 10, opset_import: ["" : 21]> g (float[4, 4] x, bool flag) => (float[4, 4] y) {
    a = Neg(x) b = MatMul(a, a) c = Exp(a) d = Abs(c) e = Add(b, d)
    y = If(flag) <then_branch = t () => (o) { o = Relu(e) }, else_branch = f () => (o) { o = Erf(e) }> }"""


def results(nodes):
    return "".join(node.output.name for node in nodes)


def graph():
    return graphopt.infer_shapes(graphopt.load(DIAMOND)).graph


def test_regions_are_convex():
    regions = partition(graph(), lambda node: node.op != "Exp")
    assert [results(region.nodes) for region in regions] == ["ab", "dey"]
    assert [value.name for value in regions[1].inputs] == ["c", "b", "flag"]
    assert [value.name for value in regions[0].outputs] == ["a", "b"]


def test_a_target_is_asked_about_bodies_too():
    regions = partition(graph(), Target(name="chip", without_operators=["Erf"]))
    assert [results(region.nodes) for region in regions] == ["abcde"]


@pytest.mark.parametrize("seed", range(30))
def test_contracting_the_regions_makes_no_cycle(seed):
    rng = random.Random(seed)
    found = random_case(seed, [rng.getrandbits(32) for _ in range(14)]).model.graph
    accepted = {node for node in found if rng.random() < 0.7}
    blocks = [set(region.nodes) for region in partition(found, accepted.__contains__)]
    assert set().union(*blocks) == accepted
    blocks += [{node} for node in found if node not in accepted]
    assert nx.is_directed_acyclic_graph(nx.quotient_graph(node_graph(found), blocks))


def test_dominators_and_cut_points():
    found = graph()
    assert {results([node]): last and results([last]) for node, last in dominators(found).items()} == {
        "a": None,
        "b": "a",
        "c": "a",
        "d": "c",
        "e": "a",
        "y": None,
    }
    assert cut_points(found) == []  # the flag goes around all
    found.set_outputs([found.add_node("Relu", [found.value("e")]).output])
    assert [value.name for value in cut_points(found)] == ["a", "e"]


def test_the_critical_path_goes_by_cost():
    assert results(critical_path(graph())) == "abey"
    assert results(critical_path(graph(), lambda node: 1)) == "acdey"


def test_the_copy_takes_attributes_and_can_be_written():
    copy = node_graph(found := graph())
    nx.set_node_attributes(copy, "red", "color")
    assert [value.name for value in copy.edges[found.nodes[4], found.nodes[5]]["values"]] == ["e"]
    assert nx.parse_graphml("\n".join(nx.generate_graphml(node_graph(found, by_name=True)))).number_of_edges() == 6


def test_networkx_reads_the_rows_that_the_store_writes():
    """The store writes `_node`, `_succ` and `_pred` itself, and its view takes them as `_adj`."""
    found = graph()
    view, rebuilt = found.networkx(), nx.DiGraph()
    for node in (*found.walk(), *(user for g in found.graphs() for value in g.outputs for user in value.users)):
        rebuilt.add_edges_from([*((value, node) for value in node.operands), *((node, v) for v in node.outputs)])
    tokens = {edge for edge in view.edges if edge not in rebuilt.edges}
    assert set(rebuilt.edges) <= set(view.edges) and {target.op for _, target in tokens} == {"If"}
    added = found.add_node("Neg", [found.value("a")])
    assert added in view.successors(found.value("a")) and list(view.predecessors(added)) == [found.value("a")]
    assert found.inputs[0] in nx.ancestors(view, added) and nx.is_directed_acyclic_graph(view.copy())
