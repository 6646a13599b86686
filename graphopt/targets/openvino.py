"""A model for OpenVINO."""

from graphopt.manager.target import IntegerForms
from graphopt.targets import portable, runners

TARGET = portable.TARGET.extend(
    "openvino",
    doc=__doc__,
    runner=runners.OPENVINO,
    integer_forms=IntegerForms(
        convolution_outputs=False, dynamic="implicit", whole_blocks=True, private_weights=False, forms_gemm=False
    ),
)
