"""The tree ensemble operators: from their attributes to a `Forest`, and from its scores to their outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphopt.ir.dtype import Array
from graphopt.runtime.kernels.activations import sigmoid
from graphopt.runtime.kernels.ml import DOMAIN
from graphopt.runtime.kernels.ml.forest import MODES, Branches, Forest
from graphopt.runtime.kernels.ml.scores import as_rows, both_classes, class_labels, transformed
from graphopt.runtime.registry import Kernels

KERNELS = Kernels()

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LEAF = -1
_MODE_NUMBERS = {"LEAF": _LEAF} | {name: number for number, name in enumerate(MODES)}


def _integers(attributes: Mapping[str, Any], name: str) -> Array:
    return np.array(attributes.get(name, ()), np.int64)


def _floats(attributes: Mapping[str, Any], name: str) -> Array:
    """A list of floats, or the tensor that stands in for it when doubles are needed."""
    tensor = attributes.get(f"{name}_as_tensor")
    return np.array(attributes.get(name, ()), np.float32) if tensor is None else np.array(tensor).ravel()


def _missing_is_true(attributes: Mapping[str, Any], count: int) -> Array:
    return np.array(attributes.get("nodes_missing_value_tracks_true") or np.zeros(count), bool)


def _forest_by_ids(attributes: Mapping[str, Any], prefix: str, target_count: int, aggregate: str) -> Forest:
    """Read the layout before version 5, where branches and leaves share one list and go by (tree id, node id)."""
    trees, nodes = _integers(attributes, "nodes_treeids"), _integers(attributes, "nodes_nodeids")
    names = attributes.get("nodes_modes", ())
    if unknown := set(names) - _MODE_NUMBERS.keys():
        raise ValueError(f"unknown node mode {min(unknown)!r}")
    modes = np.array([_MODE_NUMBERS[name] for name in names], np.int64)
    if not len(trees) == len(nodes) == len(modes) > 0:
        raise ValueError("the nodes_* lists are empty or differ in length")
    is_branch = modes != _LEAF
    links = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    ids = trees + 1j * nodes  # complex numbers sort as pairs
    order = np.argsort(ids)

    def links_to(tree_ids: Array, node_ids: Array) -> Array:
        sought = tree_ids + 1j * node_ids
        found = order.take(np.searchsorted(ids, sought, sorter=order), mode="clip")
        if (ids[found] != sought).any():
            raise ValueError("a node id is used that its tree does not have")
        result: Array = links[found]
        return result

    branches = Branches(
        links[np.sort(np.unique(trees, return_index=True)[1])],
        links_to(trees[is_branch], _integers(attributes, "nodes_truenodeids")[is_branch]),
        links_to(trees[is_branch], _integers(attributes, "nodes_falsenodeids")[is_branch]),
        _integers(attributes, "nodes_featureids")[is_branch],
        modes[is_branch],
        _floats(attributes, "nodes_values")[is_branch],
        _missing_is_true(attributes, len(modes))[is_branch],
    )
    voters = ~links_to(_integers(attributes, f"{prefix}_treeids"), _integers(attributes, f"{prefix}_nodeids"))
    at_leaf = voters >= 0  # old exporters put weights on branches too, where they mean nothing
    targets = _integers(attributes, f"{prefix}_ids")[at_leaf].tolist()
    weights = _floats(attributes, f"{prefix}_weights")[at_leaf]
    return Forest(branches, int((~is_branch).sum()), voters[at_leaf], targets, weights, target_count, aggregate)


@KERNELS.add("TreeEnsembleRegressor", domain=DOMAIN)
class TreeEnsembleRegressor:
    def __init__(self, *, n_targets: int, aggregate_function: str, post_transform: str, **attributes: Any) -> None:
        self._forest = _forest_by_ids(attributes, "target", n_targets, aggregate_function)
        self._base = _floats(attributes, "base_values")
        self._post_transform = post_transform

    def __call__(self, x: Array) -> Array:
        scores, _ = self._forest.scores(as_rows(x))
        if self._base.size:
            scores = scores + self._base
        return transformed(scores, self._post_transform).astype(np.float32)


@KERNELS.add("TreeEnsembleClassifier", domain=DOMAIN)
class TreeEnsembleClassifier:
    def __init__(
        self,
        *,
        classlabels_int64s: Sequence[int] = (),
        classlabels_strings: Sequence[str] = (),
        post_transform: str,
        **attributes: Any,
    ) -> None:
        self._labels = class_labels(classlabels_int64s, classlabels_strings)
        self._forest = _forest_by_ids(attributes, "class", len(self._labels), "SUM")
        self._base = _floats(attributes, "base_values")
        self._post_transform = post_transform
        # A binary classifier has votes for one class id. They stand for the second label, even if the id is 0.
        voted_for = set(attributes.get("class_ids", ()))
        self._lone_id = voted_for.pop() if len(self._labels) == 2 and len(voted_for) == 1 else None
        self._is_probability = bool((_floats(attributes, "class_weights") >= 0).all())

    def __call__(self, x: Array) -> tuple[Array, Array]:
        scores, voted = self._forest.scores(as_rows(x))
        if self._lone_id == 0:
            positive = scores[:, :1] + (self._base[-1] if self._base.size else 0)
            result = both_classes(positive, self._post_transform, is_probability=self._is_probability)
        else:
            scores[:, : self._base.size] += self._base
            voted[:, : self._base.size] = True
            positive, result = scores[:, 1:], transformed(scores, self._post_transform)
        if self._lone_id is None:
            winners = np.where(voted, scores, -np.inf).argmax(axis=1)
        else:
            winners = (positive[:, 0] > (0.5 if self._is_probability else 0)).astype(np.int64)
        return self._labels[winners], result.astype(np.float32)


@KERNELS.add("TreeEnsemble", domain=DOMAIN, since=5)
class TreeEnsemble:
    def __init__(
        self,
        *,
        nodes_modes: Array,
        nodes_splits: Array,
        leaf_targetids: Sequence[int],
        leaf_weights: Array,
        membership_values: Array | None = None,
        n_targets: int | None = None,
        aggregate_function: int,
        post_transform: int,
        **attributes: Any,
    ) -> None:
        if aggregate_function not in range(len(_AGGREGATES)) or post_transform not in range(len(_POST_TRANSFORMS)):
            raise ValueError(f"unknown aggregate_function {aggregate_function} or post_transform {post_transform}")

        def links(side: str) -> Array:
            ids = _integers(attributes, f"nodes_{side}nodeids")
            is_leaf = _integers(attributes, f"nodes_{side}leafs") != 0
            if (ids < 0).any() or (ids[is_leaf] >= len(leaf_targetids)).any():
                raise ValueError("a node refers to one that does not exist")
            return np.where(is_leaf, ~ids, ids)

        branches = Branches(
            _integers(attributes, "tree_roots"),
            links("true"),
            links("false"),
            _integers(attributes, "nodes_featureids"),
            nodes_modes.ravel().astype(np.int64),
            np.array(nodes_splits).ravel(),
            _missing_is_true(attributes, nodes_modes.size),
            membership_values,
        )
        leaves = len(leaf_targetids)
        targets = max(leaf_targetids, default=0) + 1 if n_targets is None else n_targets
        aggregate = _AGGREGATES[aggregate_function]
        self._forest = Forest(
            branches, leaves, np.arange(leaves), leaf_targetids, leaf_weights.ravel(), targets, aggregate
        )
        self._post_transform = _POST_TRANSFORMS[post_transform]

    def __call__(self, x: Array) -> Array:
        scores, _ = self._forest.scores(as_rows(x))
        if self._post_transform == "LOGISTIC":  # unlike the older operators, also for a lone score
            return sigmoid(np, scores).astype(x.dtype)
        return transformed(scores, self._post_transform).astype(x.dtype)
