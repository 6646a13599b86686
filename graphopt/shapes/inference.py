"""The driver: whole-model inference, and the re-inference of single nodes while a graph is edited."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection, Sequence
from typing import Any

from graphopt.builder.expansion import Expansion, build_expansion
from graphopt.builder.skip import Skip, known
from graphopt.errors import GraphoptError, RuleWarning, one_line
from graphopt.ir import Dim, DType, Expr, Graph, Model, Node, TensorType, Type, Value
from graphopt.ir.axes import AxisError
from graphopt.ir.dims import label_of
from graphopt.ir.operator import Operator
from graphopt.ir.traits import Trait
from graphopt.ir.value import WITH_CONTENTS
from graphopt.shapes.bodies import Bodies, Fact
from graphopt.shapes.calls import Calls
from graphopt.shapes.context import (
    Contradiction,
    ShapeContext,
    ShapeRule,
    Sizes,
    Unknown,
    graph_of,
)
from graphopt.shapes.element_types import element_type
from graphopt.shapes.memoization import InferenceCache
from graphopt.shapes.recording import (
    either,
    element_count,
    forget_sizes,
    record_contents,
    record_tensor,
    record_type,
)
from graphopt.shapes.rules.elementwise import broadcasting, same_shape

_MAX_PASSES = 4
_KEEPS_TYPE, _CACHEABLE_SHAPE = Trait.KEEPS_TYPE, Trait.CACHEABLE_SHAPE  # before Python 3.12, the lookup is slow

_NO_RESULT = Unknown, Skip, Contradiction, GraphoptError, ArithmeticError, LookupError, ValueError
"""Rules are written for valid nodes. On any other, such as one in a branch that is never taken, they just fail."""


def infer_shapes(model: Model) -> Model:
    """Set `type` and `contents` on every value of a model, at every depth, and return that same model.

    The facts hold in every run that succeeds. Only the types of the model's inputs are believed, and each of their
    dynamic axes is a symbol of its own, whatever its name, until the graph forces two to agree.
    """
    Inference(model).run()
    return model


def expand(node: Node, types: Sequence[Type | None] | None = None) -> Expansion:
    """A node's expansion, for the facts of its inputs or else for these types. Raises Skip if it declines."""
    return build_expansion(node, Inference(Model(Graph())).infer, types)


