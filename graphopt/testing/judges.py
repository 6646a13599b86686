"""Judges: the runtimes that run the two sides of a comparison."""

from __future__ import annotations

import functools
import os
import weakref
import zlib
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from graphopt.errors import GraphoptError, UnsupportedError, UsageError, one_line, unknown_name
from graphopt.io import MAX_MESSAGE_BYTES, save
from graphopt.ir import Model, Node, TensorType, Value
from graphopt.ir.traits import is_random
from graphopt.manager import PassManager
from graphopt.manager.budget import weight_bytes
from graphopt.manager.target import Runner
from graphopt.rewrite.discrete import Sensitivity, is_reproducible
from graphopt.runtime.executor import Executor, Monitor, RunError
from graphopt.shapes import infer_shapes
from graphopt.targets import BUILT_IN, find_target
from graphopt.targets.isolation import Isolated
from graphopt.testing.reference import Noise, ReferenceProvider, noise_limits, unsigned_zeros
from graphopt.testing.undefined import ShortAndDefined

Feeds: TypeAlias = dict[str, Any]
JudgeName: TypeAlias = str | Runner
"""`graphopt`, the name of a target that has a runner, `FILE.py:function`, or a runner itself."""


class Judge:
    """One model on our executor, as it stands, with the plain NumPy kernels.

    `strict` is for generated models: a run fails if ONNX leaves its result open, or if it is too long.
    """

    def __init__(self, model: Model, *, strict: bool = False, signed_zeros: bool = True) -> None:
        self.model = model
        self._provider = ReferenceProvider(strict=strict, signed_zeros=signed_zeros)
        self._executor = Executor(model, [self._provider])

    def run(self, feeds: Mapping[str, Any], *monitors: Monitor) -> list[Any]:
        if self._provider.strict:
            monitors = (*monitors, ShortAndDefined())
        results = self._executor.run(feeds, None, monitors)
        return results if self._provider.signed_zeros else list(map(unsigned_zeros, results))

    def run_with_noise(self, feeds: Mapping[str, Any], noise: Noise, *monitors: Monitor) -> list[Any]:
        """A run with other, equally good, rounding."""
        if self._provider.noise_limits is None:
            self._provider.noise_limits = noise_limits(self.model)
        self._provider.noise, self._provider.undisturbed = noise, self._exact_nodes
        try:
            return self.run(feeds, *monitors)
        finally:
            self._provider.noise = None

    @functools.cached_property
    def _exact_nodes(self) -> set[Node]:
        """Those before a discrete result that every runtime rounds alike. No other rounding will do there."""
        inferred = infer_shapes(self.model.copy())
        sensitive = Sensitivity(inferred)
        pairs = zip(self.model.graph.walk(), inferred.graph.walk(), strict=True)
        return {node for node, twin in pairs if is_reproducible(twin) and sensitive.is_produced_by(twin)}


