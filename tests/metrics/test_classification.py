from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax
from sklearn import calibration
from sklearn import metrics as reference
from sklearn.exceptions import UndefinedMetricWarning
from threadpoolctl import threadpool_limits

from sprylearn import metrics

WORDS = np.array(["ham", "spam", "yam", "zucchini"])
Y, S = [1, 0, 1, 1, 0, 0, 1, 0], [0.9, 0.8, 0.7, 0.6, 0.4, 0.3, 0.2, 0.1]


@st.composite
def predictions(draw, classes=(2, 4)):
    """Codes that have every class, probabilities with ties, and weights or None."""
    rng, k = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(*classes))
    y = np.append(np.arange(k), rng.integers(0, k, draw(st.integers(0, 60))))
    logits = rng.integers(0, draw(st.sampled_from([2, 50])), (len(y), k)) / 5 + np.eye(k)[y] / 5
    weights = np.append(np.ones(k, int), rng.integers(0, 4, len(y) - k))
    return y, softmax(logits, axis=1), weights if draw(st.booleans()) else None


def assert_as_scikit_learn(name, *arguments, **options):
    got, want = (getattr(library, name)(*arguments, **options) for library in (metrics, reference))
    for ours, theirs in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        if theirs is not None:
            np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-15, err_msg=name)


def test_the_worked_example():
    want = {"accuracy": 0.75, "f1": 0.75, "lift": 1, "roc_auc": 0.6875, "average_precision": 0.7470}
    want |= {"break_even": 0.75, "rms": 0.4743, "log_loss": 0.6456, "sar": 0.6544}
    report = metrics.evaluate(Y, S)
    assert {name: report[name] for name in want} == pytest.approx(want, abs=5e-5)
    assert (report.tp, report.fp, report.fn, report.tn) == (3, 1, 1, 3)
    assert metrics.calibration_error(Y, S, window=4) == pytest.approx(0.05)


@given(predictions(), st.sampled_from([None, "micro", "macro", "weighted"]), st.booleans())
def test_labels_as_scikit_learn(data, average, as_words):
    y, predicted, weights = data[0], data[1].argmax(axis=1), data[2]
    check = partial(
        lambda name, **options: assert_as_scikit_learn(
            name, *((WORDS[y], WORDS[predicted]) if as_words else (y, predicted)), **options
        ),
        sample_weight=weights,
    )
    for name in ("accuracy_score", "zero_one_loss", "balanced_accuracy_score", "confusion_matrix"):
        check(name)
    check("precision_recall_fscore_support", average=average, beta=2, zero_division=np.nan)
    check("f1_score", average=average, labels=(WORDS if as_words else np.arange(4))[[3, 0]], zero_division=1)


@given(predictions(), st.sampled_from([None, "micro", "weighted", "samples"]), st.booleans())
def test_indicators_as_scikit_learn(data, average, is_sparse):
    y, probabilities, weights = data
    truth, predicted = np.eye(probabilities.shape[1], dtype=int)[y], probabilities > 0.3
    pair = (sparse.csr_matrix(truth) if is_sparse else truth), predicted
    assert_as_scikit_learn("accuracy_score", *pair, sample_weight=weights)
    assert_as_scikit_learn(
        "precision_recall_fscore_support", *pair, average=average, sample_weight=weights, zero_division=0
    )
    for name in ("roc_auc_score", "average_precision_score"):
        assert_as_scikit_learn(name, truth, probabilities, average=average, sample_weight=weights)


@given(predictions(classes=(2, 2)), st.booleans())
def test_binary_scores_as_scikit_learn(data, drop):
    y, scores, weights = data[0], data[1][:, 1], data[2]
    for name in ("roc_auc_score", "average_precision_score", "log_loss", "brier_score_loss"):
        assert_as_scikit_learn(name, y, scores, sample_weight=weights)
    assert_as_scikit_learn("roc_auc_score", y, scores, sample_weight=weights, max_fpr=0.3)
    for name in ("roc_curve", "precision_recall_curve"):
        assert_as_scikit_learn(name, WORDS[y], scores, pos_label="ham", sample_weight=weights, drop_intermediate=drop)
    options = {"n_bins": 40 if drop else 4, "strategy": "quantile" if weights is None else "uniform"}
    repeated = (y, scores) if weights is None else (y.repeat(weights), scores.repeat(weights))
    np.testing.assert_allclose(
        metrics.calibration_curve(y, scores, sample_weight=weights, **options),
        calibration.calibration_curve(*repeated, **options),
    )


