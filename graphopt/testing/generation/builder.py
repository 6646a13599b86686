"""The random model generator: adds one node at a time, and knows each value on each set of feeds."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from graphopt.builder.settings import setting_slots
from graphopt.errors import GraphoptError
from graphopt.ir import Array, DType, Graph, Model, Node, TensorType, Value
from graphopt.ir.conformance import signature_problem
from graphopt.ir.dims import named, unknown
from graphopt.ir.domain import Domain
from graphopt.ir.schema import OperatorSchema, find_schema
from graphopt.ops.samplers.arrays import FLAVORS, random_array
from graphopt.ops.samplers.base import Operand, Reject, Size
from graphopt.runtime.executor import ValueRecorder
from graphopt.runtime.executor.planner import ExecutionPlanner
from graphopt.runtime.registry import find_kernel
from graphopt.targets.portability import is_portable
from graphopt.testing.case import Case, open_type
from graphopt.testing.generation.recipes import recipe_for
from graphopt.testing.generation.scope import ANYTHING, Scope
from graphopt.testing.judges import Feeds, Judge
from graphopt.testing.reference import ReferenceProvider
from graphopt.testing.undefined import ShortAndDefined

MAX_ELEMENTS = 4096
MAX_RANK = 5
_IR_VERSIONS = ((13, 7), (18, 8), (20, 9), (22, 10), (23, 11))


class ModelGenerator:
    """`rng` may be replaced between steps: see `pick`."""

    def __init__(
        self,
        rng: random.Random,
        opset: int,
        *,
        dynamic: bool = True,
        domains: Iterable[Domain] = (),
        scope: Scope = ANYTHING,
    ) -> None:
        self.rng, self.scope = rng, scope
        dynamic = dynamic and (scope.target is None or scope.target.dynamic_sizes)
        self.graph = Graph("generated", opsets={"": opset})
        self.model = Model(self.graph, next((ir for last, ir in _IR_VERSIONS if opset <= last), 12))
        self.model.registry = self.model.registry.with_domains(domains)
        self.feeds: list[Feeds] = [{} for _ in FLAVORS]
        self.live = list(range(len(FLAVORS)))
        """The sets of feeds on which every node so far has run."""
        self.samples: dict[Value, dict[int, Any]] = {}
        self.pool: dict[Value, int] = {}
        """The values in scope that later nodes may read, each with a key that stays if other steps are dropped."""
        self.dynamic_axes = [scope.dynamic_sizes(rng) for _ in range(rng.randint(1, 3))] if dynamic else []
        self.favorite_axis = rng.randint(-2, 2)
        """So that neighbouring nodes often work along the same one."""
        self._labels: dict[Size, str] = {}
        self._provider = ReferenceProvider(strict=True)
        self._names = 0
        self._taken: set[str] = set()

    @classmethod
    def continuing(cls, rng: random.Random, case: Case, scope: Scope = ANYTHING) -> ModelGenerator:
        """A builder that adds to a copy of a case."""
        builder = cls(rng, case.model.graph.opset, dynamic=False, scope=scope)
        builder.model = case.model.copy()
        builder.graph = graph = builder.model.graph
        builder.feeds = [dict(feeds) for feeds in case.feeds]
        builder.live = list(range(len(case.feeds)))
        builder._taken = {value.name for inner in graph.graphs() for value in inner.values()}
        for value in graph.outputs:
            value.declared = value.declared if value.is_input else None
        axes = [axis for node in graph for axis in _axes_named_by(node)]
        builder.favorite_axis = rng.choice(axes or [builder.favorite_axis])
        judge = Judge(builder.model)
        for index, feeds in enumerate(builder.feeds):
            judge.run(feeds, recorder := ValueRecorder())
            given = {value: feeds[value.name] for value in graph.inputs if value.name in feeds}
            for value, sample in (given | recorder.values).items():
                if value.graph is graph and isinstance(sample, np.ndarray):
                    builder.samples.setdefault(value, {})[index] = sample
        complete = [value for value, samples in builder.samples.items() if len(samples) == len(case.feeds)]
        builder.pool = {value: rng.getrandbits(32) for value in complete}
        return builder

    # What is known

    @property
    def opset(self) -> int:
        return self.graph.opset

    def schema(self, op: str) -> OperatorSchema:
        schema = find_schema(op, self.opset)
        if schema is None and (definition := self.graph.registry.find(op)):
            schema = definition.schema
        if schema is None:
            raise Reject
        return schema

    def sample(self, value: Value, index: int | None = None) -> Any:
        if value not in self.samples and value.initializer is not None:
            return value.initializer.numpy()
        return self.samples[value][self.live[0] if index is None else index]

    def dtype(self, value: Value) -> DType:
        return DType.of(self.sample(value).dtype)

    def rank(self, value: Value) -> int:
        return int(self.sample(value).ndim)

    def shape(self, value: Value) -> list[Size]:
        shapes = [self.sample(value, index if index in self.live else None).shape for index in range(len(self.feeds))]
        if len(set(map(len, shapes))) > 1:
            raise Reject
        return [sizes[0] if len(set(sizes)) == 1 else sizes for sizes in zip(*shapes, strict=True)]

    # Choices

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, accept: Callable[[Value], bool]) -> Value | None:
        """A tensor from the pool, mostly an unused one.

        Each candidate is scored on its own, so the choice stays when a shrinker drops the steps that made the others.
        """
        salt = self.rng.getrandbits(32)

        def score(value: Value) -> int:
            return (((salt ^ self.pool[value]) * 2654435761 >> 12) % 1000 + 1) * (1 if value.users else 4)

        return max((value for value in self.pool if accept(value)), key=score, default=None)

    def random_shape(self, rank: int) -> list[Size]:
        return [
            self.rng.choice(self.dynamic_axes)
            if self.dynamic_axes and self.chance(0.5 if axis == 0 else 0.2)
            else self.scope.size(self.rng)
            for axis in range(rank)
        ]

    # Adding

    def input(self, dtype: DType, shape: Sequence[Size]) -> Value:
        dims = tuple(size if isinstance(size, int) else self._dimension(size) for size in shape)
        value = self.model.graph.add_input(self.name("x"), TensorType(dtype, dims))
        self.samples[value] = {}
        for index, feeds in enumerate(self.feeds):
            sizes = [size if isinstance(size, int) else size[index] for size in shape]
            flavor = FLAVORS[index % len(FLAVORS)]
            feeds[value.name] = self.samples[value][index] = random_array(self.rng, dtype, sizes, flavor)
        self.pool[value] = self.rng.getrandbits(32)
        return value

    def fed(self, array: Array) -> Value:
        """An input that holds just this, in every set of feeds."""
        value = self.input(DType.of(array.dtype), array.shape)
        for index, feeds in enumerate(self.feeds):
            feeds[value.name] = self.samples[value][index] = array
        return value

    def constant(self, data: Array | Sequence[int]) -> Value:
        array = data if isinstance(data, np.ndarray | np.generic) else np.array(data, np.int64)
        return Value.of(array, name=self.name("c"))

    def add(self, op: str, *inputs: Operand, outputs: int = 1, **settings: Any) -> Value:
        """Add a node and return its first output. A setting becomes an attribute or an input, as the opset has it."""
        operands, attributes = self._arrange(op, list(inputs), settings)
        values = [item if item is None or isinstance(item, Value) else self.constant(item) for item in operands]
        (domain, _, op_type), names = op.rpartition("::"), [self.name("v") for _ in range(outputs)]
        node = Node(self.graph, op_type, values, attributes, outputs=names, domain=domain)
        if node.schema is None or signature_problem(node):
            raise Reject
        results = self._evaluate(node)
        for slot, value in enumerate(node.outputs):
            self.samples[value] = {index: found[slot] for index, found in results.items()}
        self._require_portable(node)
        self.live = list(results)
        self.graph.insert(node)
        for value in node.outputs:
            if not node.is_standard:  # onnx cannot infer it
                value.declared = open_type(self.sample(value))
            if isinstance(self.sample(value), np.ndarray):
                self.pool[value] = self.rng.getrandbits(32)
        return node.output

    def apply(self, op: str, x: Value | None = None) -> Value:
        """Add a node of this operator: on `x`, else on a value from the pool, else on a new input."""
        recipe = recipe_for(self, op)

        def suits(value: Value) -> bool:
            return self.dtype(value) in recipe.dtypes and self.rank(value) in recipe.ranks

        if x is not None and not suits(x):
            raise Reject
        if (x := x or self.pick(suits)) is None:
            shape = self.random_shape(self.rng.choice(recipe.ranks)) if recipe.shape is None else recipe.shape
            x = self.input(self.rng.choice(recipe.dtypes), shape)
        call = recipe.complete(self, op, x)
        return self.add(op, *call.inputs, outputs=call.outputs, **call.settings)

    def grow(self, ops: Sequence[str], x: Value | None = None) -> Value | None:
        """Add a node of one of these operators, if a few tries give a valid one."""
        for _ in range(4):
            with contextlib.suppress(Reject):
                return self.apply(self.rng.choice(ops), x)
        return None

    def name(self, prefix: str) -> str:
        self._names += 1
        name = f"{prefix}{self._names}"
        while name in self._taken:
            name += "_"
        return name

    @contextlib.contextmanager
    def body(self) -> Iterator[Graph]:
        """Nodes go into a new body for a while. They see the pool, and leave nothing in it."""
        outer, pool = self.graph, self.pool
        self.graph, self.pool = Graph(self.name("body"), parent=outer), dict(pool)
        try:
            yield self.graph
        finally:
            self.graph, self.pool = outer, pool

    def body_input(self, like: Value) -> Value:
        """An input of the current body, which on the first iteration holds what `like` does."""
        value = self.graph.add_input(self.name("b"), open_type(self.sample(like)))
        self.samples[value] = {index: self.sample(like, index) for index in self.live}
        self.pool[value] = self.rng.getrandbits(32)
        return value

    def set_outputs(self, values: Sequence[Value]) -> None:
        """Return values from the current graph, through an Identity where it has to be."""
        returned: list[Value] = []
        for value in values:
            if value.graph is not self.graph or value.producer is None or value in returned:
                value = self.add("Identity", value)
            value.declared = open_type(self.sample(value))
            returned.append(value)
        self.graph.set_outputs(returned)

    def finish(self, outputs: Sequence[Value]) -> Case:
        self.set_outputs(outputs)
        model = self.model.copy()  # without the bodies of rejected nodes
        for value in model.graph.inputs:
            if not value.users:
                model.graph.remove_input(value)
        names = [value.name for value in model.graph.inputs]
        feed_sets = [self.feeds[index] for index in self.live]
        return Case(model, [{name: feeds[name] for name in names if name in feeds} for feeds in feed_sets])

    def _dimension(self, size: Size) -> Any:
        """Most labels are truthful. Some are missing, and some are shared by axes that have nothing in common."""
        if self.chance(0.15):
            return unknown() if self.chance(0.5) else named("N")
        return named(self._labels.setdefault(size, "NMKLPQ"[len(self._labels) % 6]))

    def _arrange(self, op: str, inputs: list[Any], settings: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        schema = self.schema(op)
        if schema.deprecated:
            raise Reject
        attributes, slots = {}, setting_slots(op, schema)
        for name, content in settings.items():
            if content is None:
                continue
            if name in slots:
                inputs += [None] * (slots[name] + 1 - len(inputs))
                inputs[slots[name]] = content
            elif (name in schema.attributes or schema.takes_any_attribute) and not isinstance(content, Value):
                attributes[name] = content.item() if name in ("axis", "k") and np.ndim(content) == 1 else content
            else:
                raise Reject
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs, attributes

    def _evaluate(self, node: Node) -> dict[int, Sequence[Any]]:
        """The results on the sets of feeds where it runs. Few nodes are allowed to cost the model more than one set."""
        results: dict[int, Sequence[Any]] = {}
        try:
            run, reads = self._runner(node)
        except GraphoptError:
            raise Reject from None
        for index in self.live:
            with contextlib.suppress(Exception), np.errstate(all="ignore"):  # whatever NumPy raises on a bad node
                found = run(*[value and self.sample(value, index) for value in reads])[: len(node.outputs)]
                first = next(iter(results.values()), found)
                if len(found) == len(node.outputs) and all(map(_is_acceptable, found, first)):
                    results[index] = found
            if not results:
                raise Reject
        if len(results) < len(self.live) and self.chance(0.4 if len(results) == len(self.live) - 1 else 0.9):
            raise Reject
        return results

    def _runner(self, node: Node) -> tuple[Callable[..., Sequence[Any]], Sequence[Value | None]]:
        if node.bodies or find_kernel(node) is None:
            plan = ExecutionPlanner({}, [self._provider]).plan([node], node.outputs)
            return lambda *inputs: plan.run([ShortAndDefined()], *inputs), plan.inputs
        step = self._provider.bind(node)
        return lambda *inputs: result if type(result := step(*inputs)) is tuple else (result,), node.inputs

    def _require_portable(self, node: Node) -> None:
        """So that onnxruntime can judge too, unless the user chose the types."""
        tensors = [value for value in (*node.operands, *node.outputs) if isinstance(self.sample(value), np.ndarray)]
        typed = [value for value in tensors if value.type is None]
        for value in typed:
            value.type = TensorType(self.dtype(value))
        portable = is_portable(node) or self.scope.types is not None
        for value in typed:
            value.type = None
        if not portable:
            raise Reject


def _axes_named_by(node: Node) -> Sequence[int]:
    slot = setting_slots(node.op, node.schema).get("axes") if node.schema else None
    if slot is not None and (given := node.input(slot)) is not None and given.initializer is not None:
        return [int(axis) for axis in given.initializer.numpy().flat]
    return [node.get("axis")] if "axis" in node.attributes else node.attributes.get("axes", ())


def _is_acceptable(result: Any, first: Any) -> bool:
    if not isinstance(result, np.ndarray):
        return result is not None
    return result.size <= MAX_ELEMENTS and result.ndim <= MAX_RANK and result.ndim == first.ndim
