"""Passes with one bug each.

`python -m tests.testing.planted [SEEDS [NAME...]]` shows on how many seeds each is found.
"""

import inspect
import sys
import time
import types

import numpy as np

from graphopt import DType, Tensor
from graphopt.manager.pipeline import find_pass
from graphopt.passes.common.dtypes import holds_all_of
from graphopt.rewrite import P, known, require, rule
from graphopt.testing import NotEquivalent, check_pass

# Real rules, with one guard removed or one constant changed

REMOVED_GUARDS = [
    ("remove_idle_transpose", "it moves an axis"),
    ("remove_added_zero", "it clears the sign of a zero"),
    ("remove_repeated_operator", "the second one has an effect"),
    ("merge_casts", "the first Cast may lose something"),
    ("merge_constant_factors", "integer division discards the remainder"),
    ("negate_comparison", "NaN fails a comparison and its opposite"),
    ("merge_reductions", "each integer mean truncates, and runtimes saturate each integer sum"),
    ("merge_gathers", "it gathers along another axis"),
    ("merge_slices", "one runs backwards"),
    ("remove_idle_view", "the order may change"),
    ("remove_empty_pad", "it pads or crops"),
    ("pad_into_conv", "it does not pad with zeros"),
    ("pad_into_max_pool", "the padding may win"),
    ("sum_to_mean", "it is divided by another number"),
]
CHANGED_CONSTANTS = [
    ("remove_neutral_operand", "x - 0.0", "x - -0.0"),
    ("remove_infinite_bound", 'P.Max(x, float("-inf"))', 'P.Max(x, float("inf"))'),
    ("absorb_negated_term", "y * -1", "y * -2"),
    ("divide_directly", "y**-1", "y**-0.5"),
    ("square_ignores_sign", "P.Neg(x), 2)", "P.Neg(x), 3)"),
    ("merge_clamps", "return 0, math.inf", "return 0, 6"),
]


def planted(name, old="", new="", reason=None):
    """The rule, from an edited copy of its module."""
    origin = sys.modules[find_pass(name).origin]
    source = inspect.getsource(origin)
    assert (f'"{reason}"' if reason else old) in source, "the rule has changed: plant this bug anew"
    module = types.ModuleType(origin.__name__)
    exec(source.replace(old, new), vars(module))
    module.require = lambda condition, why: require(condition or why == reason, why)
    return getattr(module, name)


def edited_rules():
    return [*(planted(name, reason=why) for name, why in REMOVED_GUARDS), *(planted(*row) for row in CHANGED_CONSTANTS)]


# What shows only at larger sizes

x, y, a, b = P.var("x"), P.var("y"), P.const("a"), P.const("b")
TILE = 48


def fixed_size(value, axis):
    size = known(value.shape)[axis] if known(value.rank) else None
    require(isinstance(size, int), "the size is not known")
    return size


@rule(P.MatMul(x, a), exact=False, grows=True)
def tiling_drops_the_remainder(m, op):
    width = fixed_size(m[a], -1)
    require(m[a].rank == 2 and width >= 2 * TILE, "it is narrow")
    tiles = [m.array(a)[:, start : start + TILE] for start in range(0, width - TILE + 1, TILE)]
    tiles += [np.zeros_like(tiles[0][:, : width % TILE])] * bool(width % TILE)
    return op.Concat(*(op.MatMul(m[x], tile) for tile in tiles), axis=-1)


@rule(P.Softmax(x, axis=-1), exact=False, grows=True, opset=13)
def alignment_pads_with_zeros(m, op):
    size, rank = fixed_size(m[x], -1), m[x].rank
    require(m[x].producer is None and size > 64, "it is short")
    padded = op.Pad(m[x], pads=[0] * (2 * rank - 1) + [-size % 16])
    return op.Slice(op.Softmax(padded, axis=-1), starts=[0], ends=[size], axes=[-1])


@rule(P.ArgMax(x), grows=True)
def positions_in_a_byte(m, op):
    require(m[x].producer is None, "it is done")
    narrow = op.Cast(op.like(m.root, op.Identity(m[x])), to=DType.UINT8)
    return op.Cast(narrow, to=DType.INT64)


# Constants at the edge of their type


@rule(P.Div(P.Div(x, a), b))
def product_of_divisors_wraps(m, op):
    require(m[a].dtype.is_integer and (m.array(a) > 0).all() and (m.array(b) > 0).all(), "they are not positive")
    require(m[a].dtype.bits >= 32, "the type is narrow")
    return op.Div(m[x], np.asarray(m.array(a) * m.array(b)))