@given(predictions(classes=(3, 4)), st.sampled_from(["macro", "weighted"]))
def test_multiclass_scores_as_scikit_learn(data, average):
    y, scores, weights = data
    for name in ("log_loss", "brier_score_loss"):
        assert_as_scikit_learn(name, WORDS[y], scores, sample_weight=weights)
    assert_as_scikit_learn("roc_auc_score", y, scores, sample_weight=weights, multi_class="ovr", average=average)
    repeated = (y, scores) if weights is None else (y.repeat(weights), scores.repeat(weights, axis=0))
    assert metrics.roc_auc_score(y, scores, sample_weight=weights, multi_class="ovo", average=average) == pytest.approx(
        reference.roc_auc_score(*repeated, multi_class="ovo", average=average)
    )


@given(predictions(classes=(2, 2)))
def test_lift_break_even_and_calibration_by_their_definitions(data):
    y, scores, weights = data[0], data[1][:, 1], data[2]
    rows = np.arange(len(y)) if weights is None else np.arange(len(y)).repeat(weights)
    rows = rows[np.argsort(-scores[rows])]
    shared = np.array([y[rows][scores[rows] == score].mean() for score in scores[rows]])

    def precision_of_top(count):
        return shared @ np.clip(count - np.arange(len(rows)), 0, 1) / count

    assert metrics.lift_score(y, scores, sample_weight=weights) == pytest.approx(
        precision_of_top(len(rows) / 4) / shared.mean()
    )
    assert metrics.break_even_score(y, scores, sample_weight=weights) == pytest.approx(precision_of_top(y[rows].sum()))
    window = min(5, len(rows))
    gaps = np.convolve(shared - scores[rows], np.ones(window) / window, "valid")
    assert metrics.calibration_error(y[rows], scores[rows], window=5) == pytest.approx(np.abs(gaps).mean())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@given(predictions())
def test_the_report_agrees_with_the_functions(data):
    y, scores, weights = WORDS[data[0]], data[1], data[2]
    report, is_binary = metrics.evaluate(y, scores, sample_weight=weights), scores.shape[1] == 2
    predicted = WORDS[scores.argmax(axis=1)]
    options = {"sample_weight": weights} | ({"pos_label": "spam"} if is_binary else {"average": "macro"})
    for name in ("precision", "recall", "specificity", "f1"):
        assert report[name] == pytest.approx(getattr(metrics, f"{name}_score")(y, predicted, **options))
    own = scores[:, 1] if is_binary else scores
    assert report.roc_auc == pytest.approx(reference.roc_auc_score(y, own, multi_class="ovr", sample_weight=weights))
    assert report.log_loss == pytest.approx(reference.log_loss(y, scores, sample_weight=weights))
    assert report.rms == pytest.approx(metrics.rms_error(y, scores, sample_weight=weights))
    assert report.error == pytest.approx(reference.zero_one_loss(y, predicted, sample_weight=weights))
    np.testing.assert_array_equal(
        report.confusion_matrix, reference.confusion_matrix(y, predicted, sample_weight=weights)
    )


@pytest.mark.parametrize("rate", [0.5, 0.02])
@pytest.mark.parametrize("unit", [None, 1e-200, 1e200])
def test_many_rows_on_any_threads(rate, unit):
    rng = np.random.default_rng(0)
    y, weights = rng.random(200_000) < rate, rng.random(200_000)
    scores, found = np.round(rng.normal(y, 1), 3), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            found.append(dict(metrics.evaluate(y, scores, sample_weight=unit and weights * unit)))
    assert found[0] == found[1]
    for name in ("roc_auc", "average_precision"):
        want = getattr(reference, f"{name}_score")(y, scores, sample_weight=unit and weights)
        assert found[0][name] == pytest.approx(want, rel=1e-11)


