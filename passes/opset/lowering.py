"""Lowers an opset. Every node gets a plan first, so a model that cannot be lowered is left as it was."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from graphopt.errors import UnsupportedError, one_line, printable
from graphopt.ir import DType, Graph, Model, Node, Value, attribute_key
from graphopt.manager import Context
from graphopt.ops import Expansion, OperatorSchema, build_replacement, expansions_of, find_schema
from graphopt.passes.opset.down_adapters import STEPS
from graphopt.passes.opset.expansions import fresh_inference, inline
from graphopt.passes.opset.form import Form, Rewrite
from graphopt.passes.opset.widening import can_widen, widened
from graphopt.rewrite import Ops, Skip, require

_Plan: TypeAlias = Form | Expansion
_NOR = "; nor can it be expanded: "


class LoweringError(UnsupportedError):
    """`refusals` has every node that cannot be lowered, with the reason."""

    def __init__(self, target: int, refusals: Sequence[tuple[str, str]]) -> None:
        self.refusals = list(refusals)
        by_reason: dict[str, list[str]] = {}
        for node, reason in refusals:
            by_reason.setdefault(reason, []).append(node)
        lines = [f"{', '.join(nodes)}: {reason}" for reason, nodes in by_reason.items()]
        joint = " " if len(lines) == 1 else "\n  "
        super().__init__(f"cannot lower the model to opset {target}:{joint}{joint.join(lines)}")


def lower_model(model: Model, context: Context, target: int) -> None:
    """Lower the main graph and each function that is above the target."""
    context.infer_shapes()
    lowering, plans, refusals = OpsetLowering(target), {}, []
    places = {function.body: f" in function {printable(function.name)}" for function in model.functions.values()}
    for root in (root for root in model.roots() if root.opset > target):
        if root in places:
            _forget_facts(root)
        plans[root], refused = lowering.plan(root, lambda node: model.callee(node) is None)
        refusals += [(f"{node}{places.get(root, '')}", reason) for node, reason in refused]
    if refusals:
        raise LoweringError(target, refusals)
    for root, plan in plans.items():
        lowering.apply(root, plan)
        context.count("convert_opset", len(plan))
        if root in places:
            _initializers_to_nodes(root)


class OpsetLowering:
    """Takes nodes to one opset: by the steps of their operators, or else by their expansions."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.infer = fresh_inference()
        self._open: list[tuple[str, DType]] = []
        """The operators that are being expanded, which an expansion must not come back to."""

    def lowered(self, expansion: Expansion) -> Expansion:
        """An expansion, at the target. Raises Skip."""
        graph = expansion.graph
        if graph.opset <= self.target:
            require(graph.opset == self.target, f"it is written for opset {graph.opset}")
            return expansion
        plans, refusals = self.plan(graph)
        for node, reason in refusals:
            raise Skip(f"it would take {node.op} ({reason.partition(_NOR)[0]})")
        self.apply(graph, plans)
        return expansion.refreshed()

    def plan(
        self, root: Graph, where: Callable[[Node], bool] = bool
    ) -> tuple[dict[Node, _Plan], list[tuple[Node, str]]]:
        """What to do with each node that must change, and why it cannot be done for others."""
        plans, refusals = {}, []
        for node in root.walk():
            if not node.domain and node.is_standard and where(node):
                try:
                    if (plan := self._plan(node)) is not None:
                        plans[node] = plan
                except Skip as reason:
                    refusals.append((node, str(reason)))
        return plans, refusals

    def apply(self, root: Graph, plans: dict[Node, _Plan]) -> None:
        root.opsets[""] = self.target
        read = {value for node in plans for value in node.operands}
        # Last first, since a plan refers to the values that its node reads now.
        for node, plan in reversed(plans.items()):
            if isinstance(plan, Expansion):
                inline(plan, node)
            else:
                node.graph.remove_outputs(node, node.outputs[plan.outputs :])
                node.graph.set_inputs(node, plan.inputs)
                node.graph.set_attributes(node, {**dict.fromkeys(node.attributes), **plan.attributes})
        for value in read:
            if value.graph and not value.users and value.producer is None and value.constant is not None:
                value.graph.remove_initializer(value)

    def _plan(self, node: Node) -> _Plan | None:
        try:
            return self._by_steps(node)
        except Skip as refusal:
            reason = str(refusal)
        if (key := (node.op, node.operands[0].dtype if node.operands else DType.UNDEFINED)) in self._open:
            raise Skip(reason)
        self._open.append(key)
        try:
            failure = ""
            for build in self._replacements(node):
                try:
                    return self.lowered(build())
                except Skip as refusal:
                    failure = f"{_NOR}{refusal}"
            raise Skip(reason + failure)
        finally:
            self._open.pop()

    def _replacements(self, node: Node) -> Iterator[Callable[[], Expansion]]:
        if node.op == "Constant" and (tensor := node.output.constant) is not None:  # of a type that only weights had
            yield lambda: self._rewritten(node, [], lambda op: op.constant(tensor), self.target)
        if can_widen(node):
            yield lambda: self._rewritten(node, node.inputs, functools.partial(widened, node), node.opset)
        yield from expansions_of(node, self.infer, self.target)

    def _by_steps(self, node: Node) -> _Plan | None:
        schema = node.schema
        assert schema is not None
        # The version that onnxruntime has before opset 17 may fail to load before 11.
        require(node.op != "LayerNormalization" or self.target >= 11, "this operator needs opset 17")
        if schema is find_schema(node.op, self.target):
            return None
        form = Form(node, schema, list(node.inputs), dict(node.attributes), len(node.outputs), self.target)
        history = list(dict.fromkeys(filter(None, (find_schema(node.op, n + 1) for n in range(schema.since)))))
        while (since := history.pop().since) > self.target:
            try:
                rewrite = STEPS[node.op, since](form) if (node.op, since) in STEPS else None
            except (ArithmeticError, LookupError, ValueError) as problem:
                raise Skip(f"it is ill-formed: {one_line(problem)}") from problem
            if rewrite is not None:
                return self.lowered(self._rewritten(node, form.inputs, rewrite, since - 1))
            form.needs(history, "this operator")
            _drop_additions(form, history[-1])
            form.schema = history[-1]
        _check_types(form)
        is_same = form.inputs == list(node.inputs) and form.attributes == node.attributes
        return None if is_same and form.outputs == len(node.outputs) else form

    def _rewritten(self, node: Node, inputs: Sequence[Value | None], rewrite: Rewrite, opset: int) -> Expansion:
        return build_replacement(node, inputs, functools.partial(_results, rewrite), opset, self.infer)


