"""Between sparse and dense storage."""

import numpy as np

from graphopt.errors import ModelError
from graphopt.ir import MAX_DENSE_BYTES, DType, Model, SparseTensor, Tensor, TensorType, Value
from graphopt.manager import Context, graph_pass
from graphopt.passes.initializers.constants import replace_by_constant

SPARSIFY_MIN_BYTES = 1024
SPARSIFY_MAX_SHARE = 0.75
"""Sparse storage must take at most this share of the dense bytes."""

_INDEX_BYTES = 8


@graph_pass
def densify(model: Model, context: Context, *, force: bool = False) -> None:
    """Convert sparse tensors to dense, within the size budget. With `force`, all of them, up to 1 GiB each."""
    sparse = _sparse_values(model)
    if force:
        for value, tensor in sparse.items():
            if not _can_expand(tensor):
                limit = f"the limit of {MAX_DENSE_BYTES >> 30} GiB"
                raise ModelError(f"cannot densify {value.name!r}: its shape {list(tensor.shape)} is past {limit}")
    growths = {value: tensor.dense_nbytes - tensor.nbytes for value, tensor in sparse.items() if _can_expand(tensor)}
    for value in list(growths) if force else context.budget.affordable(growths):
        dense = Tensor(sparse[value].numpy(), notes=sparse[value].notes)
        if not force:
            context.budget.spend(growths[value])
        if isinstance(value.declared, TensorType) and value.declared.sparse:
            value.declared = None
        if (node := value.producer) is not None:
            replace_by_constant(value, dense)
            model.graph.remove(node)
        else:
            model.graph.set_initializer(value, dense)
        context.count("densify")


@graph_pass
def sparsify(model: Model, context: Context) -> None:
    """Convert constants of 1 KiB or more to sparse, where that saves at least a quarter of their bytes."""
    for graph in model.graph.graphs():
        for value in graph.initializers:
            tensor = value.constant
            # Runtimes load no sparse strings or packed types, and would return an output in sparse form.
            if type(tensor) is not Tensor or value.is_output or not 8 <= tensor.dtype.bits <= 64:
                continue
            if not SPARSIFY_MIN_BYTES <= tensor.nbytes <= MAX_DENSE_BYTES:
                continue
            flat = tensor.numpy().reshape(-1)
            bits = flat.view(f"u{flat.itemsize}")  # so that -0.0 is kept
            if np.count_nonzero(bits) * (flat.itemsize + _INDEX_BYTES) <= SPARSIFY_MAX_SHARE * tensor.nbytes:
                indices = np.flatnonzero(bits)
                parts = Tensor(flat[indices]), Tensor(indices, DType.INT64)
                graph.set_initializer(value, SparseTensor(*parts, tensor.shape, notes=tensor.notes))
                context.count("sparsify")


def _sparse_values(model: Model) -> dict[Value, SparseTensor]:
    """Sparse initializers and Constants, but not those that the interface declares sparse."""
    found = {}
    for graph in model.graph.graphs():
        for value in (*graph.initializers, *(node.output for node in graph if node.op == "Constant")):
            tensor = value.initializer or value.constant
            declared_sparse = isinstance(value.declared, TensorType) and value.declared.sparse
            if isinstance(tensor, SparseTensor) and not (declared_sparse and (value.is_input or value.is_output)):
                found[value] = tensor
    return found


def _can_expand(tensor: SparseTensor) -> bool:
    return tensor.size * tensor.dtype.numpy.itemsize <= MAX_DENSE_BYTES
