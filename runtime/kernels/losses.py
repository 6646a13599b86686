"""Classification losses."""

from __future__ import annotations

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.softmax import log_softmax
from graphopt.runtime.kernels.support import check_indices, widen
from graphopt.runtime.registry import Kernels, Namespace

KERNELS = Kernels()


@KERNELS.add("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    xp: Namespace,
    log_chances: Array,
    labels: Array,
    class_weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Array:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"unknown reduction {reduction!r}")
    if log_chances.ndim < 2 or labels.shape != log_chances.shape[:1] + log_chances.shape[2:]:
        raise ValueError(f"labels of shape {list(labels.shape)} do not fit scores of shape {list(log_chances.shape)}")
    counted = xp.ones(labels.shape, bool) if ignore_index is None else labels != ignore_index
    labels = xp.where(counted, labels, 0)
    check_indices(xp, labels, log_chances.shape[1])
    picked = widen(xp.take_along_axis(log_chances, labels[:, None], axis=1)[:, 0])
    weights = counted.astype(picked.dtype)
    if class_weights is not None:
        weights = xp.where(counted, widen(class_weights).take(labels), 0)
    losses = xp.where(counted, -picked * weights, 0)
    if reduction != "none":
        losses = losses.sum() / (weights.sum() if reduction == "mean" else 1)
    result: Array = xp.asarray(losses, log_chances.dtype)
    return result


@KERNELS.add("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    xp: Namespace,
    scores: Array,
    labels: Array,
    class_weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> tuple[Array, Array]:
    log_chances = log_softmax(xp, widen(scores), axis=1)
    loss = negative_log_likelihood_loss(
        xp, log_chances, labels, class_weights, reduction=reduction, ignore_index=ignore_index
    )
    return loss.astype(scores.dtype, copy=False), log_chances.astype(scores.dtype, copy=False)
