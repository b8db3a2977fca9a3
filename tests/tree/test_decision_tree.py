import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import tree as reference
from sklearn.base import clone
from sklearn.model_selection import KFold

import sprylearn
from sprylearn._base.validation.unseen_categories import expect_unseen_categories
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, _growth
from tests.oracles import EPOCH
from tests.tree.oracle import find_leaves


def make_numeric_data(n=400, d=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0, 1, (n, d)).astype(np.float32)
    return X, np.sin(2 * X[:, 0].astype(float)) + X[:, 1] + rng.normal(0, 0.5, n), rng.uniform(0.5, 2, n)


def make_loan_table(n=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "Job": rng.choice(["fixed", "freelance", "others", "partime"], n, p=[0.2, 0.2, 0.3, 0.3]),
            "Income": np.where(rng.random(n) < 0.1, np.nan, rng.uniform(0, 300, n)),
            "Since": np.datetime64("2020-01-01") + rng.integers(0, 1000, n).astype("m8[D]"),
        }
    )
    return table, np.where(table.Job.isin(["fixed", "freelance"]) & ~(table.Income < 60), "good", "bad")


def is_same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 0.04},
        {"min_samples_split": 90, "min_samples_leaf": 5},
        {"min_weight_fraction_leaf": 0.05},
        {"max_leaf_nodes": 9, "min_samples_leaf": 5},
        {"min_impurity_decrease": 0.01, "min_samples_leaf": 5},
        {"ccp_alpha": 0.01, "min_samples_leaf": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
def test_rows_are_partitioned_as_in_scikit_learn(criterion, limits):
    X, y, w = make_numeric_data()
    X[::7, 1], w = np.nan, np.round(w * 2**20) / 2**20  # or else rounding makes scikit-learn split pure nodes
    name = "DecisionTreeClassifier" if criterion in ("gini", "entropy") else "DecisionTreeRegressor"
    y = np.digitize(y, [-0.5, 0.7]) if "Classifier" in name else np.exp(y / 2)
    actual, expected = (
        getattr(module, name)(criterion=criterion, **limits).fit(X, y, w) for module in (sprylearn.tree, reference)
    )
    assert actual.get_n_leaves() > 2
    assert is_same_partition(actual.apply(X), expected.apply(X))
    assert actual.get_depth() == expected.get_depth()
    np.testing.assert_allclose(actual.tree_.value[actual.apply(X)], expected.tree_.value[expected.apply(X)], atol=1e-12)
    np.testing.assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=1e-12)
    np.testing.assert_array_equal(actual.decision_path(X).sum(axis=1), expected.decision_path(X).sum(axis=1))


