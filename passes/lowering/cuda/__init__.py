"""Lowering for the CUDA provider: `fused_for` comes before placement, and `fuse_chains` after it."""

from graphopt.passes.lowering.cuda.elementwise import fuse_chains
from graphopt.passes.lowering.cuda.normalizations import fused_for

__all__ = ["fuse_chains", "fused_for"]
