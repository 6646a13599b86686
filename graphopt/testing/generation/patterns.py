"""Instances of a rule's own pattern. What the pattern leaves open is filled in by the operators' recipes."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphopt.builder.settings import setting_slots
from graphopt.ir import DType, Value
from graphopt.ir.registry import operators_with
from graphopt.ir.traits import Trait
from graphopt.ops.call import Call
from graphopt.ops.samplers.arrays import filled, notable_array
from graphopt.ops.samplers.base import ALL_RANKS, NUMBERS, Operand, Reject, Size
from graphopt.rewrite import PatternRule
from graphopt.rewrite.pattern import Among, Const, Either, Literal, Maybe, OpPattern, Output, Pattern, Var, Wrapper
from graphopt.testing.case import Case
from graphopt.testing.generation.builder import ModelGenerator
from graphopt.testing.generation.graphs import some_operators
from graphopt.testing.generation.recipes import recipe_for
from graphopt.testing.generation.scope import ANYTHING, Scope

_TRIES = 6


def pattern_case(rng: random.Random, rule: PatternRule, scope: Scope = ANYTHING) -> Case | None:
    for _ in range(_TRIES):
        opset = scope.opset(rng, rule.opset)
        builder = ModelGenerator(rng, opset, dynamic=rng.random() < 0.5, domains=rule.domains, scope=scope)
        with contextlib.suppress(Reject):
            root = _Instance(builder).build(rule.pattern, None, None)
            results = root.producer.outputs if root.producer else ()
            if results and all(value in builder.pool for value in results):
                return builder.finish(results)
    return None


class _Instance:
    def __init__(self, builder: ModelGenerator) -> None:
        self.b = builder
        self.bound: dict[Pattern, Value] = {}
        self._chosen: list[str] = []

    def build(self, pattern: Pattern, dtype: DType | None, shape: Sequence[Size] | None) -> Value:
        """A value that matches. Its type and shape are wishes, which leaves follow and operators pass on."""
        if pattern not in self.bound or isinstance(pattern, Literal):
            self.bound[pattern] = self._fresh(pattern, dtype, shape)
        return self.bound[pattern]

    def _fresh(self, pattern: Pattern, dtype: DType | None, shape: Sequence[Size] | None) -> Value:
        b = self.b
        if isinstance(pattern, OpPattern):
            return self._node(pattern, dtype, shape)
        if isinstance(pattern, Output):
            node = self.build(pattern.node, dtype, shape).producer
            if node is None or pattern.index >= len(node.outputs):
                raise Reject
            return node.outputs[pattern.index]
        if isinstance(pattern, Either | Wrapper):
            return self.build(self._resolved(pattern), dtype, shape)
        dtype = dtype or b.rng.choice(b.scope.dtypes(NUMBERS, DType))
        shape = b.random_shape(b.rng.choice(ALL_RANKS)) if shape is None else shape
        if isinstance(pattern, Literal):
            return b.constant(filled(dtype, self._scalar_shape(shape), pattern.number))
        if isinstance(pattern, Const) and pattern.scalar:
            return b.constant(np.full(self._scalar_shape(shape), notable_array(b.rng, dtype, ())))
        if isinstance(pattern, Const):
            return b.constant(notable_array(b.rng, dtype, [size if isinstance(size, int) else 1 for size in shape]))
        return self._variable(dtype, shape)

    def _variable(self, dtype: DType, shape: Sequence[Size]) -> Value:
        """Mostly an input, and sometimes the result of a node, since guards look at where a value comes from."""
        b = self.b
        value = b.input(dtype, shape)
        return (b.chance(0.25) and b.grow(b.scope.operators or some_operators(b.rng), value)) or value

    def _scalar_shape(self, shape: Sequence[Size]) -> list[int]:
        return [size if isinstance(size, int) else 1 for size in shape] if self.b.chance(0.15) else []

    def _resolved(self, pattern: Pattern) -> Pattern:
        while isinstance(pattern, Either | Wrapper) and pattern not in self.bound:
            pattern = self.b.rng.choice(pattern.children)
        return pattern

    def _choose(self, ops: frozenset[str]) -> str:
        """Often one that was chosen before, since rules about two nodes mostly want them alike."""
        earlier = [op for op in self._chosen if op in ops]
        self._chosen.append(self.b.rng.choice(earlier if earlier and self.b.chance(0.6) else sorted(ops)))
        return self._chosen[-1]

    def _node(self, pattern: OpPattern[Any], dtype: DType | None, shape: Sequence[Size] | None) -> Value:
        b = self.b
        op = self._choose(pattern.ops)
        recipe = recipe_for(b, op)
        operands = [None if type(part) is Maybe and b.chance(0.5) else part for part in pattern.operands]
        anchor = _anchor(op, operands)
        part = operands[anchor] if operands else None
        dtypes = recipe.dtypes
        if dtype is None or dtype not in dtypes or op in ("Cast", "CastLike"):
            dtype = b.rng.choice(dtypes if b.chance(0.6) else sorted(set(dtypes)))  # guards are about the rare ones
        if recipe.shape is not None:
            shape = recipe.shape
        elif shape is None or len(shape) not in recipe.ranks:
            shape = b.random_shape(b.rng.choice(recipe.ranks))
        if part is not None and recipe.is_indirect and op != "Where":
            part = None
        x = self._variable(dtype, shape) if part is None else self.build(part, dtype, shape)
        if x not in b.pool and x.initializer is None:  # a sequence, which no recipe starts from
            raise Reject
        if b.dtype(x) not in dtypes or b.rank(x) not in recipe.ranks:
            raise Reject
        call = recipe.complete(b, op, x)
        inputs = call.inputs
        if operands and type(operands[0]) is not Among:
            inputs = self._inputs(op, call, operands, x, anchor if part is not None else -1)
        if op in operators_with(Trait.COMMUTATIVE) and b.chance(0.3):
            inputs.reverse()
        return b.add(op, *inputs, outputs=call.outputs, **(call.settings | _as_settings(pattern)))

    def _inputs(self, op: str, call: Call, operands: list[Pattern | None], x: Value, anchor: int) -> list[Operand]:
        """The recipe's inputs, with the pattern's operands in their places."""
        b = self.b
        schema = b.schema(op)
        proposed = list(call.inputs)
        if anchor >= 0 and op in operators_with(Trait.BROADCASTING) | {"Concat"}:
            proposed = [item for item in proposed if item is not x] or [x]
            proposed.insert(anchor, x)
        for name, slot in setting_slots(op, schema).items():
            if slot < len(operands):
                proposed += [None] * (slot + 1 - len(proposed))
                proposed[slot] = call.settings.pop(name, proposed[slot])
        proposed += [None] * (len(operands) - len(proposed))
        inputs = [x if slot == anchor else self._operand(part, proposed[slot], x) for slot, part in enumerate(operands)]
        for slot in range(len(operands), len(proposed)):
            parameter = schema.input(slot)
            if parameter and not (parameter.optional or parameter.variadic):
                inputs.append(proposed[slot])
        return inputs

    def _operand(self, part: Pattern | None, proposed: Operand, x: Value) -> Operand:
        if part is None:
            return None
        b, chosen = self.b, self._resolved(part)
        offer = proposed if proposed is None or isinstance(proposed, Value) else b.constant(proposed)
        if offer is not None and chosen not in self.bound:
            takes_constant = isinstance(chosen, Const) and not chosen.scalar and offer.constant is not None
            if takes_constant or isinstance(chosen, Var):
                self.bound[chosen] = self.bound[part] = offer
                return offer
        like = offer if offer is not None and (offer in b.pool or offer.initializer) else x
        shape = b.shape(x if isinstance(chosen, OpPattern) and not b.rank(like) else like)
        self.bound[part] = value = self.build(chosen, b.dtype(like), shape)
        return value


def _anchor(op: str, operands: Sequence[Pattern | None]) -> int:
    """The operand that the others are fitted to: the first, or for a symmetric operator the one that says the most."""
    if op not in operators_with(Trait.BROADCASTING) or op == "Pow" or not operands:
        return 0
    slots = range(op == "Where" and len(operands) > 1, len(operands))
    return max(slots, key=lambda slot: _weight(operands[slot]))


def _weight(pattern: Pattern | None) -> int:
    parts = list(pattern.walk()) if pattern else []
    return sum(2 * isinstance(part, OpPattern) + isinstance(part, Var) for part in parts)


def _as_settings(pattern: OpPattern[Any]) -> dict[str, Any]:
    return {name: list(item) if isinstance(item, tuple) else item for name, item in pattern.attributes.items()}
