"""Experimental operators that the standard removed at opset 10. onnxruntime runs them only before that."""

from graphopt.ir import DType, TensorType, Value
from graphopt.ops import build_expansion
from graphopt.passes.opset.expansions import fresh_inference
from graphopt.passes.opset.site import Adapter, Site
from graphopt.rewrite import Skip


def _expand(site: Site) -> None:
    """Write out the operator's definition."""
    node = site.node
    for name in node.attributes:
        site.attribute(name)  # refuses one that each call of a function sets
    if problem := node.graph.registry.why_undefined(node):
        raise site.refusal(f"it {problem}")
    source = node.operands[0]
    try:
        # Inside a function the type is unknown, but onnxruntime allows only float.
        expansion = build_expansion(node, fresh_inference(), [TensorType(source.dtype or DType.FLOAT)])
    except Skip as reason:
        raise site.refusal(str(reason)) from None
    copies: dict[Value | None, Value] = {expansion.inputs[0]: source}
    for inner in expansion.graph:
        inputs = [copies.get(value) or site.add("Constant", value=value.constant) for value in inner.operands]
        copies[inner.output] = site.add(inner.op, *inputs, **inner.attributes)
    site.replace(copies[expansion.outputs[0]])


def _dynamic_slice(site: Site) -> None:
    site.replace(site.add("Slice", *site.node.inputs))


EXPERIMENTAL: dict[str, Adapter] = {
    **dict.fromkeys(("Affine", "Crop", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"), _expand),
    "DynamicSlice": _dynamic_slice,
}
