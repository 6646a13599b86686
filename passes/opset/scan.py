"""The first Scan, whose inputs and outputs all have a batch axis in front."""

from graphopt.ir import Graph, TensorType, Type, clone_graph, dims
from graphopt.passes.opset.site import Site


def unbatch_scan(site: Site) -> None:
    """Make it a Scan over the batch, around a Scan over the sequence."""
    node = site.node
    if node.input(0) is not None:
        raise site.refusal("later versions have no sequence_lens")
    body: Graph = site.attribute("body")
    scanned = site.attribute("num_scan_inputs")
    states = len(body.inputs) - scanned

    outer = Graph(f"{body.name}_batch", parent=node.graph)
    items = [outer.add_input("", _item_type(value.declared, slot >= states)) for slot, value in enumerate(body.inputs)]
    settings = {"num_scan_inputs": scanned, "scan_input_directions": node.attributes.get("directions")}
    inner = outer.add_node("Scan", items, {"body": clone_graph(body, outer), **settings}, outputs=len(body.outputs))
    for slot, (result, step) in enumerate(zip(inner.outputs, body.outputs, strict=True)):
        result.declared = _item_type(step.declared, slot >= states)
    outer.set_outputs(inner.outputs)

    site.set(body=outer, num_scan_inputs=len(items), directions=None)
    node.graph.set_inputs(node, node.inputs[1:])


def _item_type(step: Type | None, is_sequence: bool) -> Type | None:
    """The type for one item of the batch, given that for one step."""
    if is_sequence and isinstance(step, TensorType) and step.shape is not None:
        return TensorType(step.dtype, (dims.unknown(), *step.shape))
    return step
