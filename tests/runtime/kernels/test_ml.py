"""The operators of ai.onnx.ml, written by hand to reach what exporters do not."""

import itertools

import numpy as np
import pytest

from graphopt.errors import GraphoptError
from tests.runtime.kernels.one_node import ML, OneNode, f32, i64, normal, text

X = normal(40, 3).round(1)
WITH_GAPS = np.where(normal(40, 3, seed=1) > 1, np.nan, X)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def ml(op, *inputs, opset=1, **attributes):
    outputs = 2 if op.endswith("Classifier") else 1
    return OneNode(op, *inputs, domain=ML, opset=opset, outputs=outputs, **attributes)


def floats(count, seed=0):
    return normal(count, seed=seed).tolist()


def trees(prefix, targets, *, positive=False, **changes):
    """Three trees of two branches and three leaves, and one that is a single leaf. The leaves vote in turn."""
    leaves = [*itertools.product(range(3), [2, 3, 4]), (3, 0)]
    weights = normal(len(leaves))
    return {
        "nodes_treeids": [0] * 5 + [1] * 5 + [2] * 5 + [3],
        "nodes_nodeids": [*range(5)] * 3 + [0],
        "nodes_modes": [mode for i in range(3) for mode in (MODES[i], MODES[i + 3], "LEAF", "LEAF", "LEAF")] + ["LEAF"],
        "nodes_featureids": [0, 1, 0, 0, 0, 1, 2, 0, 0, 0, 2, 0, 0, 0, 0, 0],
        "nodes_values": [0.1, -0.2, 0, 0, 0] * 3 + [0.0],
        "nodes_truenodeids": [1, 3, 0, 0, 0] * 3 + [0],
        "nodes_falsenodeids": [2, 4, 0, 0, 0] * 3 + [0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        f"{prefix}_treeids": [tree for tree, _ in leaves],
        f"{prefix}_nodeids": [node for _, node in leaves],
        f"{prefix}_ids": [targets[i % len(targets)] for i in range(len(leaves))],
        f"{prefix}_weights": (abs(weights) / 6 if positive else weights).tolist(),
        **changes,
    }


def tree_ensemble(dtype, targets, **attributes):
    return ml(
        "TreeEnsemble",
        WITH_GAPS.round().astype(dtype),
        opset=5,
        n_targets=targets,
        tree_roots=[0, 2],
        nodes_modes=np.array([0, 6, 6, 3], np.uint8),
        nodes_featureids=[0, 1, 2, 0],
        nodes_splits=np.array([0.5, 0, 0, 0.1], dtype),
        membership_values=np.array([1, 2, np.nan, 0, 1, 40, np.nan], dtype),
        nodes_truenodeids=[1, 0, 3, 3],
        nodes_trueleafs=[0, 1, 0, 1],
        nodes_falsenodeids=[2, 1, 5, 4],
        nodes_falseleafs=[1, 1, 1, 1],
        nodes_missing_value_tracks_true=[1, 0, 0, 0],
        leaf_targetids=[i % targets for i in range(6)],
        leaf_weights=normal(6, dtype=dtype),
        **attributes,
    )


def support_vectors(classes):
    return {
        "vectors_per_class": [2] * classes,
        "support_vectors": floats(6 * classes),
        "coefficients": floats(2 * classes * (classes - 1), seed=1),
        "rho": floats(classes * (classes - 1) // 2),
        "kernel_type": "RBF",
        "kernel_params": [0.3, 0.0, 0.0],
        "classlabels_ints": list(range(5, 5 + classes)),
    }


PREPROCESSING = [
    ml("ArrayFeatureExtractor", X[0], i64([2, 0])),
    ml("ArrayFeatureExtractor", normal(2, 3, 4), i64([[2], [0]])),
    ml("ArrayFeatureExtractor", text([["a", "b"]]), i64(1)),
    ml("Binarizer", X, threshold=0.1),
    ml("FeatureVectorizer", X, X, inputdimensions=[2, 5]),
    ml("FeatureVectorizer", i64([1, 2]), inputdimensions=[2]),
    ml("Imputer", WITH_GAPS, imputed_value_floats=[1.0, 2.0, 3.0], replaced_value_float=np.nan),
    ml("Imputer", i64([[0, 5]]), imputed_value_int64s=[7], replaced_value_int64=5),
    *(ml("Normalizer", x, norm=norm) for norm in ("MAX", "L1", "L2") for x in (X, i64([3, -4]), 0 * X[:1])),
    ml("Scaler", X.astype(np.float64), offset=floats(3), scale=floats(3, seed=1)),
    ml("Scaler", i64([1, 2]), offset=[0.5], scale=[3.0]),
    *(
        case
        for x in (text([["b", "?"]]), i64([1, 7, -1]))
        for case in (
            ml("CategoryMapper", x, cats_strings=["a", "b"], cats_int64s=[7, 1], default_int64=9),
            ml("LabelEncoder", x, classes_strings=["a", "b"], default_string="none"),
        )
    ),
    ml("LabelEncoder", f32([np.nan, 2, 3]), opset=4, keys_floats=[2.0, np.nan], values_int64s=[4, 5]),
    ml("LabelEncoder", i64(3), opset=2, keys_int64s=[3, 1], values_strings=["x", "y"]),
    ml("LabelEncoder", text(["a", "z"]), opset=4, keys_strings=["a"], values_floats=[1.5], default_float=2.0),
    ml("OneHotEncoder", f32([[1.9, 7], [4, 3]]), cats_int64s=[4, 1, 3]),
    ml("OneHotEncoder", text(["b", "a"]), cats_strings=["a", "b"], zeros=0),
    ml("DictVectorizer", {"c": 2.5, "a": 1.0, "other": 3.0}, string_vocabulary=["a", "b", "c"]),
    ml("DictVectorizer", {3: 2.0}, int64_vocabulary=[1, 3]),
    *(
        ml("CastMap", {3: 2.5, 1: -1.0, 9: 4.0}, cast_to=to, map_form=form, max_map=5)
        for to, form in itertools.product(["TO_FLOAT", "TO_INT64", "TO_STRING"], ["DENSE", "SPARSE"])
    ),
    ml("ZipMap", X, classlabels_strings=["c", "a", "b"]),
    ml("ZipMap", X[0], classlabels_int64s=[5, 1, 2]),
]
MODELS = [
    *(
        case
        for transform in TRANSFORMS
        for options in [{"post_transform": transform}]
        for case in (
            ml("LinearRegressor", X / 9, coefficients=floats(6), intercepts=[0.5, 0.4], targets=2, **options),
            ml("LinearRegressor", X / 9, coefficients=floats(3), intercepts=[0.5], **options),
            ml(
                "LinearClassifier",
                X,
                coefficients=floats(9),
                intercepts=floats(3),
                classlabels_ints=[4, 2, 9],
                **options,
            ),
            ml("TreeEnsembleRegressor", WITH_GAPS, n_targets=2, **trees("target", [0, 1], positive=True, **options)),
            ml("TreeEnsembleRegressor", WITH_GAPS, n_targets=1, **trees("target", [0], positive=True, **options)),
            ml("TreeEnsembleClassifier", X, classlabels_strings=list("abcd"), **trees("class", [0, 1, 3], **options)),
            ml("SVMClassifier", X, **support_vectors(4), **options),
        )
    ),
    *(
        case
        for transform in TRANSFORMS[:3]
        for options in [{"post_transform": transform}]
        for case in (
            ml(
                "LinearClassifier",
                X,
                coefficients=floats(3),
                intercepts=[0.1],
                classlabels_strings=["n", "y"],
                **options,
            ),
            ml("SVMClassifier", X, **support_vectors(2), **options),
            ml("SVMRegressor", X, coefficients=floats(3), rho=[0.2], kernel_params=[0.0] * 3, **options),
            *(
                ml(
                    "TreeEnsembleClassifier",
                    X,
                    classlabels_int64s=[3, 8],
                    **trees("class", ids, positive=positive, **options, **base),
                )
                for ids, base in [([0], {}), ([0], {"base_values": [0.2]}), ([1], {})]
                for positive in (False, True)
            ),
        )
    ),
    *(
        ml(
            "TreeEnsembleRegressor",
            x,
            opset=3,
            n_targets=max(ids) + 1,
            **trees("target", ids, aggregate_function=how, base_values=base),
        )
        for how in ("SUM", "AVERAGE", "MIN", "MAX")
        for ids, base in [([0], [0.7]), ([0, 2], None)]
        for x in (WITH_GAPS, X[:0])
    ),
    ml(
        "TreeEnsembleClassifier",
        i64(2 * X),
        classlabels_int64s=[7, 8, 9],
        **trees("class", [0, 1, 2], base_values=floats(3)),
    ),
    ml("TreeEnsembleClassifier", X, classlabels_int64s=[0, 1], **trees("class", [0, 1], positive=True)),
    *(tree_ensemble(np.float32, 2, aggregate_function=how) for how in range(4)),
    *(tree_ensemble(np.float64, targets, post_transform=how) for how in (0, 3) for targets in (1, 3)),
    *(
        ml("SVMClassifier", X, prob_a=floats(n), prob_b=floats(n, seed=1), **support_vectors(k))
        for k, n in [(2, 1), (4, 6)]
    ),
    ml(
        "SVMClassifier",
        X,
        coefficients=floats(9),
        rho=floats(3),
        kernel_params=[0.0] * 3,
        classlabels_strings=list("abc"),
    ),
]


@pytest.mark.parametrize("case", PREPROCESSING + MODELS, ids=str)
def test_results_equal_onnxruntime(case):
    case.assert_matches_onnxruntime(1e-4)


def test_a_target_without_votes_gets_its_base_value():
    """As the specification says. onnxruntime gives zero."""
    (y,) = ml("TreeEnsembleRegressor", X, n_targets=2, **trees("target", [0], base_values=[0.0, 1.5])).run()
    assert (y[:, 1] == 1.5).all()


def test_numbered_transforms_follow_the_specification():
    """onnxruntime mistakes each of these two for the other."""
    raw, softmax, logistic = (tree_ensemble(np.float64, 3, post_transform=how).run()[0] for how in range(3))
    np.testing.assert_allclose(softmax, np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-raw)))


def regressor(x=X, **changes):
    return ml("TreeEnsembleRegressor", x, n_targets=1, **trees("target", [0], **changes))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (regressor(nodes_truenodeids=[1, 0, 0, 0, 0] * 3 + [0]), "contains a cycle"),
        (regressor(nodes_truenodeids=[1, 9, 0, 0, 0] * 3 + [0]), "its tree does not have"),
        (regressor(nodes_modes=["BRANCH"] * 16), "unknown node mode"),
        (regressor(target_ids=[1] * 10), "outside the 1"),
        (regressor(X[:, :2]), "read 3 features"),
        (ml("LinearRegressor", X, coefficients=floats(4)), "takes 4 features"),
        (ml("OneHotEncoder", text(["z"]), cats_strings=["a"], zeros=0), "unknown category 'z'"),
        (ml("ArrayFeatureExtractor", X, i64([-1])), "is negative"),
        (ml("Scaler", X, offset=floats(2), scale=floats(2)), "2 offsets"),
    ],
    ids=str,
)
def test_bad_operands_are_refused(case, message):
    with pytest.raises(GraphoptError, match=message):
        case.run()
