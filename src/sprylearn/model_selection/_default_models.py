"""The models that `compare` tries by default, and how any model is made fit for the data."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import get_tags

from sprylearn._base.estimator.meta_estimator import takes_categories
from sprylearn._base.estimator.routing import get_final_step
from sprylearn._base.validation.arrays import as_mixed_table, check_values
from sprylearn._base.validation.schema import learn_schema
from sprylearn.calibration import CalibratedClassifierCV
from sprylearn.discriminant_analysis import LinearDiscriminantAnalysis
from sprylearn.ensemble import (
    AdaBoostClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sprylearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sprylearn.naive_bayes import BernoulliNB, MultinomialNB, NaiveBayes
from sprylearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sprylearn.neural_network import MLPClassifier, MLPRegressor
from sprylearn.preprocessing import ScaledTargetRegressor, TableEncoder
from sprylearn.svm import SVC, SVR
from sprylearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

BASELINE = "baseline"
_UNREACHABLE_SPLIT_SIZE = 2**31 - 1  # a tree that never splits predicts the classes' shares, or the mean
_MAX_KERNEL_MODEL_ROWS = 50_000
_MIN_EARLY_STOPPING_ROWS = 2000  # with fewer, a tenth of them is too noisy a guide


def make_default_models(
    X: Any, n: int, classifies: bool, seed: int, with_probabilities: bool, has_groups: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The models for `n` training rows of `X`, and a note on each way in which the data changed them."""
    _check_table_values(X)
    models, notes = _make_classic_models(X, n, classifies, seed, with_probabilities), []
    if classifies and with_probabilities and has_groups:  # the folds of probability=True would split the groups
        models["SVM"] = CalibratedClassifierCV(SVC(), ensemble=False)
    if n > _MAX_KERNEL_MODEL_ROWS:
        del models["SVM"]
        notes.append(
            f"The SVM is left out beyond {_MAX_KERNEL_MODEL_ROWS:,} training rows. Pass it in models to try it."
        )
    return models, notes


def _make_classic_models(X: Any, n: int, classifies: bool, seed: int, with_probabilities: bool) -> dict[str, Any]:
    """The methods of Caruana and Niculescu-Mizil (2006), and discriminant analysis."""
    seeded: dict[str, Any] = {"random_state": seed}
    neighbours = int(np.clip(n**0.5 / 2, 1, 25))
    stops_early = n >= _MIN_EARLY_STOPPING_ROWS
    network = {
        "early_stopping": stops_early,
        "learning_rate_init": 0.003,
        "alpha": 1e-4 if stops_early else 1,
        **seeded,
    }
    boosting = {"min_samples_leaf": int(np.clip(n // 20, 1, 20)), **seeded}
    if not classifies:
        return {
            BASELINE: DecisionTreeRegressor(min_samples_split=_UNREACHABLE_SPLIT_SIZE),
            "SVM": SVR(),
            "neural network": MLPRegressor(max_iter=1000, **network),
            "linear regression": LinearRegression(),
            "ridge": Ridge(),
            "nearest neighbours": KNeighborsRegressor(neighbours),
            "tree": DecisionTreeRegressor(ccp_alpha="cv", cv=5, **seeded),
            "bagged trees": RandomForestRegressor(max_features=None, **seeded),
            "random forest": RandomForestRegressor(max_features=1 / 3, **seeded),
            "boosted trees": HistGradientBoostingRegressor(**boosting),
            "boosted stumps": HistGradientBoostingRegressor(max_depth=1, max_iter=300, learning_rate=0.2, **boosting),
        }
    return {
        BASELINE: DecisionTreeClassifier(min_samples_split=_UNREACHABLE_SPLIT_SIZE),
        "SVM": SVC(probability=with_probabilities, **seeded),
        "neural network": MLPClassifier(max_iter=1000, **network),
        "logistic regression": LogisticRegression(),
        "naive Bayes": (MultinomialNB() if X.min() >= 0 else BernoulliNB()) if sparse.issparse(X) else NaiveBayes(),
        "nearest neighbours": KNeighborsClassifier(neighbours),
        "tree": DecisionTreeClassifier(ccp_alpha="cv", cv=5, **seeded),
        "bagged trees": RandomForestClassifier(max_features=None, **seeded),
        "random forest": RandomForestClassifier(**seeded),
        "boosted trees": HistGradientBoostingClassifier(**boosting),
        "boosted stumps": AdaBoostClassifier(n_estimators=200, **seeded),
        "discriminant analysis": LinearDiscriminantAnalysis(),
    }


def assign_model_names(models: Any) -> dict[str, Any]:
    """From a dict, or from a list of estimators or of (name, estimator) pairs."""
    items = [models] if hasattr(models, "fit") else list(models.items() if isinstance(models, Mapping) else models)
    named, seen = {}, Counter[str]()
    for item in items:
        name, model = item if isinstance(item, tuple) else (type(get_final_step(item)).__name__, item)
        predicts = hasattr(model, "predict") or hasattr(type(model), "predict")  # some stacks have it only once fitted
        if isinstance(model, type) or not (hasattr(model, "fit") and predicts):
            raise ValueError(f"models must hold estimators that predict, such as SVC(), but it has {model!r}.")
        seen[name := str(name)] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = model
    if not named:
        raise ValueError("models is empty.")
    return named


def is_raw_table(X: Any) -> bool:
    """Whether `X` has anything but finite numbers in its columns."""
    if sparse.issparse(X) or (len(getattr(X, "shape", ())) < 2 and isinstance(next(iter(X)), str)):  # or texts
        return False
    values = as_mixed_table(X).plain_numbers()
    return values is None or bool(np.isnan(values).any())


def _check_table_values(X: Any) -> None:
    """Refuse bad values now, while the rows have the user's indices and not those of a fold."""
    if not sparse.issparse(X):
        table = as_mixed_table(X)
        check_values(learn_schema([table])[1][0], "X", table=table, allow_nan=True)


def add_encoder(model: Any) -> Any:
    """The model behind a `TableEncoder`, unless it has its own way to read a table."""
    if isinstance(model, Pipeline) or takes_categories(model) or (tags := get_tags(model).input_tags).pairwise:
        return model
    return make_pipeline(TableEncoder(scale="range" if tags.positive_only else "standard"), model)


def is_interpretable(fitted: Any) -> bool:
    """Whether the model is one tree, one linear formula or naive Bayes."""
    model = get_final_step(fitted)
    if isinstance(model, ScaledTargetRegressor):
        model = model.estimator_
    return hasattr(model, "tree_") or hasattr(model, "coef_") or "naive_bayes" in type(model).__module__
