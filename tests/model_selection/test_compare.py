import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.datasets import make_classification, make_moons
from sklearn.exceptions import FitFailedWarning, UndefinedMetricWarning
from sklearn.linear_model import Perceptron
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline

import sprylearn
from sprylearn.linear_model import LogisticRegression, Ridge
from sprylearn.model_selection import compare, tune
from sprylearn.naive_bayes import GaussianNB
from sprylearn.neighbors import KNeighborsClassifier
from sprylearn.preprocessing import TableEncoder
from sprylearn.semi_supervised import CoTrainingClassifier, LabelSpreading
from sprylearn.svm import LinearSVC

X, y = make_classification(200, 4, flip_y=0.1, random_state=0)
WORDS = np.array(["late", "paid"])[y]
COLUMNS = {"a": np.where(X[:, 0] > 1.5, np.nan, X[:, 0] * 1e6), "b": np.where(X[:, 1] > 0, "x", "y"), "c": X[:, 2]}
PAIR = {"logistic": LogisticRegression(), "bayes": GaussianNB()}


@pytest.fixture(scope="module")
def result():
    return compare(pd.DataFrame(COLUMNS), WORDS, cv=3)


def test_the_default_field(result, tmp_path):
    assert (len(result.names), result.names[-1], result.failures, result.pos_label) == (12, "baseline", {}, "paid")
    table = result.to_pandas()
    assert table["roc_auc"].is_monotonic_decreasing
    assert table.loc["baseline", ["roc_auc", "lift"]].tolist() == [0.5, 1]
    assert table.drop(columns="note").notna().all(axis=None)
    assert table.loc[["tree", "logistic regression", "SVM"], ["interpretable", "categories"]].to_numpy().tolist() == [
        [True, True],
        [True, False],
        [False, False],
    ]
    assert result.to_polars().shape == (12, table.shape[1] + 1)
    assert max(map(len, repr(result).splitlines()[:40])) <= 120
    for model in (result.best_estimator_, *result.models.values()):
        sprylearn.save(model, tmp_path / "model")


def test_polars_gives_the_same_scores(result):
    other = compare(pl.DataFrame(COLUMNS, nan_to_null=True), pl.Series(WORDS), cv=3, metrics="roc_auc", n_jobs=2)
    np.testing.assert_array_equal(other.table["roc_auc"], result.table["roc_auc"])


def test_each_fold_equals_cross_validation_of_a_pipeline():
    names = {"accuracy": "accuracy", "roc_auc": "roc_auc", "f1": "f1", "log_loss": "neg_log_loss"}
    table, folds = pd.DataFrame(COLUMNS), StratifiedKFold(5, shuffle=True, random_state=0)
    found = compare(table, y, PAIR, metrics=list(names))
    for name, model in PAIR.items():
        want = cross_validate(make_pipeline(TableEncoder(), model), table, y, cv=folds, scoring=names)
        for metric in names:
            np.testing.assert_allclose(found.scores[name][metric], np.abs(want[f"test_{metric}"]))


def test_the_corrected_t_test():
    found = compare(X, y, PAIR, metrics="log_loss")
    differences = found.scores["logistic"]["log_loss"] - found.scores["bayes"]["log_loss"]
    t = stats.ttest_1samp(differences, 0).statistic / 1.5  # sqrt((1/5 + 1/4) / (1/5))
    assert found.test("logistic", "bayes")[2:] == pytest.approx((t, 2 * stats.t.sf(abs(t), 4)))
    assert found.test("bayes", "bayes").p_value == 1
    assert found.table["log_loss"][0] < found.table["log_loss"][1]
    with pytest.raises(ValueError, match="Unknown model 'bays'"):
        found.test("logistic", "bays")


def test_regression_in_any_unit_with_a_column_of_names(tmp_path):
    table = pd.DataFrame(X).add_prefix("x").assign(name=[f"car {row % 150}" for row in range(len(X))])
    found = compare(table, 1e7 + 1e5 * X[:, 0], cv=3)
    r2 = found.to_pandas()["r2"]
    assert r2.drop(["baseline", "nearest neighbours"]).min() > 0.7
    sprylearn.save(found.best_estimator_, tmp_path / "model")


def test_weights_in_regression():
    weights, target = np.arange(len(y)) % 3, X[:, 0] + y
    folds = list(KFold(2).split(X))
    found = compare(X, target, [Ridge()], cv=folds, sample_weight=weights)
    train, test = folds[0]
    want = Ridge().fit(X[train], target[train], weights[train]).score(X[test], target[test], weights[test])
    assert found.scores["Ridge"]["r2"][0] == pytest.approx(want)


def test_a_model_that_fails_is_a_row():
    models = {"<b>": KNeighborsClassifier(999), "margins": Perceptron(), **PAIR}
    with pytest.warns(FitFailedWarning, match="n_neighbors"):
        found = compare(X, y, models)
    assert found.names[-1] == "<b>"
    assert "<b>: Failed. ValueError: n_neighbors=999" in repr(found)
    assert "margins: rms, log_loss, calibration_error: it needs probabilities" in repr(found)
    assert "<b>" not in found._repr_html_()


