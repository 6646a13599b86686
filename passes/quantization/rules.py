"""Rules for models that are quantized already."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphopt.ir import DType, Node, Tensor, Value
from graphopt.ops import Trait, operators_with
from graphopt.passes.folding.evaluation import evaluate
from graphopt.rewrite import Ops, Rewriter, RuleSet, Skip, known, node_rule, require

_CONVERSIONS = ("DequantizeLinear", "QuantizeLinear")
_REARRANGING = (*sorted(operators_with(Trait.RESHAPING)), "Transpose", "Gather", "Slice")
_LONGEST_CHAIN = 4


@node_rule(*_REARRANGING)
def fold_into_integer_weight(node: Node, rewriter: Rewriter) -> None:
    """Transpose, reshape or cut a weight before it is dequantized, so that its layer reads a DequantizeLinear."""
    if (source := node.operands[0].producer) is None or source.op != "DequantizeLinear":
        return
    chain = _conversions_before(node)
    weight = chain[0].operands[0] if chain else node.operands[0]
    require(type(weight.constant) is Tensor and len(weight.users) == 1, "other nodes use the weight too")
    require(all(value.constant for value in node.operands[1:]), "how it rearranges is not constant")
    require(math.prod(known(node.output.static_shape)) <= known(weight.constant).size, "the weight would grow")
    op = rewriter.builder(node)
    result = _rearranged(node, weight)
    for conversion in chain:
        result = _converted_after(op, conversion, result, node)
    rewriter.replace(node, {node.output: result}, op, matched=chain)


@node_rule("Transpose")
def cancel_transposes_across_quantization(node: Node, rewriter: Rewriter) -> None:
    """Two Transposes cancel with a QuantizeLinear, a DequantizeLinear or both between them."""
    chain = _conversions_before(node)
    if not chain or (first := chain[0].operands[0].producer) is None or first.op != "Transpose":
        return
    inner = _permutation(first)
    require([inner[axis] for axis in _permutation(node)] == sorted(inner), "they do not cancel")
    op, result = rewriter.builder(node), first.operands[0]
    for conversion in chain:
        result = _converted_after(op, conversion, result, node)
    rewriter.replace(node, {node.output: result}, op, matched=[first, *chain])


@node_rule("QuantizeLinear")
def remove_repeated_quantization(second: Node, rewriter: Rewriter) -> None:
    """Integers that are dequantized, and quantized again with the same parameters, come back as they were."""
    if (first := second.operands[0].producer) is None or first.op != "DequantizeLinear":
        return
    dtype, scale = first.operands[0].dtype, known(first.operands[1].array, "the scale")
    require(dtype.is_integer and dtype.bits <= 16 and second.output.dtype is dtype, "the integers differ in type")
    in_float = scale.dtype == np.float32 and first.output.dtype is DType.FLOAT and not second.get("precision")
    require(in_float and np.all((np.abs(scale) > 1e-30) & (np.abs(scale) < 1e30)), "the round trip may round")
    for slot in (1, 2):
        a, b = (np.zeros(scale.shape) if v is None else known(v.array) for v in (first.input(slot), second.input(slot)))
        require(np.array_equal(a.ravel().astype(float), b.ravel().astype(float)), "the parameters differ")
    require(scale.size == 1 or _layout(first) == _layout(second), "the parameters are along other axes")
    rewriter.replace(second, {second.output: first.operands[0]}, matched=[first])


def _conversions_before(node: Node) -> list[Node]:
    """The QuantizeLinear and DequantizeLinear nodes that lead to this node alone, in order."""
    chain: list[Node] = []
    value = node.operands[0]
    while value.producer and value.producer.op in _CONVERSIONS and len(value.users) == 1:
        if len(chain) == _LONGEST_CHAIN:
            break
        chain.insert(0, value.producer)
        value = value.producer.operands[0]
    return chain


def _converted_after(op: Ops, conversion: Node, value: Value, move: Node) -> Value:
    """The conversion of a value that `move` has rearranged already."""
    parameters = conversion.inputs[1:]
    changes: dict[str, Any] = {}
    if conversion.operands[1].static_shape not in ((), (1,)):
        axis, block = _layout(conversion)
        if move.op == "Transpose":
            changes["axis"] = _permutation(move).index(axis)
            parameters = tuple(each and _rearranged(move, each) for each in parameters) if block else parameters
        else:
            require(Trait.RESHAPING in move.traits and not block, "the scales would have to be rearranged too")
            changes["axis"] = _axis_after_reshape(move, axis)
    return op.like(conversion, value, *parameters, **changes)


def _rearranged(move: Node, constant: Value) -> Value:
    if move.op == "Transpose":
        return Value.of(known(constant.array, "a parameter").transpose(_permutation(move)))
    if Trait.RESHAPING in move.traits:
        return Value.of(known(constant.constant).reshaped(known(move.output.static_shape)))
    cut = Node(move.graph, move.op_type, [constant, *move.inputs[1:]], move.attributes)
    return Value.of(evaluate([cut], cut.outputs, ())[0])


def _axis_after_reshape(move: Node, axis: int) -> int:
    before, after = known(move.operands[0].static_shape), known(move.output.static_shape)
    for candidate, size in enumerate(after):
        if size == before[axis] and math.prod(after[:candidate]) == math.prod(before[:axis]):
            return candidate
    raise Skip("the axis of the scales does not survive")


def _layout(conversion: Node) -> tuple[int, int]:
    """The axis of its scales, and their block size."""
    rank = known(conversion.operands[0].rank)
    axis = 0 if rank == 1 else conversion.get("axis", 1)
    require(-rank <= axis < rank, "its axis is out of range")
    return axis % rank, max(conversion.get("block_size", 0), 0)


def _permutation(transpose: Node) -> list[int]:
    return list(transpose.get("perm") or range(known(transpose.operands[0].rank))[::-1])


QUANTIZED = RuleSet(
    [fold_into_integer_weight, cancel_transposes_across_quantization, remove_repeated_quantization],
    name="quantized",
    doc="Simplify around QuantizeLinear and DequantizeLinear.",
)
