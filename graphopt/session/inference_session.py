"""InferenceSession: onnxruntime's interface over graphopt's optimizer and executor."""

from __future__ import annotations

import functools
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from graphopt.collector import collect_for, fewer_collections
from graphopt.errors import UsageError, one_line, unknown_name
from graphopt.io import pack_models, unpack_models
from graphopt.ir import Model, Node
from graphopt.ir.registry import Registry
from graphopt.runtime.devices.group import DeviceGroup
from graphopt.runtime.devices.resolve import resolve_providers
from graphopt.runtime.devices.transfer import CopyStats
from graphopt.runtime.executor import FeedError, Monitor, Monitors, Plan, RunStopped, Stopwatch
from graphopt.runtime.provider import Provider
from graphopt.session.calling import ModelFunction, natural_structure
from graphopt.session.device_runner import Destination, DeviceRunner
from graphopt.session.feeds import reader
from graphopt.session.interface import ModelMetadata, NodeArg
from graphopt.session.io_binding import IOBinding
from graphopt.session.options import RunOptions, SessionOptions
from graphopt.session.ort_value import OrtValue
from graphopt.session.planning import build_executor, forbids_fallback, host_provider
from graphopt.session.prepare import Source, given_model, make_portable
from graphopt.session.profiling import Profile
from graphopt.session.results import detach
from graphopt.session.subsets import Subsets
from graphopt.shapes import infer_shapes

_STRICT = "graphopt.strict_providers"