def test_pruning_path_is_scikit_learns():
    X, y, w = make_numeric_data()
    actual, expected = (
        cls(min_samples_leaf=3).cost_complexity_pruning_path(X, y, w)
        for cls in (DecisionTreeRegressor, reference.DecisionTreeRegressor)
    )
    np.testing.assert_allclose(actual.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(actual.impurities, expected.impurities, atol=1e-12)
    leaves = [
        DecisionTreeRegressor(min_samples_leaf=3, ccp_alpha=a).fit(X, y, w).get_n_leaves() for a in actual.ccp_alphas
    ]
    assert (np.diff(leaves) < 0).all()
    assert leaves[-1] == 1


@pytest.mark.parametrize("criterion", ["gini", "squared_error", "absolute_error"])
def test_cross_validated_pruning_equals_refitting_for_each_alpha(criterion):
    X, y, w = make_numeric_data(90)
    model = (DecisionTreeClassifier if criterion == "gini" else DecisionTreeRegressor)(criterion=criterion)
    y, power = (y > 0) * 1 if criterion == "gini" else y, 1 if criterion == "absolute_error" else 2
    steps = np.unique(model.cost_complexity_pruning_path(X, y, w).ccp_alphas)
    alphas = np.append(np.maximum(np.sqrt(steps[:-1] * steps[1:]), 1e-300), 1e9)

    def predict_mean(fit, rows):
        return fit.predict_proba(rows)[:, 1] if criterion == "gini" else fit.predict(rows)

    def compute_cv_loss(alpha):
        fits = ((clone(model).set_params(ccp_alpha=alpha).fit(X[a], y[a], w[a]), b) for a, b in KFold(3).split(X))
        return sum(w[b] @ np.abs(predict_mean(fit, X[b]) - y[b]) ** power for fit, b in fits)

    losses = np.array([compute_cv_loss(alpha) for alpha in alphas])
    chosen = clone(model).set_params(ccp_alpha="cv", cv=KFold(3)).fit(X, y, w)
    assert chosen.ccp_alpha_ == pytest.approx(alphas[losses <= losses.min() + 1e-9][-1])
    np.testing.assert_array_equal(chosen.apply(X), model.set_params(ccp_alpha=chosen.ccp_alpha_).fit(X, y, w).apply(X))


def test_cross_validation_prunes_noise_from_sorted_rows():
    table, y = make_loan_table(2000)
    noisy = np.where(np.random.default_rng(1).random(2000) < 0.1, "bad", y)
    order = np.argsort(noisy)
    model = DecisionTreeClassifier(ccp_alpha="cv", random_state=0).fit(table.iloc[order], noisy[order])
    assert model.get_n_leaves() <= 6
    assert model.score(table, y) > 0.99
    assert DecisionTreeClassifier(ccp_alpha="cv").fit([[1.0]], [0]).get_n_leaves() == 1


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_dataframe_needs_no_preprocessing(library, tmp_path):
    table, y = make_loan_table()
    model = DecisionTreeClassifier().fit(library(table), y)
    assert model.get_n_leaves() == 3
    assert model.tree_.left_categories == {0: ("fixed", "freelance")}
    sprylearn.save(model, tmp_path / "tree")
    new = table[:3].assign(Job=["fixed", "astronaut", None], Income=np.nan)
    with pytest.warns(UserWarning, match="astronaut"):
        assert sprylearn.load(tmp_path / "tree").predict(library(new)).tolist() == ["good", "bad", "bad"]


@pytest.mark.parametrize("levels", [5, 63, 64, 300])
@pytest.mark.parametrize("rows", [3, 500])
def test_prediction_follows_the_nodes(levels, rows):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, levels, 3000), rng.normal(0, 1, 3000), rng.normal(0, 1, 3000)])
    X[rng.random(X.shape) < [0.05, 0.1, 0]] = np.nan
    model = DecisionTreeRegressor(categorical_features=[0]).fit(X, rng.normal(0, 1, 3000))
    Q = rng.permuted(X, axis=0)[:rows]
    Q[::5, 0], Q[::7, 2] = 1000, np.nan
    leaves = find_leaves(model.tree_, Q)
    with expect_unseen_categories():
        np.testing.assert_array_equal(model.apply(Q), leaves)
        np.testing.assert_array_equal(model.predict(Q), model.tree_.value[leaves, 0, 0])


def test_nan_unseen_in_training_goes_to_the_heavier_child():
    model = DecisionTreeClassifier().fit([[0], [1], [2]], [0, 1, 1], sample_weight=[5, 1, 1])
    assert model.predict([[np.nan]]) == 0


@pytest.mark.filterwarnings("ignore:y has 21 classes")
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=20, unique=True))
def test_any_distinct_floats_are_separated(values):
    X = np.array([*values, np.nextafter(values[0], values[1])])[:, None]
    y = np.unique(X, return_inverse=True)[1].ravel()
    np.testing.assert_array_equal(DecisionTreeClassifier().fit(X, y).predict(X), y)


@pytest.mark.parametrize(("unit", "origin"), [(2.0**-400, 0), (2.0**400, 0), (1, EPOCH)])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
def test_the_targets_unit_and_origin_do_not_matter(criterion, unit, origin):
    X, y, _ = make_numeric_data()
    y = np.round(y * 64)
    model = DecisionTreeRegressor(criterion=criterion, max_depth=6)
    np.testing.assert_array_equal(model.fit(X, y * unit + origin).apply(X), model.fit(X, y).apply(X))


