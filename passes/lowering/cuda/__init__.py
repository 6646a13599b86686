"""Lowering for the CUDA provider."""

from graphopt.ir import Model
from graphopt.passes.lowering.cuda.elementwise import fuse_chains
from graphopt.passes.lowering.cuda.normalizations import with_fused_normalizations
from graphopt.passes.lowering.cuda.packing import with_packed_products
from graphopt.runtime.provider import Lowering


def _prepared(model: Model) -> Model | None:
    packed = with_packed_products(model)
    return with_fused_normalizations(packed or model) or packed


LOWERING = Lowering(_prepared, lambda model, provider: fuse_chains(model.graph, provider))
