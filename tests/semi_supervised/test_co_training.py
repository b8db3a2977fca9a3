import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

from sprylearn.linear_model import LogisticRegression
from sprylearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB, NaiveBayes
from sprylearn.semi_supervised import CoTrainingClassifier, _pseudo_labeling
from sprylearn.svm import SVC

TRUTH = (np.arange(400) % 4 == 0).astype(int)
X = np.random.default_rng(0).standard_normal((400, 6)) + 2 * TRUTH[:, None]
Y = np.where(np.arange(400) < 60, TRUTH, -1)
VIEWS = ([0, 1, 2], [3, 4, 5])


def fitted(*learners, X=X, y=Y, **params):
    return CoTrainingClassifier(*learners, random_state=0, **params).fit(X, y)


@pytest.mark.parametrize(("right", "n"), [(0, 5), (7, 10), (50, 50)])
def test_wilson_interval(right, n):
    want = stats.binomtest(right, n).proportion_ci(method="wilson")
    np.testing.assert_allclose(_pseudo_labeling.compute_wilson_interval(right, n), want, atol=1e-5)


def test_no_evidence_and_no_worth():
    assert _pseudo_labeling.compute_wilson_interval(0, 0).tolist() == [0, 1]
    assert [_pseudo_labeling.compute_effective_size(100, wrong) for wrong in (0, 25, 50, 100)] == [100, 25, 0, 0]


def test_folds_are_stratified_and_spare_a_lone_row():
    codes = np.array([0] * 9 + [1] * 3 + [2, -1])
    folds = _pseudo_labeling.assign_folds(codes, 10, np.random.RandomState(0))
    assert (sorted(folds[:9]), sorted(folds[9:12]), list(folds[12:])) == (
        [0, 0, 0, 1, 1, 1, 2, 2, 2],
        [0, 1, 2],
        [-1, -1],
    )


@pytest.mark.parametrize("views", [None, VIEWS])
def test_the_record_explains_each_learner(views):
    model = fitted(views=views)
    record = pd.DataFrame(model.pseudo_labels_)
    assert record["row"].min() >= 60
    for number, learner in enumerate(model.estimators_):
        lessons, y = record if views else record[record["teacher"] != number], Y.copy()
        y[lessons["row"]] = lessons["label"]
        seen = X[:, views[number]] if views else X
        first = record[(record["teacher"] == number) & (record["round"] == 1)]
        assert clone(learner).fit(seen[:60], Y[:60]).predict(seen[first["row"]]).tolist() == first["label"].tolist()
        again = clone(learner).fit(seen[y >= 0], y[y >= 0])
        np.testing.assert_array_equal(again.predict_proba(seen), learner.predict_proba(seen))
    assert (model.transduction_ == np.where(Y < 0, model.predict(X), Y)).all()


def test_learners_that_guess_label_nothing():
    noise = np.random.default_rng(1).standard_normal(X.shape)
    assert len(fitted(X=noise, y=np.where(Y < 0, -1, np.arange(400) % 3)).pseudo_labels_["row"]) == 0


def test_the_more_reliable_learner_answers():
    X = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    truth = (X[:, 0] * X[:, 1] > 0).astype(int)
    for learners in ((SVC(C=100), GaussianNB()), (GaussianNB(), SVC(C=100))):
        model = fitted(*learners, X=X, y=np.where(np.arange(600) < 200, truth, -1), cv=3)
        assert model.score(X, truth) > 0.9
        assert not hasattr(model, "predict_proba")


def test_views_follow_the_class_ratio_and_multiply():
    model = fitted(views=VIEWS, max_iter=5)
    counts = pd.DataFrame(model.pseudo_labels_).value_counts(["label", "teacher", "round"])
    assert (counts[0].tolist(), counts[1].tolist()) == ([3] * 10, [1] * 10)
    product = model.estimators_[0].predict_proba(X[:, :3]) * model.estimators_[1].predict_proba(X[:, 3:])
    np.testing.assert_allclose(model.predict_proba(X), product / product.sum(axis=1, keepdims=True))


def test_a_row_that_the_views_dispute_is_skipped():
    model = fitted(X=[[0, 0], [1, 1], [9, 9], [10, 10], [0, 10]], y=[0, 0, 1, 1, -1], views=([0], [1]))
    assert len(model.pseudo_labels_["row"]) == 0


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("views", [(list("abc"), list("def")), (slice(3), slice(3, None)), VIEWS])
def test_views_of_a_table(library, views):
    table = library(dict(zip("abcdef", X.T, strict=True)))
    got = fitted(X=table, views=views, max_iter=3).predict_proba(table[list("fedcba")])
    np.testing.assert_allclose(got, fitted(views=VIEWS, max_iter=3).predict_proba(X))


def test_learners_get_sparse_rows_raw_tables_and_texts():
    words = [" ".join(f"w{j}{x > 1}" for j, x in enumerate(row)) for row in X]
    table = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1:].mean(axis=1) > 1, "big", "small")})
    readers = [make_pipeline(CountVectorizer(), last) for last in (MultinomialNB(), LogisticRegression())]
    for given, learners, views in (
        (sparse.coo_array(X > 1), [BernoulliNB()], VIEWS),
        (table, [None, NaiveBayes()], None),
        (words, readers, None),
    ):
        assert fitted(*learners, X=given, views=views, cv=3).score(given, TRUTH) > 0.9


@pytest.mark.parametrize("views", [None, VIEWS])
def test_every_row_labelled(views):
    model = fitted(y=TRUTH, views=views)
    assert (model.n_iter_, len(model.pseudo_labels_["row"])) == (1, 0)


def test_an_unfinished_fit_warns():
    with pytest.warns(ConvergenceWarning):
        fitted(max_iter=1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"views": ([0], [9])}, r"views has \[9\]"),
        ({"views": ([0], [])}, "needs a column"),
        ({"views": VIEWS, "estimator": SVC()}, "predict_proba"),
        ({"estimator": SVC(kernel="precomputed")}, "precomputed"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        fitted(**params)
