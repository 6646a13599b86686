"""Legalization passes, for chips with limited types and ranks. They take limits as options, and know no target."""

from graphopt.passes.legalize.narrowing import is_unavoidable, narrow_types
from graphopt.passes.legalize.ranks import lower_ranks

__all__ = ["is_unavoidable", "lower_ranks", "narrow_types"]
