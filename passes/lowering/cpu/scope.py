"""Where lowering may happen."""

from graphopt.ir import Graph, Model
from graphopt.runtime.executor.control_flow import CONTROL_FLOW


def executed_graphs(model: Model) -> list[Graph]:
    """The main graph and the bodies of control flow. Any other body may yet be handed to onnx, as standard ONNX."""
    graphs = [model.graph]
    for graph in graphs:
        graphs += (body for node in graph.nodes if node.op in CONTROL_FLOW for body in node.bodies)
    return graphs
