"""The result of quantizing: the layers, and the measured errors."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LayerOutcome:
    """One weight, and the layers that read it."""

    name: str
    operator: str
    parameters: int
    type: str
    """How it is stored: `uint4`, `int4`, `int8` or `float`."""
    widened: bool
    """Whether it was kept in higher precision than the scheme's, to meet `max_error`."""
    share: float | None
    """Its share of the squared error, before any layer was widened. None if that was not measured."""


@dataclass
class Outcome:
    scheme: str = ""
    layers: list[LayerOutcome] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)
    """The relative RMS error of each output. Empty without samples."""
    calibration_samples: int = 0
    evaluation_samples: int = 0
    held_out: bool = False
    """Whether the errors come from samples that were not calibrated on. They do, unless there was only one."""