class Inference:
    """Finds the facts of a model's values, and keeps them up to date."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._reset()
        self._context.revising = True

    def _reset(self) -> None:
        self._context = ShapeContext()
        self._bodies = Bodies(self._context, self._walk)
        self._calls = Calls(self._context, self._visit)
        self._cache = InferenceCache(self._context)
        self._dead: set[Node] = set()
        self._sure_to_fail = False

    @property
    def disagrees_with_onnx(self) -> bool:
        """Whether onnx's inference would object to some node, or give it another shape, if it knew as much."""
        return self._context.disagrees_with_onnx

    @property
    def disputed(self) -> Collection[Node]:
        """The nodes to which onnx's inference gives another shape than runtimes do."""
        return self._context.disputed

    def run(self) -> None:
        """Infer all facts from scratch."""
        self._reset()
        context, graph = self._context, self._model.graph
        self._dead = _dead_nodes(graph)
        try:
            for _ in range(_MAX_PASSES):  # what a late node forces also sharpens the facts of earlier ones
                learned = context.constraints.learned
                context.permit = _anything
                self._cache.clear()
                self._seed(graph)
                self._walk(graph)
                context.constraints.settle()
                if context.constraints.learned == learned:
                    break
        finally:
            context.permit, context.revising, self._dead = None, True, set()

    def run_without_constraints(self) -> None:
        """One pass that learns nothing of what nodes force on sizes. It is quicker, and enough for element types."""
        self._reset()
        try:
            self._seed(self._model.graph)
            self._walk(self._model.graph)
        finally:
            self._context.revising = True

    def infer(self, node: Node) -> list[Value]:
        """Infer one node, which need not be inserted yet, and return the outputs whose facts changed.

        What its outputs already know is assumed to be still true. After an edit that changes what an output holds, set
        its `type` and `contents` to None first.
        """
        if len(node._outputs) == 1:
            (value,) = node._outputs
            facts = value.type, value._contents
            self._visit(node)
            return [] if (value.type, value._contents) == facts else [value]
        before = [(value.type, value.contents) for value in node.outputs]
        self._visit(node)
        return [value for value, old in zip(node.outputs, before, strict=True) if (value.type, value.contents) != old]

    def inherit(self, old: Value, new: Value) -> bool:
        """Add the facts of `old` to those of `new`, which is equal to it in every run. Returns whether it gained any.

        Facts found inside a body may hold only there, so they do not pass to a value of an enclosing graph.
        """
        before = (new.type, new._contents)
        if before == (old.type, old._contents) and old._tensor is None:
            return False
        if new.initializer is not None or graph_of(new) is not graph_of(old):
            return False
        if isinstance(old.type, TensorType) or new.type is None:
            record_type(self._context, new, old.type)
        if old.contents is not None and (count := element_count(new.shape)) is not None:
            record_contents(self._context, new, old.contents, count)
        return (new.type, new.contents) != before

    def fails(self, nodes: Sequence[Node]) -> bool:
        """Infer some nodes again, in order, and tell whether one of them cannot run."""
        context = self._context
        context.permit, context.revising, self._sure_to_fail = _nothing, False, False
        try:
            for node in nodes:
                self._visit(node)
        finally:
            context.permit, context.revising = None, True
        return self._sure_to_fail

    def add_no_constraints(self, nodes: Sequence[Node]) -> bool:
        """Infer some dead nodes as if they ran, and tell whether they certainly add no constraint on sizes."""
        context = self._context
        before = len(context.constraints), context.symbols_asked
        context.permit, context.revising = _anything, False
        self._cache.clear()
        try:
            for node in nodes:
                self._visit(node)
                if node.bodies or not node.schema or any(value.shape is None for value in node.outputs):
                    return False
        finally:
            context.permit, context.revising = None, True
        return before == (len(context.constraints), context.symbols_asked)

    def _seed(self, graph: Graph) -> None:
        context, taken = self._context, set[str]()
        for value in graph.inputs:
            declared: Type | None = value.declared
            if (default := value.initializer) is not None:
                stored = TensorType(default.dtype, default.shape)
                declared = either(declared, stored) if not _admits(declared, stored) else declared
            if isinstance(declared, TensorType) and declared.shape:
                sizes = [self._input_size(value, axis, dim, taken) for axis, dim in enumerate(declared.shape)]
                record_tensor(context, value, declared.dtype, sizes, declared.sparse)
            else:
                record_type(context, value, forget_sizes(declared, keep_numbers=True))
            self._infer_contents([value], None)

    def _input_size(self, value: Value, axis: int, dim: Dim, taken: set[str]) -> Dim:
        if isinstance(dim, int) and dim >= 0:
            return dim
        name = label_of(dim) if isinstance(dim, Expr) else None
        if not name or name in taken or not any(map(str.isalnum, name)):
            name = f"{value.name}[{axis}]"
        taken.add(name)
        return self._context.symbol(value, axis, name=name)

    def _walk(self, graph: Graph) -> None:
        context, permit, dead = self._context, self._context.permit, self._dead
        for node in graph.nodes:
            context.permit = None if node in dead else permit  # a runtime may skip a dead node, so it forces nothing
            self._visit(node)
        context.permit = permit

    def _visit(self, node: Node) -> None:
        context = self._context
        context.disputed.discard(node)
        permit, revising = context.permit, context.revising
        try:
            self._apply_rules(node)
        except (AttributeError, TypeError) as error:  # a bug in a rule, which should cost the user only some facts
            message = f"shape inference failed at {node}: {type(error).__name__}: {one_line(error)}; it was skipped"
            warnings.warn(message, RuleWarning, stacklevel=2)
            context.permit, context.revising = permit, False
            self._bodies.infer_without_facts(node)
            context.revising = revising
            self._record(node, (), ())

    def _apply_rules(self, node: Node) -> None:
        definition, outputs, context = node.definition, node._outputs, self._context
        if definition is None or definition.schema is not None:
            self._visit_foreign(node)
            return
        if _KEEPS_TYPE in definition.traits and len(outputs) == 1 and node._inputs and (source := node._inputs[0]):
            found = source.type
            is_open = not context.revising or outputs[0].type in (found, None)
            if is_open and type(found) is TensorType and found.dtype and found.dtype not in WITH_CONTENTS:
                outputs[0].type, outputs[0]._contents = found, None
                return
        key = self._cache.key(node) if _CACHEABLE_SHAPE in definition.traits else None
        if key is not None and self._cache.recall(key, node):
            return
        if definition.shapes or common_shape_rule(definition):
            asked, is_fresh = context.symbols_asked, not context.revising or (outputs and outputs[0].type is None)
            self._visit_tensors(node, definition)
            if key is not None and is_fresh and context.symbols_asked == asked:
                self._cache.remember(key, node)
        elif node.bodies:
            self._visit_control_flow(node)
        else:
            try:
                types = (definition.types or _ask_onnx)(node, context)
            except _NO_RESULT:
                types = ()
            self._record(node, types, ())

    def _visit_tensors(self, node: Node, definition: Operator[..., Any]) -> None:
        context, outputs = self._context, node.outputs
        shapes: Sequence[Sizes | None]
        try:
            if definition.shapes is not None:
                shapes = definition.shapes(node, context)
            else:
                shapes = [known(common_shape_rule(definition))(node, context)] * len(outputs)
        except _NO_RESULT as error:
            shapes = ()
            if isinstance(error, Contradiction | AxisError):
                context.disagrees_with_onnx = True
                self._sure_to_fail |= context.permit is _nothing
        for slot, value in enumerate(outputs):
            try:
                dtype = element_type(node, definition, slot) or _declared_element_type(value)
            except _NO_RESULT:
                dtype = DType.UNDEFINED
            record_tensor(context, value, dtype, shapes[slot] if slot < len(shapes) else None)
        self._infer_contents(outputs, node)

    def _visit_control_flow(self, node: Node) -> None:
        context = self._context
        permit, revising = context.permit, context.revising
        try:
            facts = self._bodies.infer(node)
        except _NO_RESULT:
            context.revising = False
            self._bodies.infer_without_facts(node)
            facts = []
        context.permit, context.revising = permit, revising
        self._record(node, [found for found, _ in facts], [items for _, items in facts])

    def _visit_foreign(self, node: Node) -> None:
        """An operator from outside the standard. A function of the model comes before a definition of its name."""
        function, definition = self._model.callee(node), node.definition
        if node.bodies and not self._context.revising:
            self._bodies.infer_without_facts(node)
        facts: Sequence[Fact] = ()
        if function is not None:
            facts = self._calls.infer(node, function)
        elif definition is not None and (
            definition.shapes or (common_shape_rule(definition) and not definition.expansion)
        ):
            self._visit_tensors(node, definition)
            return
        elif definition is not None and definition.expansion is not None:
            facts = self._calls.infer_expansion(node)
        elif definition is not None and definition.domain is None:  # it was registered with onnx
            with contextlib.suppress(*_NO_RESULT):
                facts = [(found, None) for found in _ask_onnx(node, self._context)]
        if function is None and not any(found for found, _ in facts):
            facts = [(_stated_type(node, slot), None) for slot in range(len(node.outputs))]
        self._record(node, [found for found, _ in facts], [items for _, items in facts])

    def _record(self, node: Node, types: Sequence[Type | None], contents: Sequence[Sizes | None]) -> None:
        for slot, value in enumerate(node.outputs):
            found = types[slot] if slot < len(types) else None
            if found is None and (dtype := _declared_element_type(value)):
                found = TensorType(dtype)
            record_type(self._context, value, found)
            if contents and slot < len(contents) and contents[slot] is not None:
                count = element_count(value.shape)
                if count is not None and value.dtype in WITH_CONTENTS:
                    record_contents(self._context, value, contents[slot], count)
                    continue
            self._infer_contents([value], node if slot == 0 and len(node.outputs) == 1 else None)

    def _infer_contents(self, values: Sequence[Value], node: Node | None) -> None:
        counts = [element_count(value.shape) if value.dtype in WITH_CONTENTS else None for value in values]
        items = None
        if node and None not in counts and (definition := node.definition) and (rule := definition.contents):
            try:
                items = rule(node)
            except _NO_RESULT:
                items = None
        start = 0
        for value, count in zip(values, counts, strict=True):
            if count is None:
                value.contents = None
            else:
                record_contents(self._context, value, items and items[start : start + count], count)
                start += count


