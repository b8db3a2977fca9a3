import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn import tree as reference
from sklearn.datasets import load_iris

from sprylearn.ensemble import RandomForestClassifier
from sprylearn.plot import _tree as plot
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_text
from tests.tree.test_decision_tree import make_loan_table, make_numeric_data


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def get_first_rule(column, y=(0, 1)):
    return export_text(DecisionTreeClassifier().fit(pd.DataFrame({"x": column}), list(y))).splitlines()[0][5:]


@pytest.mark.parametrize(
    "options", [{}, {"max_depth": 1, "spacing": 1}, {"show_weights": True, "decimals": 3}], ids=str
)
def test_numeric_output_matches_scikit_learn(options):
    X, y, w = make_numeric_data()
    actual, expected = (
        cls(max_depth=3).fit(X, y > 0, w) for cls in (DecisionTreeClassifier, reference.DecisionTreeClassifier)
    )
    assert export_text(actual, **options) == reference.export_text(expected, **options)


def test_export_uses_column_names_and_categories():
    lines = export_text(DecisionTreeClassifier().fit(*make_loan_table()), decimals=0).splitlines()
    assert lines[0] == "|--- Job in {fixed, freelance}"
    assert lines[3].startswith("|   |--- Income >  ")
    assert lines[3].endswith(" or missing")
    assert lines[5:] == ["|--- Job not in {fixed, freelance}", "|   |--- class: bad"]


@pytest.mark.parametrize(
    ("column", "rule"),
    [
        (pd.to_datetime(["2024-03-01", "2024-03-03"]), "x <= 2024-03-02"),
        (pd.to_datetime(["2024-03-01", "2024-03-02"]), "x <= 2024-03-01 12:00"),
        (pd.to_timedelta([1, 2], "h"), "x <= 1:30:00"),
        ([1e-9, 2e-9], "x <= 1.50e-09"),
        ([1.0, np.nan], "x is not missing"),
        ([False, True], "x in {False}"),
        (["a, b", "c"], "x in {'a, b'}"),
        (["a\n|--- b", "c"], r"x in {'a\n|--- b'}"),
    ],
)
def test_dates_durations_and_edge_case_values(column, rule):
    assert get_first_rule(column) == rule


def test_close_thresholds_get_more_decimals():
    model = DecisionTreeClassifier().fit([[37.7710], [37.7712], [37.7714]], [0, 1, 2])
    assert "<= 37.7711" in export_text(model)
    assert "<= 37.7713" in export_text(model)


def test_a_very_deep_tree_is_exported_whole_and_not_drawn():
    model = DecisionTreeRegressor().fit(np.arange(1200)[:, None], np.arange(1200) % 2)
    assert export_text(model, max_depth=None).count("value") == 1200
    with pytest.raises(ValueError, match="max_depth"):
        plot.tree(model, max_depth=None)


def test_a_forests_trees_can_be_shown():
    forest = RandomForestClassifier(2, max_features=None, random_state=0).fit(*make_loan_table())
    assert "Job in" in export_text(forest.estimators_[1])
    with pytest.raises(TypeError, match="estimators_"):
        export_text(forest)


@pytest.mark.parametrize("size", [None, (4, 3)])
def test_boxes_do_not_overlap(size):
    given = size and pyplot.subplots(figsize=size)[1]
    model = DecisionTreeClassifier().fit(*load_iris(return_X_y=True, as_frame=True))
    ax = plot.tree(model, max_depth=None, impurity=True, node_ids=True, ax=given)
    ax.figure.canvas.draw()
    boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts if "row" in text.get_text()]
    assert len(boxes) == model.tree_.node_count
    assert not any(a.overlaps(b) for i, a in enumerate(boxes) for b in boxes[:i])
    assert given in (None, ax)


def test_labels_are_not_parsed_as_mathtext():
    model = DecisionTreeRegressor().fit(pd.DataFrame({r"$\bad{$": ["$x^$", "y"]}), [1, 2])
    ax = plot.tree(model)
    ax.figure.canvas.draw()
    assert any(text.get_text().startswith(r"$\bad{$ in {$x^$}") for text in ax.texts)
    assert len(plot.tree(DecisionTreeClassifier().fit([[0]], [1])).texts) == 1