def _results(rewrite: Rewrite, op: Ops, inputs: list[Value | None]) -> Sequence[Value]:
    results = rewrite(op, *inputs)
    return [results] if isinstance(results, Value) else results


def _drop_additions(form: Form, older: OperatorSchema) -> None:
    """Remove the attributes, inputs and outputs that the older version lacks. Each must be at its default."""
    form.attributes = {name: content for name, content in form.attributes.items() if content is not None}
    for name in sorted(form.attributes.keys() - older.attributes.keys()):
        content, default = form.take(name), form.schema.defaults.get(name)
        form.needs(default is not None and attribute_key(content) == attribute_key(default), f"{name}={content!r}")
    while form.inputs and older.input(slot := len(form.inputs) - 1) is None:
        parameter = form.schema.input(slot)
        form.needs(form.inputs.pop() is None, f"its input {parameter.name if parameter else slot!r}")
    while older.output(slot := form.outputs - 1) is None:
        form.needs(not form.node.outputs[slot].users, f"its output {slot}")
        form.outputs = slot


def _check_types(form: Form) -> None:
    schema, node = form.schema, form.node
    bound: dict[str, DType] = {}
    for values, parameter_at in ((form.inputs, schema.input), (node.outputs[: form.outputs], schema.output)):
        for slot, value in enumerate(values):
            if value is not None and value.dtype and (parameter := parameter_at(slot)):
                require(value.dtype in parameter.dtypes, f"at opset {form.target} it does not take {value.dtype}")
                first = bound.setdefault(parameter.type_name, value.dtype)
                require(
                    first is value.dtype or node.bodies,
                    f"at opset {form.target} it cannot mix {first} and {value.dtype}",
                )


def _forget_facts(body: Graph) -> None:
    """Those of a function describe one call, not all."""
    for value in (value for graph in body.graphs() for value in graph.values()):
        if value.constant is None:
            value.type = value.contents = None


def _initializers_to_nodes(body: Graph) -> None:
    """A function can hold no initializer."""
    for value in body.initializers:
        constant = body.add_node("Constant", (), {"value": value.initializer}, before=next(iter(body), None))
        body.supersede(value, constant.output)
        body.remove_initializer(value)
