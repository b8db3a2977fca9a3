import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sprylearn import metrics, plot
from sprylearn.model_selection import compare, tune
from sprylearn.neighbors import KNeighborsClassifier

NAMES = np.array([r"$\frac$", "_b", "c"])  # Matplotlib would fail on the first, and hide the second
CODES = np.arange(90) % 3
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)) + CODES[:, None], columns=NAMES[:2])
Y = NAMES[CODES]
MODEL = KNeighborsClassifier().fit(TABLE, Y)


def legend(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_confusion_matrix():
    predicted = MODEL.predict(TABLE)
    ax = plot.confusion_matrix(Y, predicted)
    ax.figure.canvas.draw()
    assert [int(text.get_text()) for text in ax.texts] == metrics.confusion_matrix(Y, predicted).ravel().tolist()


@pytest.mark.parametrize("name", ["roc_curve", "precision_recall_curve", "calibration_curve"])
def test_a_curve_for_each_class_or_model(name):
    shares, draw = MODEL.predict_proba(TABLE), getattr(plot, name)
    assert [text.split(":")[0] for text in legend(draw(Y, shares))] == NAMES.tolist()
    assert [text[0] for text in legend(draw(CODES == 2, {"p": shares[:, 2], "q": shares[:, 0]}))] == ["p", "q"]


def test_the_legends_hold_the_areas():
    y, scores = CODES == 2, MODEL.predict_proba(TABLE)[:, 2]
    assert legend(plot.roc_curve(y, scores)) == [f"True: area {metrics.roc_auc_score(y, scores):.3f}"]
    assert legend(plot.precision_recall_curve(y, scores))[0].endswith(
        f"{metrics.average_precision_score(y, scores):.3f}"
    )


def test_comparison():
    result = compare(TABLE, Y, {name: KNeighborsClassifier(k) for k, name in enumerate(NAMES, 3)})
    ax = plot.comparison(result)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == result.names


def test_tuning_curve():
    result = tune(MODEL, {"n_neighbors": [9, 1, 5], "weights": ["uniform", "distance"]}, TABLE, Y)
    ax = plot.tuning_curve(result)
    assert (ax.get_xlabel(), ax.lines[0].get_xdata().tolist()) == ("n_neighbors", [1, 5, 9])
    assert ax.lines[0].get_ydata().max() == result.best_score_
    assert len(legend(plot.tuning_curve(result, "weights"))) == 3


def test_decision_regions():
    ax = plot.decision_regions(MODEL, TABLE, Y, resolution=20)
    assert (legend(ax), ax.get_xlabel()) == (NAMES.tolist(), NAMES[0])
    assert len(np.unique(ax.images[0].get_array().reshape(-1, 4), axis=0)) == 3
    with pytest.raises(ValueError, match="two columns"):
        plot.decision_regions(MODEL, np.ones((3, 3)))


def test_a_query_and_its_vote():
    shares = MODEL.predict_proba(TABLE[:1])[0]
    for query in (TABLE[:1], TABLE.iloc[0], TABLE.iloc[0].tolist()):
        ax = plot.neighbors(MODEL, query)
        assert legend(ax) == [f"{name}: {share:.0%} of the vote" for name, share in zip(NAMES, shares, strict=True)]
        assert len(ax.lines) == 5
    pipeline = make_pipeline(StandardScaler(), KNeighborsClassifier(3)).fit(TABLE, Y)
    assert plot.neighbors(pipeline, TABLE[:1]).get_title().endswith(pipeline.predict(TABLE[:1])[0])
