"""A model for TensorRT."""

from graphopt.manager.target import IntegerForms
from graphopt.targets import portable

TARGET = portable.TARGET.extend(
    "tensorrt",
    doc=__doc__,
    integer_forms=IntegerForms(
        convolution_outputs=False, symmetric=True, saturates=False, dynamic=None, block_size=64, forms_gemm=False
    ),
)
