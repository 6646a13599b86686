"""The CUDA provider's options. Names that onnxruntime also has mean the same."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphopt.errors import UsageError, unknown_name

_WITHOUT_EFFECT = (
    "arena_extend_strategy",
    "cudnn_",
    "do_copy_in_default_stream",
    "enable_cudnn",
    "enable_skip_layer_norm_strict_mode",
    "external_data_loader_",
    "fuse_conv_bias",
    "gpu_external_",
    "has_user_compute_stream",
    "prefer_nhwc",
    "sdpa_kernel",
    "tunable_op_",
    "use_ep_level_unified_stream",
)
"""The names, or the starts of the names, with which onnxruntime chooses among its own kernels and allocators."""

_NO_LIMIT = 1 << 62  # onnxruntime says "no limit" with the largest size_t

_WORDS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class CUDAOptions:
    device_id: int = 0
    gpu_mem_limit: int = 0
    """The most bytes that the memory pool may hold; 0 leaves that to CUPY_GPU_MEMORY_LIMIT."""
    gpu_device_mem_limit: int = 0
    """Another limit on the pool. The smaller of the two counts."""
    use_tf32: int = 0
    """Whether float32 products may round their operands to 10 bits of mantissa."""
    enable_cuda_graph: int = 0
    """Whether a run that repeats an earlier one's shapes is replayed as a CUDA graph."""
    user_compute_stream: int = 0
    """The address of a stream. A run starts after the work that is queued on it."""

    @property
    def memory_limit(self) -> int:
        limits = self.gpu_mem_limit, self.gpu_device_mem_limit
        return min((limit for limit in limits if 0 < limit < _NO_LIMIT), default=0)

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
    text = str(content).strip().lower().removesuffix(".0")  # as from 1.5 * 2**30
    if text in _WORDS:
        return _WORDS[text]
    if not text.isdecimal():
        raise UsageError(f"the CUDA option {name!r} must be a whole number of 0 or more, not {content!r}")
    return int(text)