def test_calibration_within_the_folds():
    plain, calibrated = (
        compare(np.tile(X, 5), y, [GaussianNB(), LinearSVC()], calibrate=method).to_pandas()["log_loss"]
        for method in (None, "sigmoid")
    )
    assert calibrated["GaussianNB"] < plain["GaussianNB"]
    assert calibrated["LinearSVC"] < np.log(2)


def test_either_class_can_be_the_positive_one():
    areas = [
        compare(X, WORDS, [LinearSVC(), GaussianNB()], pos_label=name).table["roc_auc"] for name in ("late", "paid")
    ]
    np.testing.assert_allclose(*areas)


def test_sparse_rows():
    with pytest.warns(FitFailedWarning, match="[sS]parse"):
        found = compare(sparse.coo_array(np.abs(X)), y, cv=2)
    assert set(found.failures) == {"boosted trees", "discriminant analysis"}


def test_classes_that_folds_lack():
    order = np.argsort(y, kind="stable")
    with pytest.warns(UndefinedMetricWarning, match="recall is not defined where no row is 1"):
        found = compare(X[order], y[order], PAIR, cv=KFold(3))
    assert np.isnan(found.scores["bayes"]["roc_auc"]).tolist() == [True, False, True]
    assert np.isnan(found.scores["bayes"]["recall"]).tolist() == [True, False, False]
    rare = np.where(np.arange(len(y)) == 0, -1, y)
    with pytest.warns(UserWarning, match=r"classes \[-1\] are absent from the training rows"):
        found = compare(X, rare, PAIR, cv=KFold(3))
    assert found.best_estimator_.classes_.tolist() == [-1, 0, 1]
    assert np.isfinite(found.table["log_loss"]).all()


@pytest.mark.parametrize("mark", [None, np.nan, -1])
def test_a_semi_supervised_model_stands_beside_its_labels_only_self(mark):
    rows, truth = make_moons(400, noise=0.05, random_state=0)
    known, models = np.arange(400) < 20, [LabelSpreading(), CoTrainingClassifier(random_state=0), GaussianNB()]
    partly = [label if is_known else mark for label, is_known in zip(truth, known, strict=True)]
    found = compare(rows, partly, models, metrics="accuracy", unlabelled=-1 if mark == -1 else None)
    alone = compare(rows[known], truth[known], models, metrics="accuracy").scores
    for name, scores in alone.items():
        beside = name if name == "GaussianNB" else f"{name}, labels only"
        np.testing.assert_array_equal(found.scores[beside]["accuracy"], scores["accuracy"])
    assert found.table["accuracy"][0] == 1 > alone["LabelSpreading"]["accuracy"].mean()
    assert len(found.best_estimator_.transduction_) == 400


@pytest.mark.parametrize(("minus_one", "expected"), [("auto", [0, 1]), ("unlabelled", [0, 1]), ("class", [-1, 0, 1])])
def test_minus_one_means_what_it_does_to_the_model(minus_one, expected):
    labels, model = np.where(X[:, 2] > 0.5, -1, y), LabelSpreading(minus_one=minus_one)
    assert compare(X, labels, [model]).best_estimator_.classes_.tolist() == expected
    assert tune(LabelSpreading(), {"minus_one": [minus_one]}, X, labels).best_estimator_.classes_.tolist() == expected


def test_minus_one_is_a_class_for_supervised_models_unless_told():
    labels = np.where(X[:, 2] > 0.5, -1, y)
    assert tune(GaussianNB(), {}, X, labels).best_estimator_.classes_.tolist() == [-1, 0, 1]
    assert tune(GaussianNB(), {}, X, labels, unlabelled=-1).best_estimator_.classes_.tolist() == [0, 1]
    with pytest.raises(ValueError, match="give -1 one meaning"):
        compare(X, labels, [LabelSpreading(minus_one="class")], unlabelled=-1)


def test_groups_stay_together():
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 4
    noise, labels = rng.normal(size=(50, 3))[groups], rng.integers(0, 2, 50)[groups]
    noise += 1e-3 * rng.normal(size=noise.shape)
    leaky, honest = (
        compare(noise, labels, [KNeighborsClassifier(1)], groups=g).table["accuracy"][0] for g in (None, groups)
    )
    assert honest < 0.7 < 0.95 < leaky


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": y[1:]}, "inconsistent numbers of samples"),
        ({"metrics": ["roc"]}, "Unknown metric 'roc'"),
        ({"y": np.arange(200) % 40}, 'Pass task="classification"'),
        ({"y": np.zeros(200, int)}, "nothing to learn"),
        ({"models": [KNeighborsClassifier(999)]}, "No model has a score.*n_neighbors"),
        ({"X": pd.DataFrame({"a": X[:, 0], "b": y}), "y": pd.Series(y, name="b")}, "still has the column 'b'"),
        ({"y": "b"}, "the labels themselves"),
        ({"X": np.where(np.arange(200)[:, None] == 150, np.inf, X)}, "infinity, first in row 150"),
        ({"pos_label": 7}, "not one of the classes"),
        ({"models": [GaussianNB]}, "must hold estimators"),
        ({"calibrate": "platt"}, "'calibrate' parameter"),
    ],
)
def test_messages(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        compare(**{"X": X, "y": y} | arguments)


def test_the_bar_shows_only_on_a_terminal(capsys, monkeypatch):
    compare(X, y, PAIR)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    compare(X, y, PAIR)
    assert "compare" in capsys.readouterr().err
