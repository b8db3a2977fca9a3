"""A default fit beats the trivial model on a clear signal, whatever else the data holds (point 10 of the contract)."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags

from sprylearn._catalog import public_estimators
from sprylearn.preprocessing import TableEncoder

ROW_COUNT = 600  # for training, and as many again for testing

# Each takes one kind of column alone, and has tests of its own.
SPECIALIZED_MODELS = {"naive_bayes.CategoricalNB", "naive_bayes.MultinomialNB", "isotonic.IsotonicRegression"}
MODELS = {name: cls for name, cls in public_estimators().items() if name not in SPECIALIZED_MODELS}


def replace_at_random(values, fraction, replacement, rng):
    return np.where(rng.random(len(values)) < fraction, replacement, values)


DISTRACTORS = {
    "none": lambda n, rng: rng.normal(size=n),
    "identifier": lambda n, rng: [f"customer {index}" for index in range(n)],
    "row number": lambda n, rng: rng.permutation(n) + 10**9,
    "many rare levels": lambda n, rng: [f"street {index}" for index in rng.integers(n // 3, size=n)],
    "heavy tail": lambda n, rng: rng.lognormal(0, 1.5, n),
    "sentinel": lambda n, rng: replace_at_random(rng.normal(size=n), 0.02, 99_999_999, rng),
    "mostly missing": lambda n, rng: replace_at_random(rng.normal(size=n), 0.9, np.nan, rng),
    "constant": lambda n, rng: np.full(n, 2024),
}
CLASS_FRACTIONS = {"balanced": [0.5, 0.5], "rare positives": [0.96, 0.04], "rare classes": [0.6, 0.34, 0.03, 0.03]}
TARGETS = {
    "ordinary": lambda signal: signal,
    "small unit": lambda signal: 1e-6 * signal,
    "large unit": lambda signal: 1e6 * signal,
    "far origin": lambda signal: 1.7e9 + signal,
    "skewed": lambda signal: np.exp(0.7 * signal),
    "mostly zero": lambda signal: 500 * np.maximum(signal - 0.3, 0),
}


def make_table(signal, distractor, rng):
    """Two columns that measure `signal` with noise, one in a unit and origin of its own, and one distractor."""
    n = len(signal)
    first, second = signal + 0.3 * rng.normal(size=(2, n))
    return pd.DataFrame({"first": first, "second": 2000 + 50 * second, "distractor": DISTRACTORS[distractor](n, rng)})


def fit_with_defaults(name, X, y):
    model = MODELS[name]()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    if not model._takes_categories():
        model = make_pipeline(
            TableEncoder(scale="range" if get_tags(model).input_tags.positive_only else "standard"), model
        )
    return model.fit(X[:ROW_COUNT], y[:ROW_COUNT])


def list_conditions(targets):
    """Each distractor beside the first kind of target, and each other kind of target alone."""
    first, *others = targets
    return [(first, distractor) for distractor in DISTRACTORS] + [(target, "none") for target in others]


@pytest.mark.filterwarnings("ignore:.*not seen at fit", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("balance", "distractor"), list_conditions(CLASS_FRACTIONS))
@pytest.mark.parametrize("name", [name for name, cls in MODELS.items() if is_classifier(cls())])
def test_a_default_classifier_beats_the_class_frequencies(name, balance, distractor):
    rng, fractions = np.random.default_rng(0), CLASS_FRACTIONS[balance]
    y = rng.choice(len(fractions), 2 * ROW_COUNT, p=fractions)
    X = make_table(2.0 * y + 0.4 * rng.normal(size=len(y)), distractor, rng)
    model, X_test, y_test = fit_with_defaults(name, X, y), X[ROW_COUNT:], y[ROW_COUNT:]
    assert model.score(X_test, y_test) >= np.mean(y_test == 0)
    scores = model.predict_proba(X_test) if hasattr(model, "predict_proba") else model.decision_function(X_test)
    assert roc_auc_score(y_test == 0, -scores if scores.ndim == 1 else scores[:, 0]) > 0.75


@pytest.mark.filterwarnings("ignore:.*not seen at fit", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("target", "distractor"), list_conditions(TARGETS))
@pytest.mark.parametrize("name", [name for name, cls in MODELS.items() if is_regressor(cls())])
def test_a_default_regressor_beats_the_mean(name, target, distractor):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=2 * ROW_COUNT)
    X, y = make_table(signal, distractor, rng), TARGETS[target](signal)
    assert r2_score(y[ROW_COUNT:], fit_with_defaults(name, X, y).predict(X[ROW_COUNT:])) > 0.5