@rule(P.Greater(x, a), opset=12)
def bound_wraps(m, op):
    require(m[a].dtype.is_integer, "it is no integer")
    return op.GreaterOrEqual(m[x], np.asarray(m.array(a) + m[a].dtype.numpy.type(1)))


@rule(P.Div(x, a), exact=False)
def reciprocal_overflows(m, op):
    require(m[a].dtype is DType.FLOAT and np.isfinite(m.array(a)).all() and m.array(a).all(), "it has no reciprocal")
    return op.Mul(m[x], np.asarray(1 / m.array(a)))


# Values that a narrower type cannot hold

cast = P.Cast(x)


def skipping_cast(name, *mistaken):
    def skip(m, op):
        first, middle, last = m[x].dtype, m[cast].output.dtype, m.root.output.dtype
        require(holds_all_of(middle, first) or (first, middle) == mistaken, "it may lose something")
        return op.Cast(m[x], to=last)

    skip.__name__ = name
    return rule(P.Cast(cast))(skip)


@rule(P.Max(x, y), grows=True)
def computes_in_int32(m, op):
    require(m[x].dtype is DType.INT64, "it is no int64")
    return op.Cast(op.Max(*(op.Cast(m[part], to=DType.INT32) for part in (x, y))), to=DType.INT64)


# Whole-graph passes that seldom fire


def scaled_products(graph):
    """Each MatMul by a constant matrix that a Mul by a constant follows, with both constants."""
    for node in graph.nodes:
        product = node.operands[0].producer if node.op == "Mul" else None
        if product and product.op == "MatMul" and node.operands[1].constant is not None:
            matrix, scale = product.operands[1].array, node.operands[1].array
            fits = matrix is not None and matrix.ndim == 2 and matrix.dtype == np.float32 and not node.output.is_output
            if fits and all(((np.abs(part) > 1e-3) & (np.abs(part) < 1e3)).all() for part in (matrix, scale)):
                yield product, node, matrix, scale


def fold_scale(graph, product, node, matrix):
    graph.set_input(product, 1, graph.add_initializer(Tensor(matrix)))
    graph.replace_uses(node.output, product.output)
    graph.remove(node)


def misses_a_second_consumer(model):
    for product, node, matrix, scale in scaled_products(model.graph):
        if scale.shape == () and scale > 0:
            fold_scale(model.graph, product, node, matrix * scale)


def misses_a_broadcast(model):
    for product, node, matrix, scale in scaled_products(model.graph):
        if product.output.sole_user is node and scale.size == matrix.shape[1] > 1 and (scale > 0).all():
            fold_scale(model.graph, product, node, matrix * scale.ravel())


def misses_a_shared_weight(model):
    for product, node, matrix, scale in scaled_products(model.graph):
        is_stored = product.operands[1].initializer is not None
        if is_stored and product.output.sole_user is node and scale.shape == () and scale > 0:
            model.graph.set_initializer(product.operands[1], Tensor(matrix * scale))
            model.graph.replace_uses(node.output, product.output)
            model.graph.remove(node)


OF_EACH_KIND = [
    tiling_drops_the_remainder,
    alignment_pads_with_zeros,
    positions_in_a_byte,
    product_of_divisors_wraps,
    bound_wraps,
    reciprocal_overflows,
    skipping_cast("int32_through_float", DType.INT32, DType.FLOAT),
    skipping_cast("int16_through_float16", DType.INT16, DType.FLOAT16),
    skipping_cast("int64_through_double", DType.INT64, DType.DOUBLE),
    computes_in_int32,
    misses_a_second_consumer,
    misses_a_broadcast,
    misses_a_shared_weight,
]


def name_of(item):
    return getattr(item, "name", None) or item.__name__


def failure_of(item, seed=0):
    """What `check_pass` finds at its defaults, with no example. Failing for want of evidence does not count."""
    try:
        check_pass(item, seed=seed)
    except NotEquivalent as failure:
        return failure if failure.case is not None else None
    return None


def main(seeds=10, *names):
    missed = 0
    for item in (*OF_EACH_KIND, *edited_rules()):
        if names and name_of(item) not in names:
            continue
        found, seconds = 0, []
        for seed in range(int(seeds)):
            start = time.process_time()
            found += failure_of(item, seed) is not None
            seconds.append(time.process_time() - start)
        print(f"{name_of(item):32} {found}/{seeds}  median {np.median(seconds):.1f} s, at most {max(seconds):.1f} s")
        sys.stdout.flush()
        missed += int(seeds) - found
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
