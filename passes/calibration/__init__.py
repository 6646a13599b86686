"""Calibration: observes a model's values on sample feeds, for passes that need data."""

from graphopt.passes.calibration.observers import Observer, Range, observe
from graphopt.passes.calibration.sweep import Recording, record

__all__ = ["Observer", "Range", "Recording", "observe", "record"]
