"""Options for a session and for one run. All of onnxruntime's are accepted, even where they change nothing here."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from graphopt.errors import GraphoptWarning, UsageError
from graphopt.ir import Tensor
from graphopt.session.unsupported import NO_ADAPTERS, NO_COMPILED_MODELS, NO_NATIVE_PROVIDERS, refused


class GraphOptimizationLevel(enum.IntEnum):
    """graphopt has one pipeline, which every level but the first runs."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(kw_only=True, slots=True)
class SessionOptions:
    """Set these as attributes or as keywords. A session takes a copy, so later changes do not reach it."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str | os.PathLike[str] = ""
    """Where to save the model once it is optimized, before anything specific to a provider is done to it."""
    intra_op_num_threads: int = 0
    """How many threads one operator may use; 0 leaves that to the provider."""
    enable_profiling: bool = False
    profile_file_prefix: str = "graphopt_profile"
    config: dict[str, str] = field(default_factory=dict)
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, Tensor] = field(default_factory=dict)
    data_files: dict[str, bytes] = field(default_factory=dict)
    providers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """For a session that is given none."""

    # These have no effect.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self.config, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix every input dimension of this name, which lets the optimizer fold more."""
        self.sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.sizes_by_denotation[denotation] = size

    def add_initializer(self, name: str, value: Any) -> None:
        """Use an array or an OrtValue in place of the model's initializer of this name."""
        self.initializers[name] = Tensor(value.numpy() if hasattr(value, "numpy") else value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Use these contents in place of the external data files of these names."""
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self.data_files[os.fspath(name)] = bytes(buffer)[:length]

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        self.providers.append((name, dict(options)))

    def has_providers(self) -> bool:
        return bool(self.providers)

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        message = f"{os.fspath(path)!r} is not loaded: register custom operators with graphopt.kernel"
        warnings.warn(message, GraphoptWarning, stacklevel=2)

    def copy(self) -> SessionOptions:
        return replace(
            self,
            config=dict(self.config),
            sizes_by_name=dict(self.sizes_by_name),
            sizes_by_denotation=dict(self.sizes_by_denotation),
            initializers=dict(self.initializers),
            data_files=dict(self.data_files),
            providers=list(self.providers),
        )

    add_provider_for_devices = refused("add_provider_for_devices", NO_NATIVE_PROVIDERS)
    set_provider_selection_policy = refused("set_provider_selection_policy", NO_NATIVE_PROVIDERS)
    set_provider_selection_policy_delegate = refused("set_provider_selection_policy_delegate", NO_NATIVE_PROVIDERS)
    set_ep_context_data_read_func = refused("set_ep_context_data_read_func", NO_COMPILED_MODELS)
    clear_ep_context_data_read_func = refused("clear_ep_context_data_read_func", NO_COMPILED_MODELS)
    set_load_cancellation_flag = refused("set_load_cancellation_flag", "a load cannot be stopped from another thread")


@dataclass(kw_only=True, slots=True)
class RunOptions:
    terminate: bool = False
    """Set it, from any thread, to stop the runs that use these options before their next step."""

    # These have no effect. Only what the requested outputs need is ever run.
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    config: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.config[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self.config, key)

    add_active_adapter = refused("add_active_adapter", NO_ADAPTERS)


class _NoSuchEntry(UsageError, RuntimeError):
    """Programs for onnxruntime catch RuntimeError to learn whether an entry is set."""


def _entry(config: dict[str, str], key: str) -> str:
    if key not in config:
        raise _NoSuchEntry(f"there is no config entry {key!r}")
    return config[key]
