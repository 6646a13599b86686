"""Sequences and optionals. The type of a sequence's element is what all of its elements have in common."""

import functools

from graphopt.ir import Dim, DType, Node, OptionalType, SequenceType, TensorType, Type
from graphopt.ir.axes import normalize_axis
from graphopt.shapes.context import ShapeContext, Unknown
from graphopt.shapes.recording import VARIES, either, forget_sizes


def _element(node: Node) -> Type | None:
    sequence = node.operands[0].type
    if not isinstance(sequence, SequenceType):
        raise Unknown
    return sequence.element


def identity(node: Node, context: ShapeContext) -> list[Type | None]:
    return [node.operands[0].type]


def sequence_empty(node: Node, context: ShapeContext) -> list[Type]:
    return [SequenceType(TensorType(DType(node.get("dtype") or DType.FLOAT)))]


def sequence_construct(node: Node, context: ShapeContext) -> list[Type]:
    return [SequenceType(functools.reduce(either, [value.type for value in node.operands]))]


def sequence_insert(node: Node, context: ShapeContext) -> list[Type]:
    source, added = node.operands[0].producer, node.operands[1].type
    return [SequenceType(added if source and source.op == "SequenceEmpty" else either(_element(node), added))]


def sequence_at(node: Node, context: ShapeContext) -> list[Type | None]:
    source, position = node.operands[0].producer, node.operands[1].ints
    if source and position:
        if source.op == "SequenceConstruct":
            return [source.operands[position[0]].type]
        if source.op == "SplitToSequence" and (split := source.input(1)) and split.rank == 1 and split.contents:
            return [_piece(source, split.contents[position[0]])]
    return [_element(node)]


def _piece(node: Node, length: Dim | None) -> TensorType:
    """The type of a piece that SplitToSequence cuts; with a length of None, the axis is dropped."""
    data = node.operands[0]
    if data.shape is None:
        return TensorType(data.dtype)
    axis = normalize_axis(node.get("axis"), len(data.shape))
    return TensorType(data.dtype, (*data.shape[:axis], *([] if length is None else [length]), *data.shape[axis + 1 :]))


def split_to_sequence(node: Node, context: ShapeContext) -> list[Type]:
    source, split = node.operands[0].shape, node.input(1)
    if split is None:
        return [SequenceType(_piece(node, 1 if node.get("keepdims") else None))]
    if not node.get("keepdims") and split.rank != 1:
        # The standard ignores `keepdims` here. onnxruntime drops the axis, and PyTorch's `unbind` relies on that.
        context.dispute(node)
        return [SequenceType(_piece(node, None) if split.rank == 0 else TensorType(node.operands[0].dtype))]
    length: Dim = VARIES
    if split.contents and len(set(split.contents)) == 1:
        chunk = split.contents[0]
        if split.rank == 1 or (source and source[node.get("axis")] % chunk == 0):
            length = chunk
    return [SequenceType(_piece(node, length))]


def concat_from_sequence(node: Node, context: ShapeContext) -> list[Type | None]:
    element = _element(node)
    if not isinstance(element, TensorType) or element.shape is None:
        return [element]
    stacking = node.get("new_axis")
    axis = normalize_axis(node.attributes["axis"], len(element.shape) + stacking)
    return [TensorType(element.dtype, (*element.shape[:axis], VARIES, *element.shape[axis + (not stacking) :]))]


def optional(node: Node, context: ShapeContext) -> list[Type]:
    content = node.input(0)
    return [OptionalType(content.type if content else forget_sizes(node.get("type"), keep_numbers=True))]


def optional_get_element(node: Node, context: ShapeContext) -> list[Type | None]:
    found = node.operands[0].type
    return [found.element if isinstance(found, OptionalType) else found]
