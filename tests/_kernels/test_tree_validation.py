"""The tree kernels refuse sizes and indices that would corrupt memory, and no assignment leaves a stale cache."""

import numpy as np
import pytest
from scipy import sparse

from sprylearn._kernels.ranking import entropy_discretization
from sprylearn._kernels.tree import prune, tree_builder
from sprylearn.ensemble import AdaBoostClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sprylearn.tree import DecisionTreeClassifier
from sprylearn.tree._nodes import Trees
from sprylearn.tree._prediction import SUMS, Predictor, predict_trees
from tests.tree.test_decision_tree import make_loan_table

X = np.random.default_rng(0).normal(size=(90, 4))
LABELS = np.digitize(X[:, 3], [-0.5, 0.5])


@pytest.mark.parametrize("name", [name for name in Trees._fields if name not in ("n_rows", "weight", "impurity")])
def test_the_predictor_refuses_corrupted_arrays(name):
    model = DecisionTreeClassifier().fit(*make_loan_table())
    array = getattr(model._trees, name)
    corrupted_arrays = [array[:-1], *([array + 1000, array - 1000] if array.dtype.kind == "i" else [])]
    for corrupted in corrupted_arrays:
        with pytest.raises(ValueError, match=name if name != "right" else "right|sizes"):
            Predictor(model._trees._replace(**{name: corrupted}), model._schema.n_levels, 2)


@pytest.mark.parametrize("rows", [X[:, :2], sparse.csr_array(X[:, :2]), X.astype(int), X[:, 0]])
def test_the_predictor_refuses_other_matrices(rows):
    with pytest.raises(ValueError, match=r"^X "):
        predict_trees(DecisionTreeClassifier().fit(X, LABELS)._predictor, rows, SUMS)


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (DecisionTreeClassifier(), "classes_", np.arange(2)),
        (RandomForestClassifier(3), "classes_", np.arange(1)),
        (HistGradientBoostingClassifier(max_iter=2), "n_trees_per_iteration_", 1),
        (AdaBoostClassifier(n_estimators=5), "n_classes_", 1),
    ],
)
def test_inconsistent_assignments_are_refused_at_prediction(model, name, value):
    model.fit(X, LABELS).predict(X)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=r"classes or outputs|indices"):
        model.predict_proba(X)


def test_the_other_kernels_refuse_bad_indices():
    with pytest.raises(ValueError, match="right"):
        prune.compute_depths(np.array([5, 0, 0], np.int32))
    with pytest.raises(ValueError, match="risks"):
        prune.compute_weakest_links(np.array([2, 0, 0], np.int32), np.zeros(2))
    with pytest.raises(ValueError, match="path"):
        prune.compute_paths(np.array([0]), np.array([0]), np.array([1]))
    with pytest.raises(ValueError, match="cumulative_weights"):
        tree_builder.draw_bootstrap_rows(0, 5, 5, np.ones(2))
    with pytest.raises(ValueError, match="codes"):
        entropy_discretization.encode_runs(np.zeros(2), np.array([0, 2]), None, 2)


def test_an_assigned_tree_takes_effect_and_its_arrays_are_read_only():
    model, stump = DecisionTreeClassifier().fit(X, LABELS), DecisionTreeClassifier(max_depth=1).fit(X, LABELS)
    model.predict(X)
    model.tree_ = stump.tree_
    np.testing.assert_array_equal(model.predict_proba(X), stump.predict_proba(X))
    with pytest.raises(AttributeError, match="read-only"):
        model.tree_.threshold = np.zeros(3)
    with pytest.raises(ValueError, match="same columns"):
        model.tree_ = DecisionTreeClassifier().fit(X[:, :2], LABELS).tree_


def test_adaboost_follows_a_refitted_member_and_edited_weights():
    model = AdaBoostClassifier(n_estimators=4).fit(X, LABELS)
    model.predict(X)
    model.estimators_[0].fit(X, 2 - LABELS)
    np.testing.assert_allclose(model.predict_proba(X), [*model.staged_predict_proba(X)][-1])
    model.estimator_weights_[1] = 9
    np.testing.assert_allclose(model.predict_proba(X), [*model.staged_predict_proba(X)][-1])
