"""Fourier transforms and their windows."""

from graphopt.ir import DType
from graphopt.ir.operator import Definitions, Operator
from graphopt.ir.traits import Trait as T
from graphopt.ops import costs
from graphopt.shapes import element_types
from graphopt.shapes.rules import generators, spectral

OPERATORS: Definitions = [
    Operator(
        "BlackmanWindow",
        dtypes=element_types.by_attribute("output_datatype", DType.FLOAT),
        shape=generators.window,
        cost=costs.per_element(1),
        size_inputs=(0,),
    ),
    Operator("DFT", [T.HEAVY, T.ROUNDS, T.WIDENING], shape=spectral.dft, cost=costs.fourier, size_inputs=(1,)),
    Operator(
        "HammingWindow",
        dtypes=element_types.by_attribute("output_datatype", DType.FLOAT),
        shape=generators.window,
        cost=costs.per_element(1),
        size_inputs=(0,),
    ),
    Operator(
        "HannWindow",
        dtypes=element_types.by_attribute("output_datatype", DType.FLOAT),
        shape=generators.window,
        cost=costs.per_element(1),
        size_inputs=(0,),
    ),
    Operator("MelWeightMatrix", cost=costs.per_element(1), size_inputs=(0, 1)),
    Operator("STFT", [T.HEAVY, T.ROUNDS, T.WIDENING], shape=spectral.stft, cost=costs.fourier),
]
