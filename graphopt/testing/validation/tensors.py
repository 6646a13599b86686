"""Symbolic execution: sizes are integer terms, and data is one element that represents any."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import z3

from graphopt.ir import Array, DType, Model, Node, SparseTensor, Tensor, Value
from graphopt.ir.traits import Trait, is_pure
from graphopt.ir.value import MAX_CONTENTS
from graphopt.runtime.registry import find_kernel
from graphopt.testing.validation import scalars
from graphopt.testing.validation.element_ids import is_data_slot
from graphopt.testing.validation.scalars import Term, Unsupported, literal, sort_of

_SCANNED_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class SymbolicTensor:
    """A tensor. A short one has a term for each of its `items`; any other has an `element`."""

    dtype: DType
    shape: Sequence[Term]
    items: Array | None = None
    element: Term | None = None
    """An element, in terms of those elements of the inputs that broadcasting lines up with it."""
    base: Sequence[Term] | None = None
    """The shape in which they are lined up, if it has been reshaped since."""
    is_uniform: bool = False
    """Whether `element` is the same everywhere."""

    @staticmethod
    def listing(dtype: DType, terms: Iterable[Term], shape: Sequence[int]) -> SymbolicTensor:
        items = np.empty(math.prod(shape), object)
        for index, term in enumerate(terms):
            items[index] = z3.simplify(term)
        is_uniform = items.size > 0 and all(item.eq(items[0]) for item in items)
        element = items[0] if is_uniform else None
        return SymbolicTensor(dtype, list(map(z3.IntVal, shape)), items.reshape(shape), element, is_uniform=is_uniform)

    def listed(self) -> Array | None:
        """Its items, also if it is short and uniform."""
        shape = _numbers(self.shape) if self.items is None and self.is_uniform else None
        if shape is None or not 0 <= math.prod(shape) <= MAX_CONTENTS or min(shape, default=0) < 0:
            return self.items
        return SymbolicTensor.listing(self.dtype, [self.element] * math.prod(shape), shape).items


class Variables:
    """Those that both sides of a claim share."""

    def __init__(self) -> None:
        self.assumptions: list[Term] = []
        self._made: dict[object, tuple[Term, object]] = {}

    def named(self, key: object, dtype: DType, keep: object = None) -> Term:
        """`keep` holds the terms whose ids are in the key, since z3 reuses the id of a freed one."""
        if key not in self._made:
            variable = z3.Const(f"element{len(self._made)}", sort_of(dtype))
            self.assumptions += [scalars.in_range(variable, dtype)] if dtype.is_integer else []
            self._made[key] = variable, keep
        return self._made[key][0]

    def constant(self, tensor: Tensor) -> SymbolicTensor:
        """A long one with several numbers is taken for any data, which claims more."""
        dtype, shape = tensor.dtype, list(map(z3.IntVal, tensor.shape))
        sort_of(dtype)
        if tensor.size <= (MAX_CONTENTS if not dtype.is_float else 8):
            return SymbolicTensor.listing(dtype, (literal(item, dtype) for item in tensor.numpy().flat), tensor.shape)
        if tensor.size <= _SCANNED_ELEMENTS and not isinstance(tensor, SparseTensor):
            array = tensor.numpy()
            if array.tobytes() == np.full_like(array, array.flat[0]).tobytes():
                return SymbolicTensor(dtype, shape, element=literal(array.flat[0], dtype), is_uniform=True)
        return SymbolicTensor(dtype, shape, element=self.named(tensor, dtype))

    def element_of(self, tensor: SymbolicTensor) -> Term:
        """A reshaped or a listed tensor lines up with nothing, and so becomes a variable of its own."""
        if tensor.element is not None and tensor.base is None:
            return tensor.element
        if tensor.element is None and tensor.items is None:
            raise Unsupported
        data = list(tensor.items.flat) if tensor.items is not None else [tensor.element]
        parts = [[z3.simplify(term) for term in part] for part in (data, tensor.base or (), tensor.shape)]
        key = tensor.dtype, *(tuple(term.get_id() for term in part) for part in parts)
        return self.named(key, tensor.dtype, parts)


class Execution:
    """One side of a claim. Raises Unsupported at a node that has no encoding."""

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, SymbolicTensor],
        variables: Variables,
        hints: Sequence[SymbolicTensor] = (),
    ) -> None:
        """`hints` are the results that are expected. They save the solver a division."""
        self.needs: list[Term] = []
        """What must hold for it to run."""
        self.definitions: list[Term] = []
        """Of the variables that it brings in."""
        self._variables = variables
        graph = model.graph
        self._hints = dict(zip(graph.outputs, hints, strict=False))
        values: dict[Value, SymbolicTensor] = {value: inputs[value.name] for value in graph.inputs}
        values.update(
            {value: variables.constant(value.initializer) for value in graph.initializers if value.initializer}
        )
        for node in graph:
            if node.bodies or not node.inputs or not node.is_standard or not is_pure(node) or node.opset < 8:
                raise Unsupported
            values.update(
                zip(
                    node.outputs,
                    self._run(node, [values[value] if value else None for value in node.inputs]),
                    strict=False,
                )
            )
        if not values.keys() >= set(graph.outputs):
            raise Unsupported
        self.outputs = [values[value] for value in graph.outputs]

    def _run(self, node: Node, operands: Sequence[SymbolicTensor | None]) -> Sequence[SymbolicTensor]:
        first, traits = _present(operands[0]), node.traits
        if node.op == "Identity":
            return [first]
        if node.op == "Shape":
            sizes = first.shape[node.get("start", 0) : node.get("end")]
            return [SymbolicTensor.listing(DType.INT64, sizes, [len(sizes)])]
        if node.op == "Size":
            return [SymbolicTensor.listing(DType.INT64, [_product(first.shape)], [])]
        if Trait.ELEMENTWISE in traits or Trait.BROADCASTING in traits or node.op in ("Clip", "CastLike"):
            return [self._elementwise(node, operands)]
        if Trait.COPYING in traits and (moved := self._moved_items(node, operands)):
            return moved
        if (
            node.op == "ReduceProd"
            and first.dtype.is_integer
            and len(first.shape) == 1
            and not node.get("noop_with_empty_axes")
        ):
            total = scalars.wrapped(_product(_vector(first)), first.dtype)
            return [SymbolicTensor.listing(first.dtype, [total], [1] * node.get("keepdims"))]
        if node.op == "ConstantOfShape":
            fill = self._variables.constant(node.get("value") or Tensor(np.zeros(1, np.float32)))
            return [SymbolicTensor(fill.dtype, self._sizes(first), element=fill.element, is_uniform=True)]
        if node.op == "Expand":
            shape = self._broadcast([first.shape, self._sizes(_present(operands[1]))])
            return [
                SymbolicTensor(
                    first.dtype, shape, element=self._variables.element_of(first), is_uniform=first.is_uniform
                )
            ]
        if Trait.RESHAPING in traits:
            shape = self._new_shape(node, first.shape, operands[1] if len(operands) > 1 else None)
            if first.is_uniform:
                return [replace(first, shape=shape, items=None)]
            element = self._variables.element_of(first) if first.element is None else first.element
            return [
                SymbolicTensor(
                    first.dtype, shape, element=element, base=first.shape if first.base is None else first.base
                )
            ]
        raise Unsupported

    def _elementwise(self, node: Node, operands: Sequence[SymbolicTensor | None]) -> SymbolicTensor:
        dtypes = [item.dtype if item else DType.UNDEFINED for item in operands]
        dtype = _result_type(node, dtypes)
        operands = operands[:1] if node.op == "CastLike" else operands
        given = [item for item in operands if item]
        if node.op == "Clip" and any(bound.shape for bound in given[1:]):
            raise Unsupported

        def apply(terms: Iterable[Term]) -> Term:
            rest = iter(terms)
            return scalars.apply(node, [item and next(rest) for item in operands], dtypes, dtype, self.needs)

        listed = [items for item in given if (items := item.listed()) is not None]
        if len(listed) == len(given):
            try:
                lined_up = np.broadcast(*listed)
            except ValueError:
                raise Unsupported from None
            if lined_up.size > 4 * MAX_CONTENTS:
                raise Unsupported
            return SymbolicTensor.listing(dtype, map(apply, lined_up), lined_up.shape)
        shape = self._broadcast([item.shape for item in given])
        before = len(self.needs)
        element = apply(map(self._variables.element_of, given))
        self.needs[before:] = [z3.Or(need, *(size == 0 for size in shape)) for need in self.needs[before:]]
        return SymbolicTensor(dtype, shape, element=element, is_uniform=all(item.is_uniform for item in given))

    def _moved_items(self, node: Node, operands: Sequence[SymbolicTensor | None]) -> list[SymbolicTensor] | None:
        """The node's own kernel moves the numbers of the items, if its other operands are constant."""
        terms: list[Term] = [None]
        arguments: list[Array | None] = []
        dtype, definition = DType.UNDEFINED, node.definition
        sizing = (*definition.size_inputs, *definition.factor_inputs) if definition else ()
        for slot, operand in enumerate(operands):
            items = operand.listed() if operand else None
            if operand is None:
                arguments.append(None)
            elif items is None:
                return None
            elif is_data_slot(node, slot):
                arguments.append(np.arange(len(terms), len(terms) + items.size).reshape(items.shape))
                terms += list(items.flat)
                dtype = operand.dtype
            elif operand.dtype.is_integer and (numbers := _numbers(items.flat)) is not None:
                arguments.append(np.array(numbers, operand.dtype.numpy).reshape(items.shape))
                if slot in sizing and math.prod(max(abs(number), 1) for number in numbers) > MAX_CONTENTS:
                    return None
            else:
                return None
        kernel = find_kernel(node)
        if kernel is None or "value" in node.attributes:  # an old Pad would put that among the numbers
            return None
        terms[0] = literal(0, dtype)
        try:
            moved = kernel.bind(node)(*arguments)
        except (ValueError, IndexError):
            raise Unsupported from None
        results = [np.asarray(result) for result in (moved if isinstance(moved, tuple) else (moved,))]
        return [
            SymbolicTensor.listing(dtype, (terms[index] for index in result.flat), result.shape) for result in results
        ]

    def _sizes(self, tensor: SymbolicTensor) -> list[Term]:
        sizes = _vector(tensor)
        self.needs += [size >= 0 for size in sizes]
        return sizes

    def _broadcast(self, shapes: Sequence[Sequence[Term]]) -> list[Term]:
        def pair(a: Term, b: Term) -> Term:
            if a.eq(b):
                return a
            self.needs.append(z3.Or(a == b, a == 1, b == 1))
            return z3.simplify(z3.If(a == 1, b, a))

        rank = max(map(len, shapes))
        padded = [[*[z3.IntVal(1)] * (rank - len(shape)), *shape] for shape in shapes]
        return [functools.reduce(pair, sizes) for sizes in zip(*padded, strict=True)]

    def _new_shape(self, node: Node, shape: Sequence[Term], operand: SymbolicTensor | None) -> list[Term]:
        if node.op == "Reshape":
            return self._reshaped(node, shape, _vector(_present(operand)))
        if node.op == "Flatten":
            axis = node.get("axis")
            if not -len(shape) <= axis <= len(shape):
                raise Unsupported
            return [_product(shape[:axis]), _product(shape[axis:])]
        axes = _numbers(_vector(operand)) if operand else node.get("axes")
        rank = len(shape) + len(axes or ()) * (node.op == "Unsqueeze")
        if (
            not axes
            or not all(-rank <= axis < rank for axis in axes)
            or len({axis % rank for axis in axes}) < len(axes)
        ):
            raise Unsupported
        chosen = {axis % rank for axis in axes}
        if node.op == "Unsqueeze":
            rest = iter(shape)
            return [z3.IntVal(1) if axis in chosen else next(rest) for axis in range(rank)]
        if node.op != "Squeeze":
            raise Unsupported
        self.needs += [shape[axis] == 1 for axis in chosen]
        return [size for axis, size in enumerate(shape) if axis not in chosen]

    def _reshaped(self, node: Node, shape: Sequence[Term], target: Sequence[Term]) -> list[Term]:
        hint = self._hints.get(node.output)
        sizes = []
        for axis, size in enumerate(target):
            if node.get("allowzero"):
                sizes.append(size)
            elif axis < len(shape):
                sizes.append(z3.If(size == 0, shape[axis], size))
            else:
                self.needs.append(size != 0)
                sizes.append(size)
        inferred = [size == -1 for size in target]
        known = _product([z3.If(is_inferred, 1, size) for is_inferred, size in zip(inferred, sizes, strict=True)])
        total = _product(shape)
        if hint is not None and len(hint.shape) == len(target):
            guesses = hint.shape
        else:
            guesses = [quotient := z3.FreshInt()] * len(target)
            if not z3.is_false(z3.simplify(z3.Or(*inferred))):
                self.definitions.append(z3.Implies(z3.And(known > 0, total % known == 0), quotient * known == total))
        result = [z3.simplify(z3.If(*choice)) for choice in zip(inferred, guesses, sizes, strict=True)]
        self.needs += [size >= 0 for size in result]
        self.needs += [z3.Implies(z3.Or(*inferred), known != 0), _product(result) == total]
        self.needs += [z3.Not(z3.And(a, b)) for index, a in enumerate(inferred) for b in inferred[:index]]
        return result


