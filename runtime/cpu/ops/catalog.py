"""All planners."""

from graphopt.runtime.cpu.ops import (
    along_axis,
    arrangement,
    attention,
    caches,
    conv_transpose,
    convolution,
    copy,
    depthwise,
    einsum,
    elementwise,
    gather,
    loops,
    nonzero,
    normalization,
    packed_products,
    products,
    ranges,
    recurrent,
    resize,
    rotary,
    softmax,
    views,
)
from graphopt.runtime.cpu.ops.integer import convolution as integer_convolution
from graphopt.runtime.cpu.ops.integer import dynamic
from graphopt.runtime.cpu.ops.integer import products as integer_products
from graphopt.runtime.cpu.planners import Planners

PLANNERS = Planners.merged(
    arrangement.planner,
    attention.planner,
    caches.planner,
    conv_transpose.planner,
    convolution.planner,
    copy.planner,
    depthwise.planner,
    einsum.planner,
    elementwise.planner,
    gather.planner,
    dynamic.planner,
    integer_convolution.planner,
    integer_products.planner,
    along_axis.planner,
    loops.planner,
    nonzero.planner,
    normalization.planner,
    packed_products.planner,
    products.planner,
    ranges.planner,
    recurrent.planner,
    resize.planner,
    rotary.planner,
    softmax.planner,
    views.planner,
)
