"""Reading elements by index. A negative index counts from the end."""

import numpy as np

from graphopt.ir.axes import normalize_axis
from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.support import along, check_indices
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("Gather")
def gather(xp: Namespace, x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = normalize_axis(axis, x.ndim)
    _check(xp, x, indices, axis)
    if xp is np and not (indices.ndim and x.flags.c_contiguous and x.flags.aligned):
        return x[along(axis, indices)]  # `take` would give a scalar, or first copy all of x
    return xp.asarray(x.take(indices, axis), x.dtype)


def _check(xp: Namespace, x: Array, indices: Array, axis: int) -> None:
    if xp is not np or not x.size:  # NumPy itself checks the indices that it reads
        check_indices(xp, indices, x.shape[axis])


@KERNELS.add("GatherElements", since=11)
def gather_elements(xp: Namespace, x: Array, indices: Array, *, axis: int = 0) -> Array:
    subscript = element_subscript(xp, x.shape, indices, axis)
    _check(xp, x, indices, axis)
    return x[subscript]


def element_subscript(xp: Namespace, shape: tuple[int, ...], indices: Array, axis: int) -> tuple[Array, ...]:
    """For each axis, the coordinates that GatherElements reads and ScatterElements writes. They broadcast together."""
    rank = len(shape)
    axis = normalize_axis(axis, rank)
    if indices.ndim != rank or any(indices.shape[other] > shape[other] for other in range(rank) if other != axis):
        raise ValueError("the shape of the indices does not fit that of the data")
    return tuple(
        indices if other == axis else xp.arange(size).reshape((size,) + (1,) * (rank - 1 - other))
        for other, size in enumerate(indices.shape)
    )


@KERNELS.add("GatherND", since=11)
def gather_nd(xp: Namespace, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    if not 0 <= batch_dims < min(x.ndim, indices.ndim) or indices.shape[-1] > x.ndim - batch_dims:
        raise ValueError(f"the indices do not fit the data, with {batch_dims} batch axes")
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError("the batch axes of the data and the indices differ")
    tuples = indices[..., None, :]  # the extra axis keeps a single tuple from giving a scalar
    batches = [
        xp.arange(size).reshape((size,) + (1,) * (indices.ndim - 1 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    coordinates = [tuples[..., axis] for axis in range(indices.shape[-1])]
    for axis, coordinate in enumerate(coordinates, batch_dims):
        _check(xp, x, coordinate, axis)
    everywhere = xp.zeros(tuples.shape[:-1], np.int64)  # gives the result its shape, even if the tuples are empty
    found = x[None][(everywhere, *batches, *coordinates)]
    return found.reshape(indices.shape[:-1] + x.shape[batch_dims + len(coordinates) :])
