"""The operators of ONNX's other domains: classical machine learning, training and previews."""

from graphopt.ir.operator import Definitions, Operator
from graphopt.ops import costs

OPERATORS: Definitions = [
    Operator("ai.onnx.ml::ArrayFeatureExtractor", cost=costs.free),
    Operator("ai.onnx.ml::Binarizer"),
    Operator("ai.onnx.ml::CastMap"),
    Operator("ai.onnx.ml::CategoryMapper"),
    Operator("ai.onnx.ml::DictVectorizer"),
    Operator("ai.onnx.ml::FeatureVectorizer"),
    Operator("ai.onnx.ml::Imputer"),
    Operator("ai.onnx.ml::LabelEncoder"),
    Operator("ai.onnx.ml::LinearClassifier", cost=costs.product(costs.linear_model)),
    Operator("ai.onnx.ml::LinearRegressor", cost=costs.product(costs.linear_model)),
    Operator("ai.onnx.ml::Normalizer"),
    Operator("ai.onnx.ml::OneHotEncoder"),
    Operator("ai.onnx.ml::SVMClassifier"),
    Operator("ai.onnx.ml::SVMRegressor"),
    Operator("ai.onnx.ml::Scaler"),
    Operator("ai.onnx.ml::TreeEnsemble"),
    Operator("ai.onnx.ml::TreeEnsembleClassifier"),
    Operator("ai.onnx.ml::TreeEnsembleRegressor"),
    Operator("ai.onnx.ml::ZipMap", cost=costs.free),
    Operator("ai.onnx.preview::FlexAttention"),
    Operator("ai.onnx.preview.training::Adagrad"),
    Operator("ai.onnx.preview.training::Adam"),
    Operator("ai.onnx.preview.training::Gradient"),
    Operator("ai.onnx.preview.training::Momentum"),
]