def _result_type(node: Node, dtypes: Sequence[DType]) -> DType:
    schema = node.schema
    assert schema is not None
    if node.op == "Cast":
        return DType(node.get("to"))
    by_name: dict[str, DType] = {}
    for slot, dtype in enumerate(dtypes):
        parameter = schema.input(slot)
        if dtype and (
            parameter is None
            or dtype not in parameter.dtypes
            or by_name.setdefault(parameter.type_name, dtype) is not dtype
        ):
            raise Unsupported
    result = schema.outputs[0]
    if result.type_name in by_name:
        return by_name[result.type_name]
    if len(result.dtypes) != 1:
        raise Unsupported
    return next(iter(result.dtypes))


def _present(operand: SymbolicTensor | None) -> SymbolicTensor:
    if operand is None:
        raise Unsupported
    return operand


def _vector(tensor: SymbolicTensor) -> list[Term]:
    items = tensor.listed()
    if items is None or items.ndim != 1 or not tensor.dtype.is_integer:
        raise Unsupported
    return list(items)


def _numbers(terms: Iterable[Term]) -> list[int] | None:
    simple = [z3.simplify(term) for term in terms]
    return [term.as_long() for term in simple] if all(map(z3.is_int_value, simple)) else None


def _product(terms: Sequence[Term]) -> Term:
    return z3.simplify(z3.Product(*terms)) if terms else z3.IntVal(1)
