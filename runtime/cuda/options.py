"""The CUDA provider's options. Names that onnxruntime also has mean the same."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphopt.errors import UsageError, unknown_name

_WITHOUT_EFFECT = ("arena_extend_strategy", "cudnn_", "do_copy_in_default_stream", "prefer_nhwc", "tunable_op_")
"""Tuning knobs of onnxruntime's that applications commonly pass."""

_WORDS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class CUDAOptions:
    device_id: int = 0
    gpu_mem_limit: int = 0
    """The most bytes that the memory pool may hold; 0 for no limit."""
    use_tf32: int = 0
    """Whether float32 products may round their operands to 10 bits of mantissa."""
    enable_cuda_graph: int = 0
    """Whether a run that repeats an earlier one's shapes is replayed as a CUDA graph."""

    @staticmethod
    def parse(given: Mapping[str, Any]) -> CUDAOptions:
        names = [field.name for field in dataclasses.fields(CUDAOptions)]
        options = {}
        for name, content in given.items():
            if name in names:
                options[name] = _whole_number(name, content)
            elif not str(name).startswith(_WITHOUT_EFFECT):
                raise unknown_name("CUDA option", str(name), names)
        return CUDAOptions(**options)


def _whole_number(name: str, content: Any) -> int:
    text = str(content).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    if not text.isdecimal():
        raise UsageError(f"the CUDA option {name!r} must be a whole number of 0 or more, not {content!r}")
    return int(text)