@pytest.mark.parametrize("container", [list, pd.Series, pd.Categorical, pl.Series])
def test_the_report_names_the_positive_class(container):
    y = container(WORDS[Y].tolist())
    assert "Positive class: 'spam'" in repr(metrics.evaluate(y, pd.Series(S, dtype="Float64")))
    flipped = metrics.evaluate(y, 1 - np.array(S), pos_label="ham")
    assert (flipped.pos_label, flipped.roc_auc) == ("ham", 0.6875)


@pytest.mark.parametrize(
    ("y", "given", "last"),
    [
        ([0, 1], [0, 1], "f1"),
        ([0.0, 1.0], [0.0, 1.0], "f1"),
        ([-1, 1], [-1.0, 1.0], "f1"),
        ([0, 1], [0.0, 1.0], "sar"),
        ([-1, 1], [0.0, 1.0], "sar"),
        ([1, 2], [0.0, 1.0], "sar"),
        ([0, 1], [-2.5, 0.3], "break_even"),
    ],
)
def test_labels_margins_and_probabilities_are_told_apart(y, given, last):
    report = metrics.evaluate(y, given)
    assert (list(report)[-1], report.accuracy) == (last, 1)


def test_what_is_undefined_is_explained():
    with pytest.warns(UndefinedMetricWarning, match="roc_auc is not defined: every row is 'a'"):
        report = metrics.evaluate(["a", "a"], [0.1, 0.2], labels=["a", "b"])
    assert "precision is not defined: no row is predicted to be 'b'" in repr(report)
    for function in (metrics.lift_score, metrics.break_even_score, metrics.roc_auc_score):
        with pytest.warns(UndefinedMetricWarning, match="class"):
            assert np.isnan(function([0, 0], [0.1, 0.2]))
    with pytest.raises(ValueError, match="roc_auc needs scores, but evaluate was given labels"):
        metrics.evaluate(Y, Y)["roc_auc"]
    with pytest.raises(ValueError, match=r"Unknown metric 'acuracy'. Did you mean 'accuracy'"):
        metrics.evaluate(Y, Y)["acuracy"]


@pytest.mark.parametrize(
    ("y", "given", "cause"),
    [
        (Y, S[1:], r"inconsistent numbers of samples: \[8, 7\]"),
        (Y, [np.nan, *S[1:]], "y_pred contains NaN, first in row 0"),
        (["a", None], ["a", "b"], "y_true contains NaN or None, first in row 1"),
        (["0", "1"], [0, 1], "text and the other numbers"),
        ([0, 1, 2], [0.1, 0.2, 0.3], "a column for each class"),
        ([0, 1], [[0.1, 0.2, 0.7]] * 2, "labels=model.classes_"),
        (Y, list(range(8)), "8 different whole numbers"),
        (S, S, "continuous"),
        ([], [], "empty"),
    ],
)
def test_bad_input_is_named(y, given, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.evaluate(y, given)


def test_columns_that_are_named_by_class():
    assert metrics.evaluate(WORDS[Y], pd.DataFrame({"spam": S, "ham": 1 - np.array(S)})).roc_auc == 0.6875


def test_integers_that_float64_would_tie_are_refused():
    assert metrics.roc_auc_score([0, 1], [2**60, 2**61]) == 1
    with pytest.raises(ValueError, match="would tie them"):
        metrics.roc_auc_score([0, 1], [2**60, 2**60 + 1])


@pytest.mark.parametrize("y", [[-1, 0], [0, 0], [-1, -1], [1, 1], [2, 5]])
def test_the_positive_class_of_a_brier_score(y):
    assert_as_scikit_learn("brier_score_loss", y, [0.2, 0.9])


def test_labels_stay_text_in_a_notebook():
    html = metrics.evaluate(["<b>", "a"], ["<b>", "a"])._repr_html_()
    assert "<b>" not in html
    assert "&lt;b&gt;" in html
