"""Lowering for the CUDA provider."""

from graphopt.passes.lowering.cuda.elementwise import fuse_chains
from graphopt.passes.lowering.cuda.normalizations import with_fused_normalizations
from graphopt.runtime.provider import Lowering

LOWERING = Lowering(with_fused_normalizations, lambda model, provider: fuse_chains(model.graph, provider))
