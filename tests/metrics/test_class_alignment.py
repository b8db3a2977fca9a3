"""Neither `pos_label`, the order of `labels` nor the order of labelled columns may change a result."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from sprylearn import metrics

Y = np.tile([0, 0, 0, 1, 1, 1, 0, 1], 10)
P = np.tile([0.1, 0.5, 0.5, 0.9, 0.7, 0.8, 0.2, 0.4], 10)  # a tie goes to class 0, so 7 rows in 8 are right
MATRIX = np.column_stack([1 - P, P])


@pytest.mark.parametrize("pos_label", [None, 0, 1])
@pytest.mark.parametrize("labels", [None, [0, 1], [1, 0]])
def test_accuracy_is_independent_of_pos_label_and_label_order(pos_label, labels):
    order = labels or [0, 1]
    vector = 1 - P if pos_label == 0 else P
    for y_pred in (MATRIX[:, order], MATRIX[:, order] - 0.5, vector, pd.DataFrame(MATRIX)[[1, 0]], (P > 0.5) * 1):
        report = metrics.evaluate(Y, y_pred, pos_label=pos_label, labels=labels)
        assert (report.accuracy, report.pos_label) == (7 / 8, 1 if pos_label is None else pos_label)


@pytest.mark.parametrize(
    ("y_pred", "cause"), [(P - 0.5, "margins"), ((P > 0.5) * 1.0, "could be labels"), (P, "rank the other class")]
)
def test_vector_of_the_greater_label_is_refused_for_the_lesser(y_pred, cause):
    assert metrics.evaluate(Y, y_pred).accuracy == 7 / 8
    with pytest.raises(ValueError, match=cause):
        metrics.evaluate(Y, y_pred, pos_label=0)


@pytest.mark.parametrize(
    ("classes", "titles", "make_table"),
    [
        ([4, 5, 6], [4, 5, 6], pd.DataFrame),
        ([4, 5, 6], ["4", "5", "6"], pl.DataFrame),
        (["ant", "bee", "wasp"], ["Ant", "bee ", "wasp"], pa.table),
    ],
)
def test_columns_are_matched_by_label(classes, titles, make_table):
    rng = np.random.default_rng(0)
    probabilities, y = rng.dirichlet(np.ones(3), 40), rng.choice(classes, 40)
    table = make_table({titles[index]: probabilities[:, index] for index in (2, 0, 1)})
    for metric in (metrics.log_loss, metrics.brier_score_loss, metrics.average_precision_score, metrics.evaluate):
        assert metric(y, table) == metric(y, probabilities)
    assert metrics.roc_auc_score(y, table, multi_class="ovr") == metrics.roc_auc_score(
        y, probabilities, multi_class="ovr"
    )
    y[y == classes[2]] = classes[0]
    assert metrics.log_loss(y, table) == metrics.log_loss(y, probabilities, labels=classes)


def test_ambiguous_columns_are_refused():
    with pytest.raises(ValueError, match="none is labelled 'yes'"):
        metrics.evaluate(np.where(Y, "yes", "no"), pd.DataFrame(MATRIX, columns=["Y", "no"]))
    with pytest.raises(ValueError, match="is not sorted"):
        metrics.log_loss(Y, MATRIX, labels=[1, 0])
    assert metrics.log_loss(Y, P, labels=[1, 0]) == metrics.log_loss(Y, P)


@pytest.mark.parametrize("row_count", [8, 40, 120, 1000])
def test_opposite_calibration_errors_do_not_cancel(row_count):
    y = np.arange(row_count) % 2
    assert metrics.calibration_error(y, np.where(y, 0.1, 0.9)) > 0.7
