"""A session that behaves like onnxruntime's: its exceptions, its lenient checks and its private members."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

from graphopt import session
from graphopt.compat.onnxruntime import errors
from graphopt.errors import GraphoptError
from graphopt.runtime.devices.resolve import without_unused_options
from graphopt.runtime.provider import Provider
from graphopt.session import IOBinding, OrtValue, RunOptions, SessionOptions, prepare
from graphopt.session.unsupported import refused

_seed: int | None = None

_SEE_PLACEMENT = "`graphopt inspect --providers` shows where nodes and values are"


def set_seed(seed: int) -> None:
    """Seed the random operators of sessions created from now on. The numbers differ from onnxruntime's."""
    global _seed
    _seed = operator.index(seed)


class InferenceSession(session.InferenceSession):
    _model_path: str | None = None
    _model_bytes: bytes | None = None

    def __init__(
        self,
        path_or_bytes: prepare.Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(sess_options, SessionOptions | None):
            sess_options = sess_options.copy() if sess_options else SessionOptions()
            sess_options.config[prepare.SHARED_INITIALIZERS] = "1"
            if _seed is not None:
                sess_options.config[prepare.SEED] = str(_seed)
        try:
            super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)
        except GraphoptError as problem:
            raise errors.from_load(problem, path_or_bytes) from problem
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        elif isinstance(path_or_bytes, bytes):
            self._model_bytes = path_or_bytes

    def _resolve(self, providers: Sequence[Any] | None, provider_options: Any) -> list[Provider]:
        return super()._resolve(without_unused_options(providers, provider_options), None)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        try:
            return super().run(output_names, input_feed, run_options)
        except GraphoptError as problem:
            raise errors.from_run(problem) from problem

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        try:
            super().run_with_iobinding(iobinding, run_options)
        except GraphoptError as problem:
            if isinstance(problem, RuntimeError):
                raise
            raise errors.from_bound_run(problem) from problem

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    # Private in onnxruntime, but libraries read them.

    _inputs_meta = property(session.InferenceSession.get_inputs)
    _outputs_meta = property(session.InferenceSession.get_outputs)
    _overridable_initializers = property(session.InferenceSession.get_overridable_initializers)
    _model_meta = property(session.InferenceSession.get_modelmeta)
    _providers = property(session.InferenceSession.get_providers)
    _provider_options = property(session.InferenceSession.get_provider_options)
    _sess_options = property(session.InferenceSession.get_session_options)

    # These tune what graphopt does not have, or manages itself.

    def get_tuning_results(self) -> list[Any]:
        return []

    def set_tuning_results(self, results: object, *, error_on_invalid: bool = False) -> None:
        pass

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        pass

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        pass

    get_input_epdevices = refused("get_input_epdevices", _SEE_PLACEMENT)
    get_input_memory_infos = refused("get_input_memory_infos", _SEE_PLACEMENT)
    get_output_memory_infos = refused("get_output_memory_infos", _SEE_PLACEMENT)
    get_provider_graph_assignment_info = refused("get_provider_graph_assignment_info", _SEE_PLACEMENT)
    run_with_ortvaluevector = refused("run_with_ortvaluevector", "use run_with_ort_values")

    def __getstate__(self) -> tuple[Any, ...]:
        return super().__getstate__(), self._model_path

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        inherited, self._model_path = state
        super().__setstate__(inherited)
