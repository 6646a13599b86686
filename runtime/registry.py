"""The kernel registry: finds the user's kernel for a node, its definition's, or a built-in one."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from graphopt.errors import UnsupportedError, unknown_name
from graphopt.ir import Graph, Node
from graphopt.ir.kernel import Kernel, Kernels, Namespace, Step
from graphopt.ir.registry import default_registry
from graphopt.ir.schema import newest_opsets
from graphopt.runtime.kernels import FAMILIES

__all__ = ["Kernel", "Kernels", "Namespace", "Step", "builtin_kernels", "find_kernel", "kernel", "run_operator"]

_F = TypeVar("_F", bound=Callable[..., Any])

_OFTEN_FOLDED = ("shapes", "arithmetic", "casts", "slicing", "gather", "constants", "unary", "logic", "selection")
_SEARCH_ORDER = tuple(dict.fromkeys((*_OFTEN_FOLDED, *FAMILIES)))
_builtin = Kernels()

_LOWERED = {
    "graphopt.cpu": tuple(
        f"graphopt.runtime.cpu.ops.{name}" for name in ("caches", "groups", "nonzero", "packed_products", "rotary")
    )
}
"""The modules with the kernels of each domain that only lowering makes nodes of."""


def kernel(
    op_type: str,
    *,
    domain: str = "",
    since: int = 1,
    host_inputs: Collection[int] = (),
    host_outputs: Collection[int] = (),
) -> Callable[[_F], _F]:
    """Register a function as an operator's kernel, from opset `since` until a later registration takes over.

    Positional parameters are the inputs, with None for an omitted one. Keyword-only parameters are the attributes, with
    the schema's defaults filled in; two more may be asked for, `opset` and `wanted` (a flag for each of the node's
    outputs). The result is one value or a tuple, which may run past the node's outputs. It may be a view of an input,
    so a kernel never writes to one.

    Tensors are arrays (strings: object arrays of str), sequences are lists, maps are dicts, an empty optional is None.
    A first parameter named `xp` receives the array library, and lets the kernel run on a GPU as well. The slots in
    `host_inputs` and `host_outputs` then stay NumPy arrays: they are for numbers that Python reads, such as a shape.

    A kernel with tables to prepare or state to keep is a class. Its constructor takes `xp` and the attributes, and runs
    once for each node; the instance is called with the inputs, possibly from several threads at a time.
    """
    kernels = default_registry().kernels
    return kernels.add(op_type, domain=domain, since=since, host_inputs=host_inputs, host_outputs=host_outputs)


def find_kernel(node: Node, provider: str = "") -> Kernel | None:
    """`provider` is the name of the one that asks."""
    op, opset = node.op, node.opset
    found = (_merged(_LOWERED[node.domain]) if node.domain in _LOWERED else builtin_kernels(op)).find(op, opset)
    given = node.graph.registry.kernels.find(op, opset)
    if given is not None and (found is None or given.since >= found.since):
        return given
    if found is None and (definition := node.definition) is not None:
        return definition.kernels.get(provider) or definition.kernels.get("")
    return found


def run_operator(op: str, /, *inputs: Any, xp: Namespace = np, outputs: int = 1, **attributes: Any) -> Any:
    """Run the built-in kernel of a standard operator on arrays, as a kernel of your own may want to.

    Inputs and attributes are those of the newest opset. The result is one array, or a tuple if there are more outputs.
    """
    domain, _, op_type = op.rpartition("::")
    node = Node(_newest_graph(), op_type, (), attributes, outputs=outputs, domain=domain)
    found, schema = builtin_kernels().find(op, node.opset), node.schema
    if found is None or schema is None:
        raise unknown_name("operator with a kernel", op, builtin_kernels())
    for name in sorted(attributes.keys() - schema.attributes.keys()):
        raise unknown_name(f"attribute of {op}", name, schema.attributes)
    if xp is not np and not found.is_shared:
        raise UnsupportedError(f"the kernel of {op} runs on NumPy alone")
    result = found.bind(node, xp)(*inputs)
    return (result[0] if outputs == 1 else result[:outputs]) if isinstance(result, tuple) else result


def builtin_kernels(op: str = "") -> Kernels:
    """Those of the standard operators. Given one, families are imported only until it is found: folding needs few."""
    for family in _SEARCH_ORDER:
        if op in _builtin:
            break
        _load(family)
    return _builtin


@functools.cache
def _load(family: str) -> None:
    _builtin.update(_merged((f"graphopt.runtime.kernels.{family}",)))


@functools.cache
def _merged(modules: tuple[str, ...]) -> Kernels:
    merged = Kernels()
    for module in modules:
        for op, versions in importlib.import_module(module).KERNELS.items():
            for since, found in versions.items():
                merged.setdefault(op, {})[since] = dataclasses.replace(found, is_builtin=True)
    return merged


@functools.cache
def _newest_graph() -> Graph:
    return Graph(opsets=dict(newest_opsets()))