class InferenceSession:
    """Loads, optimizes and plans a model once, then runs it from any number of threads. Like onnxruntime's.

    `path_or_bytes` may also be a ModelProto or a `graphopt.Model`, which is left as it is. With `strict`, a provider
    that cannot run here is an error and not a warning. `registry` defines the operators from outside the standard.
    Other keywords that onnxruntime takes are accepted and ignored.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        strict: bool = False,
        registry: Registry | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise UsageError(f"sess_options must be graphopt's SessionOptions, not a {type(sess_options).__name__}")
        options = sess_options.copy() if sess_options else SessionOptions()
        if strict:
            options.config[_STRICT] = "1"
        if options.providers and not providers:
            providers, provider_options = options.providers, None
        with fewer_collections():
            model = given_model(path_or_bytes, options, registry)
            self._given = model.copy() if len(model.graph.outputs) > 1 else None  # to run some outputs from
            self._start(options)
            resolved = self._resolve(providers, provider_options)
            self._use_providers(make_portable(model, options, resolved), resolved, (providers, provider_options))

    def _start(self, options: SessionOptions) -> None:
        self._options = replace(options, data_files={})  # the model holds what it needs of them
        self._profile = Profile() if options.enable_profiling else None

    def _resolve(self, providers: Sequence[Any] | None, provider_options: Any) -> list[Provider]:
        options = self._options
        strict = options.config.get(_STRICT) == "1" or forbids_fallback(options)
        return resolve_providers(providers, provider_options, host=lambda: host_provider(options), strict=strict)

    def _use_providers(self, model: Model, resolved: list[Provider], request: tuple[Any, Any]) -> None:
        options, devices = replace(self._options, optimized_model_filepath=""), DeviceGroup(resolved)

        def build(portable: Model) -> DeviceRunner:
            return DeviceRunner(build_executor(portable, resolved, devices, options), devices)

        def build_part(part: Model) -> DeviceRunner:
            return build(make_portable(part, options, resolved))

        self._device_runner = build(model)
        self._model, self._weight_bytes = model, _weight_bytes(model)
        self._output_names = frozenset(value.name for value in model.graph.outputs)
        self._executor = self._device_runner.executor
        self._subsets = Subsets(self._given, self._device_runner, build_part) if self._given else None
        adopt = devices.transfers.adopt if devices.devices else None
        self._devices, self._has_device = devices, bool(devices.devices)
        self._readers = {value.name: reader(value.name, value.declared, adopt) for value in self._model.graph.inputs}
        self._resolved = resolved
        self._request = request

    # Running

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Compute the named outputs, or all of them. Only the nodes that they depend on run, and only those need feeds.

        Results are the caller's own: they share no memory with a feed, a weight or each other.
        """
        if run_options is None and self._profile is None:
            return self._run(output_names, input_feed, ())
        return self._watched(functools.partial(self._run, output_names, input_feed), run_options)

    def _run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], monitors: Monitors) -> list[Any]:
        runner, plan = self._plan(output_names)
        executor = runner.executor
        if self._has_device:
            with self._devices.running():
                return runner.run(plan, self._read(input_feed), monitors)
        return detach(executor.execute(plan, executor.arguments(plan, self._read(input_feed)), monitors), set())

    def _watched(self, run: Callable[[Monitors], list[Any]], run_options: RunOptions | None) -> list[Any]:
        """Run with the monitors that termination and profiling need."""
        if run_options is not None and not isinstance(run_options, RunOptions):
            raise UsageError(f"run_options must be graphopt's RunOptions, not a {type(run_options).__name__}")
        monitors: list[Monitor] = [] if run_options is None else [_Termination(run_options)]
        profile = self._profile
        if profile is None:
            return run(monitors)
        start, stopwatch = time.perf_counter_ns(), Stopwatch()
        results = run([*monitors, stopwatch])
        profile.add(start, stopwatch)
        return results

    def _plan(self, output_names: Sequence[str] | None) -> tuple[DeviceRunner, Plan]:
        runner = self._device_runner
        if output_names is None:
            return runner, runner.executor.plan()
        if isinstance(output_names, str):
            raise FeedError(f"output_names must be a list of names, such as [{output_names!r}], or None")
        try:
            names = tuple(output_names)
            wanted = frozenset(names)
        except TypeError:
            raise FeedError(
                f"output_names must be a list of names, or None, not {one_line(output_names, 80)}"
            ) from None
        if not wanted <= self._output_names:
            stray = next(name for name in names if name not in self._output_names)
            raise FeedError(str(unknown_name("output", str(stray), [output.name for output in self.get_outputs()])))
        if self._subsets and 0 < len(wanted) < len(self._output_names):
            runner = self._subsets.runner(wanted)
        return runner, runner.executor.plan(names or None)

    def _read(self, input_feed: Mapping[str, Any]) -> dict[str, Any]:
        readers, feeds = self._readers, {}
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise FeedError(f"the feeds must be a dict by input name, not a {type(input_feed).__name__}")
        for name, given in input_feed.items():
            if name not in readers:
                raise FeedError(str(unknown_name("input", str(name), readers)))
            feeds[name] = readers[name](given)
        return feeds

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, and call `callback(results, user_data, error)` there. `error` is "" on success."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                results = self.run(output_names, feeds, run_options)
            except Exception as problem:
                callback([], user_data, str(problem))
            else:
                callback(results, user_data, "")

        threading.Thread(target=work, name="graphopt-run").start()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on nested arguments, and return the outputs nested as their names suggest."""
        return self._function(*args, **kwargs)

    def as_function(self, returns: Any = None) -> ModelFunction:
        """The model as a function. It returns the structure `returns`, with each output name replaced by its value."""
        return self._as_function(self.run, returns)

    def _as_function(self, run: Callable[[Any, Any], list[Any]], returns: Any) -> ModelFunction:
        if returns is None:
            returns = natural_structure([output.name for output in self.get_outputs()])
        inputs = [*self.get_inputs(), *self.get_overridable_initializers()]
        function = ModelFunction(run, [value.name for value in inputs], returns)
        self._plan(function.fetches)
        return function

    @functools.cached_property
    def _function(self) -> ModelFunction:
        """It is kept here, so it must not keep the session."""
        session = weakref.proxy(self)
        return self._as_function(lambda names, feeds: session.run(names, feeds), None)

    # Values that stay on a device

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Run on the bound inputs. When it returns, the bound outputs are ready."""
        if iobinding.devices is not self._devices:
            raise FeedError("the binding is from another session, or from before the providers were changed")
        if not iobinding.outputs:
            raise FeedError("no output is bound")
        iobinding.results = self._run_to(iobinding.outputs, iobinding.inputs, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def _run_to(
        self, outputs: Mapping[str, Destination], feeds: Mapping[str, Any], run_options: RunOptions | None
    ) -> list[OrtValue]:
        (runner, plan), places = self._plan(list(outputs)), list(outputs.values())
        with self._devices.running():
            run = functools.partial(runner.run, plan, feeds, destinations=places)
            results = self._watched(run, run_options)
        return [OrtValue(result, place.device, self._devices) for result, place in zip(results, places, strict=True)]

    def get_copy_stats(self) -> CopyStats:
        """The copies between devices in this thread's latest run, and any that it has made through a binding since."""
        return replace(self._devices.transfers.stats)

    # The model

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return [NodeArg.of(value) for value in self._model.graph.inputs if value.initializer is None]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(value) for value in self._model.graph.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg.of(value) for value in self._model.graph.inputs if value.initializer is not None]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata.of(self._model)

    def get_session_options(self) -> SessionOptions:
        return self._options.copy()

    # Providers

    def get_providers(self) -> list[str]:
        return [provider.name for provider in self._resolved]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider.name: provider.options() for provider in self._resolved}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Place and plan the model again. It is optimized again only if the first provider has a target."""
        model, resolved = self._model, self._resolve(providers, provider_options)
        if resolved[0].target is not None:
            options = replace(self._options, optimized_model_filepath="")
            model = make_portable(infer_shapes((self._given or model).copy()), options, resolved)
        self._use_providers(model, resolved, (providers, provider_options))

    def disable_fallback(self) -> None:
        """Accepted for compatibility with onnxruntime. A failed run is never retried on another provider."""

    def enable_fallback(self) -> None:
        """Accepted for compatibility with onnxruntime. It has no effect."""

    # Profiling

    def start_profiling(self) -> Profile:
        """Time every step of the runs from now on, into the profile that is returned."""
        self._profile = Profile()
        return self._profile

    def end_profiling(self) -> str:
        """Stop profiling, write a Chrome trace and return its path; "" if profiling was off."""
        profile, self._profile = self._profile, None
        if profile is None:
            return ""
        path = f"{self._options.profile_file_prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        profile.write(path)
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.started_at if self._profile else 0

    def __del__(self) -> None:
        """A graph is a reference cycle, whose weights would otherwise stay until the next full collection."""
        weight_bytes = vars(self).get("_weight_bytes", 0)
        vars(self).clear()
        collect_for(weight_bytes)

    # Pickling carries the optimized model with its weights. The other side only places and plans it.

    def __getstate__(self) -> tuple[Any, ...]:
        return pack_models([self._model, *filter(None, [self._given])]), self._options, self._request

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        packed, options, request = state
        model, *given = unpack_models(packed)
        self._given = given[0] if given else None
        self._start(options)
        self._use_providers(infer_shapes(model), self._resolve(*request), request)


def _weight_bytes(model: Model) -> int:
    constants = {value.constant for node in model.graph.walk() for value in node.operands}
    return sum(tensor.nbytes for tensor in constants if tensor is not None)


class _Termination(Monitor):
    needs_values = False

    def __init__(self, options: RunOptions) -> None:
        self._options = options

    def enter(self) -> None:
        if self._options.terminate:
            raise RunStopped("the run was terminated through its RunOptions")

    def before(self, node: Node) -> None:
        self.enter()