def _anything(atom: Expr) -> bool:
    return True


def _nothing(atom: Expr) -> bool:
    """Marks the nodes that are sure to run under an assumption, from which nothing may be learned."""
    return False


def _ask_onnx(node: Node, context: ShapeContext) -> Sequence[Type | None]:
    from graphopt.shapes.fallback import ask_onnx

    return ask_onnx(node)


def common_shape_rule(definition: Operator[..., Any]) -> ShapeRule | None:
    """The rule for the shape that all outputs have, which some traits imply."""
    if definition.shape is not None or definition.types is not None:
        return definition.shape
    if Trait.ELEMENTWISE in definition.traits or Trait.KEEPS_TYPE in definition.traits:
        return same_shape
    return broadcasting if Trait.BROADCASTING in definition.traits else None


def _stated_type(node: Node, slot: int) -> Type | None:
    """What the file and the signature say of an output that cannot be inferred."""
    declared, definition = forget_sizes(node.outputs[slot].declared, keep_numbers=False), node.definition
    if declared is None and definition is not None and (dtype := element_type(node, definition, slot)):
        return TensorType(dtype)
    return declared


def _declared_element_type(value: Value) -> DType:
    """Runtimes refuse a model whose declared element types are wrong, so they can fill a gap."""
    return value.declared.dtype if type(value.declared) is TensorType else DType.UNDEFINED


def _admits(declared: Type | None, default: TensorType) -> bool:
    """Whether the default of an input has the shape that the input declares."""
    if not isinstance(declared, TensorType) or declared.shape is None or default.shape is None:
        return False
    pairs = zip(declared.shape, default.shape, strict=False)
    return len(declared.shape) == len(default.shape) and all(a == b or not isinstance(a, int) for a, b in pairs)


def _dead_nodes(graph: Graph) -> set[Node]:
    dead: set[Node] = set()
    for node in reversed(list(graph.walk())):
        for value in node._outputs:
            if not dead.issuperset(value._users):
                break
        else:
            dead.add(node)
            dead.update(inner for body in node.bodies for inner in body.walk())
    return dead