def test_time_slicing_does_not_change_a_tree(monkeypatch):
    X, y, _ = make_numeric_data(8000)
    expected = pickle.dumps(DecisionTreeRegressor(max_features=2, random_state=0, n_jobs=1).fit(X, y)._trees)
    monkeypatch.setattr(_growth, "_SLICE_SECONDS", 0)
    for n_jobs in (1, 2):
        assert (
            pickle.dumps(DecisionTreeRegressor(max_features=2, random_state=0, n_jobs=n_jobs).fit(X, y)._trees)
            == expected
        )


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_monotonic_constraints_hold(criterion, splitter):
    X, y, _ = make_numeric_data(d=2)
    X[::9, 0] = np.nan
    table = pd.DataFrame(X, columns=["a", "b"]).assign(c=np.arange(400) % 3 == 0)
    model = DecisionTreeRegressor(criterion=criterion, splitter=splitter, monotonic_cst={"a": -1}, random_state=0)
    model.fit(table, np.exp(-y / 2))
    predict_curves = np.array([model.predict(table.assign(a=a)) for a in np.linspace(-3, 3, 25)])
    assert (np.diff(predict_curves, axis=0) <= 0).all()
    assert (predict_curves[0] > predict_curves[-1]).any()


def test_random_splits_fit_a_raw_table():
    table, y = make_loan_table()
    fits = [DecisionTreeClassifier(splitter="random", random_state=seed).fit(table, y) for seed in (0, 1)]
    assert [fit.score(table, y) for fit in fits] == [1, 1]
    assert not is_same_partition(*(fit.apply(table) for fit in fits))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("right", [4, 2, 0, 0, 1], "outside its tree"),
        ("right", [2, 2, 0, 0, 0], "do not form trees"),
        ("feature", [1, 1, -2, -2, -2], "does not match"),
        ("feature", [0, -1, -2, -2, -2], "no column"),
        ("set_levels", [0, 4], "out of range"),
        ("set_levels", [1, 0], "not in order"),
    ],
)
def test_corrupted_nodes_are_rejected(name, value, message):
    model = DecisionTreeClassifier().fit(*make_loan_table())
    setattr(model, f"_tree_{name}", np.array(value, np.int32))
    with pytest.raises(ValueError, match=message):
        pickle.loads(pickle.dumps(model))


def test_invalid_configurations_raise_descriptive_errors():
    table, y = make_loan_table()
    with pytest.raises(ValueError, match="monotonic"):
        DecisionTreeClassifier(monotonic_cst={"Job": 1}).fit(table, y)
    with pytest.raises(ValueError, match="'Age'"):
        DecisionTreeClassifier(monotonic_cst={"Age": 1}).fit(table, y)
    with pytest.raises(ValueError, match="dense"):
        DecisionTreeClassifier(categorical_features=[0]).fit(sparse.eye_array(3), [0, 1, 0])
    with pytest.raises(ValueError, match="Rescale"):
        DecisionTreeRegressor().fit([[0], [1]], [0, 1e200])


def test_ties_favor_no_column_and_need_no_seed():
    X, y, _ = make_numeric_data(600, 2)
    copies = X[:, :1].repeat(4, axis=1)
    features = [DecisionTreeRegressor(random_state=seed).fit(copies, y).tree_.feature for seed in (None, 1, 2)]
    np.testing.assert_array_equal(features[1:], [features[0]] * 2)
    np.testing.assert_allclose(np.bincount(features[0][features[0] >= 0]), 150, rtol=0.25)


def test_cross_validated_pruning_keeps_a_split_that_changes_no_majority_class():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (3000, 4))
    y = rng.random(3000) < np.where(X[:, 2], 0.2, 0.01)
    model = DecisionTreeClassifier(ccp_alpha="cv", random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict_proba([[0, 0, 0, 0], [0, 0, 1, 0]])[:, 1], [0.01, 0.2], atol=0.04)
