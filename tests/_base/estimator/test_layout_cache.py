"""Edits of the fitted attributes of models that predict from a cached layout."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sprylearn._kernels.common.matrix_view import Rows
from sprylearn._kernels.hmm import hmm_inference
from sprylearn._kernels.linear import decision_scores
from sprylearn._kernels.mlp import layers
from sprylearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sprylearn.linear_model import LogisticRegression
from sprylearn.mixture import GaussianMixture
from sprylearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB, NaiveBayes
from sprylearn.neural_network import MLPClassifier
from sprylearn.svm import SVC, SVDD, SVR

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ATTRIBUTES = [
    (GaussianNB(), "theta_", "predict_proba"),
    (GaussianNB(), "class_prior_", "predict_proba"),
    (NaiveBayes(), "var_", "predict_proba"),
    (MultinomialNB(), "feature_log_prob_", "predict_proba"),
    (BernoulliNB(), "class_log_prior_", "predict_proba"),
    (CategoricalNB(), "feature_log_prob_", "predict_proba"),
    (QuadraticDiscriminantAnalysis(), "means_", "predict_proba"),
    (GaussianMixture(2, random_state=0), "means_", "score_samples"),
    (GaussianMixture(2, covariance_type="tied", random_state=0), "weights_", "score_samples"),
    (MLPClassifier((4,), max_iter=2, random_state=0), "coefs_", "predict_proba"),
    (SVC(), "intercept_", "decision_function"),
    (SVC(kernel="linear"), "dual_coef_", "decision_function"),
    (SVR(), "support_vectors_", "predict"),
    (SVDD(kernel="linear"), "support_vectors_", "score_samples"),
]


def make_counts(feature_count=4):
    y = np.arange(60) % 3
    return np.random.default_rng(0).poisson(2 + y[:, None], (60, feature_count)).astype(float), y


@pytest.mark.parametrize(("model", "name", "method"), ATTRIBUTES)
def test_in_place_edit_takes_effect(model, name, method):
    X, y = make_counts()
    before = getattr(model.fit(X, y), method)(X)
    getattr(model, name)[0] = getattr(model, name)[0] / 2
    actual = getattr(model, method)(X)
    assert not np.array_equal(actual, before)
    assert_array_equal(actual, getattr(pickle.loads(pickle.dumps(model)), method)(X))


@pytest.mark.parametrize(("model", "name", "method"), ATTRIBUTES)
@pytest.mark.parametrize("length", [0, 1])
def test_truncated_attribute_is_refused(model, name, method, length):
    X, y = make_counts()
    getattr(model.fit(X, y), method)(X)
    setattr(model, name, getattr(model, name)[:length])
    with pytest.raises(ValueError, match=r"shape|empty|length|match|coef_|intercept_|offsets|concatenate"):
        getattr(model, method)(X)


def test_large_array_is_read_only_but_can_be_replaced():
    X, y = make_counts(400)
    model = GaussianNB().fit(X, y)
    assert_array_equal(model.predict(X), y)
    with pytest.raises(ValueError, match="read-only"):
        model.theta_[0] = 0
    model.theta_, model.var_ = model.theta_[::-1], model.var_[::-1]
    assert_array_equal(model.predict(X), 2 - y)
    model.partial_fit(X, y)
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("index", [-1, 10**6])
def test_invalid_indices_are_refused(index):
    X, y = make_counts()
    precomputed = SVC(kernel="precomputed").fit(X @ X.T, y)
    sparse_machine = SVC(kernel="linear").fit(sparse.csr_array(X), y)
    sparsified = LogisticRegression().fit(X, y).sparsify()
    for model, queries, indices in (
        (precomputed, X @ X.T, precomputed.support_),
        (sparse_machine, X, sparse_machine.support_vectors_.indices),
        (sparsified, X, sparsified.coef_.indices),
    ):
        model.predict(queries)
        indices[0] = index
        with pytest.raises(ValueError, match=r"support_|indices"):
            model.predict(queries)


def test_kernels_refuse_invalid_indices():
    scorer, ones = decision_scores.Columns(2, np.zeros(1), False), np.ones((1, 1))
    with pytest.raises(ValueError, match="n_features_in_"):
        scorer.add_normal([2], ones, ones, ones)
    with pytest.raises(ValueError, match="offsets"):
        scorer.add_categorical([0, 1], [0, 5, 1], ones)
    with pytest.raises(ValueError, match="outside its table"):
        scorer.add_kernel([0], [1.0], [0, 1], [[0, 1000, 100]], np.zeros(300))
    with pytest.raises(ValueError, match="Symbols"):
        hmm_inference.tally(ones, np.array([3]), 3)
    network = layers.Network([1, 3], "relu", "softmax", False, False, True)
    for code, row, message in ((3, 0, "class 3"), (0, 1, "row 1")):
        with pytest.raises(ValueError, match=message):
            network.train(Rows(ones), np.array([code]), None, np.array([row]), 1, "adam", 0, 0.1, 0.9, 0.9, 1e-8, 0, 1)
