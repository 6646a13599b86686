"""Runs that repeat, as CUDA graphs: one launch in place of Python's work for every node.

A run can be replayed if the host's part in it follows from the shapes of the feeds and from the small feeds that stay
on the host. Those are the key under which it is recorded.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphopt.errors import GraphoptError
from graphopt.ir import Node, traits
from graphopt.ir.registry import operators_with
from graphopt.ir.traits import Trait
from graphopt.runtime.cuda.context import CapturedGraph, CUDAContext
from graphopt.runtime.cuda.elementwise import CHAIN, CHAIN_DOMAIN
from graphopt.runtime.cuda.ops import BINDERS
from graphopt.runtime.cuda.ops.packed import is_packed
from graphopt.runtime.devices.locations import UPLOAD
from graphopt.runtime.executor import Plan
from graphopt.runtime.registry import find_kernel

MAX_RECORDINGS = 16
_MAX_HOST_FEED_BYTES = 256

_RECORDABLE = frozenset(
    "ArgMax ArgMin Attention CastLike Clip Concat ConcatFromSequence ConstantOfShape CumSum DepthToSpace "  # noqa: SIM905
    "DequantizeLinear Expand Gather GatherElements GatherND LpNormalization OneHot PRelu Pad QuantizeLinear "
    "Range Resize ReverseSequence RotaryEmbedding ScatterElements ScatterND SequenceAt Shape Size Slice "
    "SpaceToDepth Split SplitToSequence SwiGLU TensorScatter Tile Transpose Trilu".split()
).union(
    BINDERS,
    operators_with(Trait.ELEMENTWISE),
    operators_with(Trait.BROADCASTING),
    operators_with(Trait.RESHAPING),
    operators_with(Trait.REDUCTION),
)
"""Their shared kernels are known to do nothing but queue work. CuPy's sorts, FFTs and random numbers do more."""


def can_record(plan: Plan, provider: str) -> bool:
    nodes = [instruction.node for instruction in plan.instructions]
    nodes += [inner for node in nodes for body in node.bodies for inner in body.walk()]
    return all(_can_record(node, provider) for node in nodes)


def _can_record(node: Node, provider: str) -> bool:
    if node.provider not in ("", provider):
        return False
    if node.op in (UPLOAD, "If", "Loop", "Scan", f"{CHAIN_DOMAIN}::{CHAIN}") or (node.provider and is_packed(node)):
        return True
    kernel = find_kernel(node)
    if kernel is None or not kernel.is_builtin or traits.is_random(node):
        return False
    return not node.provider or (node.op in _RECORDABLE and node.get("reduction", "none") == "none")


class _Replay(NamedTuple):
    recording: CapturedGraph
    arguments: list[Any]
    results: list[Any]


class Replayer:
    """Replaces one plan's `run`. It records a key when that comes up again, and keeps the latest few."""

    def __init__(self, gpu: CUDAContext) -> None:
        self._gpu = gpu
        self._seen: OrderedDict[Hashable, bool] = OrderedDict()  # whether recording it is still worth a try
        self._replays: OrderedDict[Hashable, _Replay] = OrderedDict()

    def __call__(self, run: Callable[[list[Any]], list[Any]], arguments: list[Any]) -> list[Any] | None:
        """The results, valid until the next call; or None if the caller has to run the plan itself."""
        key = _key(arguments)
        if key is None:
            return None
        replay = self._replays.get(key)
        if replay is None and self._seen.get(key):
            replay = self._record(run, arguments)
            self._seen[key] = replay is not None
        _remember(self._seen, key, self._seen.get(key, True))
        if replay is None:
            return None
        _remember(self._replays, key, replay)
        for argument, fixed in zip(arguments, replay.arguments, strict=True):
            if fixed is not None and type(fixed) is not np.ndarray:
                self._gpu.xp.copyto(fixed, argument)
        replay.recording.launch()
        return list(replay.results)

    def _record(self, run: Callable[[list[Any]], list[Any]], arguments: list[Any]) -> _Replay | None:
        gpu = self._gpu
        try:
            with gpu.recording() as recording:
                fixed = [_stand_in(gpu, argument) for argument in arguments]
                results = run(fixed)
        except (GraphoptError, MemoryError, RuntimeError):  # the plain run that follows reports any true error
            return None
        if not all(hasattr(result, "dtype") for result in results):
            return None
        return _Replay(recording, fixed, [_frozen(x) if type(x) is np.ndarray else x for x in results])


def _key(arguments: Sequence[Any]) -> Hashable | None:
    key: list[Hashable] = []
    for argument in arguments:
        if type(argument) is np.ndarray:
            if argument.nbytes > _MAX_HOST_FEED_BYTES or argument.dtype.hasobject:
                return None
            key.append((argument.shape, argument.dtype, argument.tobytes()))
        elif isinstance(argument, list | dict):
            return None
        else:
            key.append(None if argument is None else (argument.shape, argument.dtype))
    return tuple(key)


def _stand_in(gpu: CUDAContext, argument: Any) -> Any:
    if argument is None or type(argument) is np.ndarray:
        return None if argument is None else _frozen(argument)
    return gpu.empty(argument.shape, argument.dtype)


def _frozen(array: Any) -> Any:
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def _remember(latest: OrderedDict[Hashable, Any], key: Hashable, item: Any) -> None:
    latest[key] = item
    latest.move_to_end(key)
    if len(latest) > MAX_RECORDINGS:
        latest.popitem(last=False)
