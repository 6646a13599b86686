"""The CUDA provider."""

from __future__ import annotations

import dataclasses
import functools
from contextlib import AbstractContextManager
from typing import Any

from graphopt.ir import Array, DType, Node
from graphopt.ir.traits import Trait
from graphopt.runtime.cuda.context import CUDAContext, why_unavailable
from graphopt.runtime.cuda.elementwise import CHAIN, CHAIN_DOMAIN, Chain, ElementwiseCode
from graphopt.runtime.cuda.expressions import is_expressible
from graphopt.runtime.cuda.namespace import KernelNamespace
from graphopt.runtime.cuda.ops import BINDERS
from graphopt.runtime.cuda.ops.packed import bind_packed, is_packed
from graphopt.runtime.cuda.options import CUDAOptions
from graphopt.runtime.cuda.replay import Replayer, can_record
from graphopt.runtime.cuda.transfer import CUDATransfer
from graphopt.runtime.devices.array_provider import ArrayProvider
from graphopt.runtime.devices.device import Device
from graphopt.runtime.devices.transfer import DataTransfer
from graphopt.runtime.executor import Plan
from graphopt.runtime.registry import Namespace, Step, find_kernel


class CUDAProvider(ArrayProvider):
    """Making one and asking it about nodes needs neither a GPU nor CuPy. Binding a node does."""

    name = "CUDAExecutionProvider"
    lowering = "graphopt.passes.lowering.cuda:LOWERING"
    dtypes = frozenset({*ArrayProvider.dtypes, DType.BFLOAT16})

    def __init__(self, **options: Any) -> None:
        self._options = CUDAOptions.parse(options)
        self.device = Device("cuda", id=self._options.device_id)

    @functools.cached_property
    def gpu(self) -> CUDAContext:
        return CUDAContext(self._options)

    def options(self) -> dict[str, str]:
        return {name: str(content) for name, content in dataclasses.asdict(self._options).items()}

    def why_unavailable(self) -> str | None:
        return why_unavailable(self.device.id)

    def refusal(self, node: Node) -> str | None:
        if self._is_chain(node) or is_packed(node):
            return None
        return super().refusal(node) or (None if _suits_bfloat16(node) else f"no kernel for {node.op} on bfloat16")

    def namespace(self, node: Node) -> Namespace:
        return KernelNamespace(self.gpu, node)

    def bind(self, node: Node) -> Step:
        with self.gpu:
            if self._is_chain(node):
                return Chain(self.gpu, ElementwiseCode.of(node.bodies[0].inputs, node.bodies[0].nodes))
            if is_packed(node):
                return bind_packed(self.gpu, node)
            if is_expressible(node) and not _changes_nothing(node):
                return self._bind_elementwise(node)
            shared, kernel = super().bind(node), find_kernel(node)
            binder = BINDERS.get(node.op) if kernel is not None and kernel.is_builtin else None
            return (binder and binder(self.gpu, node, shared)) or shared

    def place_constant(self, array: Array) -> Any:
        return self.gpu.upload(array)

    def transfer(self) -> DataTransfer:
        return CUDATransfer(self.gpu, self.device)

    def running(self) -> AbstractContextManager[Any]:
        return self.gpu

    def replayer(self, plan: Plan) -> Replayer | None:
        return Replayer(self.gpu) if self._options.enable_cuda_graph and can_record(plan, self.name) else None

    def _bind_elementwise(self, node: Node) -> Step:
        chain = Chain(self.gpu, ElementwiseCode.of(node.operands, [node]))
        return chain if None not in node.inputs else lambda *inputs: chain(*[x for x in inputs if x is not None])

    def _is_chain(self, node: Node) -> bool:
        """Only lowering makes one: it names the provider, which a node from a file never does."""
        return node.domain == CHAIN_DOMAIN and node.op_type == CHAIN and node.provider == self.name


def _suits_bfloat16(node: Node) -> bool:
    """CuPy has gaps in that type, so it is trusted only to move and convert it."""
    if node.bodies or all(value.dtype is not DType.BFLOAT16 for value in (*node.operands, *node.outputs)):
        return True
    only_moves = Trait.COPYING in node.traits or Trait.MEASURING in node.traits or node.op == "ConstantOfShape"
    return only_moves or node.op in BINDERS or node.op in ("Resize", "RotaryEmbedding") or is_expressible(node)


def _changes_nothing(node: Node) -> bool:
    return node.op == "Cast" and node.output.dtype is node.operands[0].dtype