class OnnxruntimeJudge(Judge):
    """One model on onnxruntime, with its optimizer off. Monitors are not told of anything."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._session = _open_session(model)

    def run(self, feeds: Mapping[str, Any], *monitors: Monitor) -> list[Any]:
        draws = any(map(is_random, self.model.graph.walk()))  # only a new session repeats them
        given = {value.name: feeds[value.name] for value in self.model.graph.inputs if value.name in feeds}
        try:
            results = (_open_session(self.model) if draws else self._session).run(None, given)
        except Exception as problem:  # its errors have no common base
            raise RunError(f"onnxruntime fails: {one_line(problem)}") from None
        return list(results)

    def run_with_noise(self, feeds: Mapping[str, Any], noise: Noise, *monitors: Monitor) -> list[Any]:
        return self.run({name: noise.rounded(item) for name, item in feeds.items()})


class RunnerJudge(OnnxruntimeJudge):
    """One model in another runtime, which reads it from a file."""

    def __init__(self, model: Model, runner: Runner) -> None:
        import tempfile

        self.model = model
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        weakref.finalize(self, self._folder.cleanup)
        save(model, path := f"{self._folder.name}/model.onnx")
        try:
            self._run = runner(path)
        except UsageError:
            raise
        except Exception as problem:
            raise UnsupportedError(f"it does not load: {one_line(problem)}") from None

    def run(self, feeds: Mapping[str, Any], *monitors: Monitor) -> list[Any]:
        graph = self.model.graph
        try:
            results = list(self._run({value.name: feeds[value.name] for value in graph.inputs if value.name in feeds}))
        except Exception as problem:
            raise RunError(one_line(problem)) from None
        if len(results) != len(graph.outputs):
            raise RunError(f"it gives {len(results)} outputs for {len(graph.outputs)}")
        return list(map(_as_declared, results, graph.outputs))


def _as_declared(result: Any, output: Value) -> Any:
    """Some runtimes compute in narrower types, and have no scalars."""
    declared = output.declared
    if not isinstance(declared, TensorType) or not declared.dtype:
        return result
    array = np.asarray(result).astype(declared.dtype.numpy, copy=False)
    return array.reshape(()) if declared.shape == () and array.size == 1 else array


def open_judge(model: Model, name: JudgeName = "graphopt", *, strict: bool = False) -> Judge:
    if name == "graphopt":
        return Judge(model, strict=strict)
    return OnnxruntimeJudge(model) if name == "onnxruntime" else RunnerJudge(model, find_runner(name))


def find_runner(judge: JudgeName) -> Runner:
    if not isinstance(judge, str):
        return judge
    runners = {} if ":" in judge else {name: runner for name in BUILT_IN if (runner := find_target(name).runner)}
    if runners and judge not in runners:
        raise unknown_name("judge", judge, ["graphopt", *runners])
    runner = runners.get(judge) or Isolated.parse(judge)
    if isinstance(runner, Isolated) and not runner.is_installed:
        raise UsageError(f"{judge} is asked for as the judge, but {runner.package} is not installed")
    return runner


def seeded_alike(first: Model, second: Model) -> tuple[Model, Model]:
    """The models, or copies in which the same random node gives the same numbers, going by its result's name."""
    first, second = _with_draws_inlined(first), _with_draws_inlined(second)
    names = [{node.output.name for node in model.graph.walk() if is_random(node)} for model in (first, second)]
    if not (names[0] or names[1]):
        return first, second
    # If one was renamed or dropped, it cannot be told which are the same, so all that are left share a seed.
    common = names[0] & names[1]
    return _seeded(first, common), _seeded(second, common)


def _with_draws_inlined(model: Model) -> Model:
    """Each call of a function draws numbers of its own, so one seed in its body would not do."""
    if any(is_random(node) for function in model.functions.values() for node in function.body.walk()):
        model = model.copy()
        PassManager(["inline_functions"]).run(model)
    return model


def _seeded(model: Model, known: Collection[str]) -> Model:
    model = model.copy()
    for node in model.graph.walk():
        if is_random(node) and node.schema and "seed" in node.schema.attributes and node.get("seed") is None:
            name = node.output.name if node.output.name in known else ""
            model.graph.set_attributes(node, {"seed": zlib.crc32(name.encode(errors="replace")) % (1 << 20)})
    return model


def _open_session(model: Model) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime reads it once, when it starts
    try:
        import onnxruntime
    except ImportError:
        raise GraphoptError("onnxruntime is asked for as the judge, but is not installed") from None
    if onnxruntime.__name__ != "onnxruntime":
        raise GraphoptError("onnxruntime cannot judge in this process, where graphopt's stand-in has taken its place")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    size = weight_bytes(model)
    if size < 1 << 20:  # starting threads would take longer than the run
        options.intra_op_num_threads = 1
    providers = ["CPUExecutionProvider"]
    try:
        if size < MAX_MESSAGE_BYTES // 2:
            return onnxruntime.InferenceSession(model.to_proto().SerializeToString(), options, providers)
        import tempfile

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            save(model, f"{folder}/model.onnx")
            return onnxruntime.InferenceSession(f"{folder}/model.onnx", options, providers)
    except GraphoptError:
        raise
    except Exception as problem:
        raise UnsupportedError(f"onnxruntime refuses the model: {one_line(problem)}") from None
