"""Real exports of scikit-learn pipelines give the same answers as on onnxruntime."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, svm
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, Normalizer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import graphopt
from tests.runtime.kernels.one_node import assert_same, normal, onnxruntime_session

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn", "ignore:::skl2onnx")

X = normal(240, 5)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + normal(240) / 3
X[:, 4] = np.digitize(X[:, 4], [-0.5, 0.5])
X[::7, 3] = np.nan
LABELS = {
    "binary": np.where(SIGNAL > 0, 7, 3),
    "three": np.array(["low", "mid", "top"])[np.digitize(SIGNAL, [-0.5, 0.5])],
}
TRAINING = slice(120)

CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(loss="log_loss", random_state=0),
    svm.SVC(kernel="poly"),
    svm.SVC(probability=True, random_state=0),
    DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(10, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0),
    ensemble.AdaBoostClassifier(n_estimators=3, random_state=0),
    GaussianNB(),
    KNeighborsClassifier(3),
    MLPClassifier(8, max_iter=10, random_state=0),
]
OTHERS = [
    linear_model.Ridge(),
    svm.SVR(kernel="sigmoid"),
    svm.OneClassSVM(nu=0.01),
    ensemble.ExtraTreesRegressor(5, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=8, random_state=0),
    make_pipeline(Normalizer(), PCA(3), Binarizer()),
]


def assert_same_answers(model, feed):
    feeds = {model.graph.input[0].name: feed}
    expected = onnxruntime_session(model).run(None, feeds)
    assert_same(graphopt.InferenceSession(model.SerializeToString()).run(None, feeds), expected, 1e-4)


def exported(estimator, target):
    columns = ColumnTransformer(
        [("numbers", make_pipeline(SimpleImputer(), StandardScaler()), [0, 1, 2, 3]), ("kinds", OneHotEncoder(), [4])]
    )
    return to_onnx(make_pipeline(columns, estimator).fit(X[TRAINING], target[TRAINING]), X[:1])


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda estimator: type(estimator).__name__)
def test_classifiers(estimator, labels):
    assert_same_answers(exported(estimator, LABELS[labels]), X[TRAINING.stop :])


@pytest.mark.parametrize("estimator", OTHERS, ids=lambda estimator: type(estimator).__name__)
def test_regressors_and_transformers(estimator):
    assert_same_answers(exported(estimator, SIGNAL), X[TRAINING.stop :])


def test_string_categories():
    words = LABELS["three"].reshape(-1, 2)
    pipeline = make_pipeline(OrdinalEncoder(), linear_model.Ridge()).fit(words, SIGNAL[TRAINING])
    assert_same_answers(to_onnx(pipeline, words[:1]), words.astype(object))


def test_a_dictionary_of_features():
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType

    pipeline = make_pipeline(DictVectorizer(), linear_model.Ridge()).fit([{"a": 1.0}, {"a": 2.0, "b": 1.0}], [0, 1])
    types = [("features", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    assert_same_answers(to_onnx(pipeline, initial_types=types), {"b": 3.0})
