"""Fit every model with its defaults on raw tables, beside scikit-learn and the trivial model.

Run `python -m benchmarks.quality`. sprylearn gets each table as it is, behind a `TableEncoder` if the model needs
numbers. scikit-learn gets it imputed, scaled and one-hot encoded by its own transformers. A third of the rows is held
out. The trivial model predicts the mean, or the class frequencies.
"""

import argparse
import fnmatch
import warnings
from importlib import import_module

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.utils import get_tags

from sprylearn._base.estimator.meta_estimator import takes_categories
from sprylearn._catalog import public_estimators
from sprylearn.preprocessing import TableEncoder

from .quality_tables import CLASSIFICATION_TARGETS, REGRESSION_TARGETS, load_table

# These take codes, one column, an environment or a table of categories alone. The encoder is part of the others.
EXCLUDED_MODELS = {
    "BayesianNetwork",
    "CategoricalHMM",
    "CategoricalNB",
    "IsotonicRegression",
    "QLearning",
    "Sarsa",
    "TableEncoder",
}
TIE_MARGIN = 0.01


def create_model(cls):
    model = cls()
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


def find_sklearn_class(dotted_name):
    module_name, class_name = dotted_name.split(".")
    try:
        return getattr(import_module(f"sklearn.{module_name}"), class_name)
    except ImportError, AttributeError:
        return None


def add_our_encoder(model):
    if takes_categories(model):
        return model
    if get_tags(model).input_tags.positive_only:
        return make_pipeline(TableEncoder(), MinMaxScaler(clip=True), model)
    return make_pipeline(TableEncoder(), model)


def add_sklearn_encoder(model):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
    encoder = make_column_transformer((numbers, make_column_selector(dtype_include="number")), remainder=categories)
    if get_tags(model).input_tags.positive_only:
        return make_pipeline(encoder, MinMaxScaler(clip=True), model)
    return make_pipeline(encoder, model)


def compute_scores(model, X, y):
    """Return R² (at least -1, so that one failure cannot decide a mean), or the accuracy and the mean ROC area."""
    if is_regressor(model):
        return {"R²": max(metrics.r2_score(y, model.predict(X)), -1.0)}
    if not is_classifier(model):
        return {"fits": 1.0}
    class_scores = model.predict_proba(X) if hasattr(model, "predict_proba") else model.decision_function(X)
    if class_scores.ndim == 1:
        class_scores = np.column_stack([-class_scores, class_scores])
    areas = [
        metrics.roc_auc_score(y == label, column)
        for label, column in zip(model.classes_, class_scores.T, strict=True)
        if (y == label).any()
    ]
    return {"accuracy": metrics.accuracy_score(y, model.predict(X)), "ROC area": np.mean(areas)}


def fit_and_score(model, X, y):
    """Return the held-out scores, or the error if the fit or the prediction fails."""
    training_count = 2 * len(X) // 3
    y_train, y_test = (None, None) if y is None else (y[:training_count], y[training_count:])
    try:
        return compute_scores(model.fit(X[:training_count], y_train), X[training_count:], y_test)
    except (ValueError, np.linalg.LinAlgError) as error:
        return error


def evaluate_table(table_name, model_classes, max_rows):
    """Yield a record for each model and metric."""
    X, y = load_table(table_name, max_rows)
    has_classes = table_name in CLASSIFICATION_TARGETS
    trivial_scores = fit_and_score(DummyClassifier() if has_classes else DummyRegressor(), X, y)
    for dotted_name, cls in model_classes.items():
        model = create_model(cls)
        needs_classes = get_tags(model).target_tags.required and not is_regressor(model)
        if is_regressor(model) if has_classes else needs_classes:
            continue
        is_supervised = is_classifier(model) or is_regressor(model)
        our_scores = fit_and_score(add_our_encoder(model), X, y if is_supervised or needs_classes else None)
        if isinstance(our_scores, Exception):
            print(f"{cls.__name__} fails on {table_name}: {our_scores}", flush=True)
            our_scores = dict.fromkeys(trivial_scores if is_supervised else ["fits"], np.nan)
        peer_class, peer_scores = find_sklearn_class(dotted_name), {}
        if peer_class and is_supervised:
            peer_scores = fit_and_score(add_sklearn_encoder(create_model(peer_class)), X, y)
        for metric, score in our_scores.items():
            yield {
                "table": table_name,
                "model": cls.__name__,
                "metric": metric,
                "sprylearn": score,
                "sklearn": np.nan if isinstance(peer_scores, Exception) else peer_scores.get(metric, np.nan),
                "trivial": trivial_scores.get(metric, np.nan),
            }


def print_summary(records):
    print("| Model | Metric | Tables | sprylearn | scikit-learn | Better | Worse | Below trivial (ours, theirs) |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for (model, metric), rows in pd.DataFrame(records).groupby(["model", "metric"], sort=False):
        cells = [model, metric, rows["sprylearn"].count()]
        if metric != "fits":
            paired = rows.dropna(subset=["sprylearn", "sklearn"])
            difference = paired["sprylearn"] - paired["sklearn"]
            below = [(rows[library] < rows["trivial"] - TIE_MARGIN).sum() for library in ("sprylearn", "sklearn")]
            if len(paired):
                cells += [f"{paired['sprylearn'].mean():.3f}", f"{paired['sklearn'].mean():.3f}"]
                cells += [(difference > TIE_MARGIN).sum(), (difference < -TIE_MARGIN).sum(), f"{below[0]}, {below[1]}"]
            else:
                cells += [f"{rows['sprylearn'].mean():.3f}", "", "", "", below[0]]
        print("|", " | ".join(map(str, cells + [""] * (8 - len(cells)))), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["*"], help="patterns of class names")
    parser.add_argument("--tables", default="*", help="a pattern such as 'ISLR/*'")
    parser.add_argument("--max-rows", type=int, default=1500)
    parser.add_argument("--output", help="a CSV file for every score")
    arguments = parser.parse_args()
    model_classes = {
        name: cls
        for name, cls in public_estimators().items()
        if cls.__name__ not in EXCLUDED_MODELS and any(fnmatch.fnmatch(cls.__name__, p) for p in arguments.models)
    }
    records = []
    with warnings.catch_warnings(action="ignore"):
        for table_name in fnmatch.filter(CLASSIFICATION_TARGETS | REGRESSION_TARGETS, arguments.tables):
            records += evaluate_table(table_name, model_classes, arguments.max_rows)
    if arguments.output:
        pd.DataFrame(records).to_csv(arguments.output, index=False)
    print_summary(records)


if __name__ == "__main__":
    main()
