"""The cells of the sweep: each public name that has a peer, on inputs of many shapes and forms.

An estimator or a metric that scikit-learn has under the same name needs no entry here. Its tags or the names of its
arguments say what it takes.
"""

import inspect
import time
from functools import cache, lru_cache
from importlib import import_module
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from .data import labelled, texts
from .workload import CORES, OURS, find
from .workloads.baskets import make_sparse_baskets

WIDTH = 30
MOST_VALUES = 30_000_000
FORMS = ("odd", "float32", "integers", "Fortran", "frame", "sparse", "weights", "one thread")
METHODS = ("predict", "kneighbors", "transform", "score_samples")

OTHER_PEERS = {
    "association.association_rules": "fim.eclat",
    "association.frequent_itemsets": "fim.eclat",
    "cluster.cut_tree": "scipy.cluster.hierarchy.cut_tree",
    "cluster.linkage": "scipy.cluster.hierarchy.linkage",
    "hmm.CategoricalHMM": "hmmlearn.hmm.CategoricalHMM",
    "hmm.GaussianHMM": "hmmlearn.hmm.GaussianHMM",
}
USUAL = {"hmm.CategoricalHMM": {"n_components": 3}, "hmm.GaussianHMM": {"n_components": 3}}
USUAL |= {"mixture.GaussianMixture": {"n_components": 3}, "decomposition.FactorAnalysis": {"n_components": 2}}
USUAL |= {"cluster.cut_tree": {"n_clusters": 5}, "cluster.linkage": {"method": "ward"}}
# Each is tried, one at a time, on every name whose parameters take it in both libraries.
SETTINGS = {
    "average": ["macro"],
    "class_weight": ["balanced"],
    "covariance_type": ["diag"],
    "criterion": ["entropy", "absolute_error"],
    "kernel": ["linear", "knn"],
    "l1_ratio": [1],
    "linkage": ["single", "average"],
    "max_depth": [4],
    "method": ["single", "complete", "isotonic"],
    "metric": ["manhattan", "cosine"],
    "n_init": [5],
    "penalty": ["l1"],
    "positive": [True],
    "shrinkage": ["auto"],
    "weights": ["distance"],
    "whiten": [True],
}
COMPANIONS = {"l1_ratio": {"solver": "saga"}, "shrinkage": {"solver": "eigen"}}
COMPANIONS |= {"metric": {"linkage": "average", "method": "average"}, "penalty": {"solver": "saga"}}


class Cell(NamedTuple):
    name: str
    n: int
    d: int
    form: str = "float64"
    setting: tuple = ()

    def __str__(self):
        return f"{self.name} {self.n}x{self.d} {'='.join(map(str, self.setting)) or self.form}"


def member(name, entrant):
    """Our version of a public name, or the peer's. None if there is no peer."""
    try:
        if entrant == OURS or name not in OTHER_PEERS:
            return find(OURS if entrant == OURS else "sklearn", name)
        module, _, last = OTHER_PEERS[name].rpartition(".")
        return getattr(import_module(module), last)
    except ImportError, AttributeError:
        return None


def public_names():
    """Estimators and functions, but for plots and the classes of results."""
    from sprylearn._catalog import MODULES

    names = (f"{module}.{name}" for module in MODULES if module != "plot" for name in find(OURS, f"{module}.__all__"))
    return [
        name for name in names if name in CALLS or inspect.isfunction(item := find(OURS, name)) or hasattr(item, "fit")
    ]


def _parameters(item):
    try:
        return inspect.signature(item).parameters
    except ValueError:  # a compiled class
        return {}


@cache
def _tags(name):
    """Both sides get the data that our estimator asks for."""
    model = find(OURS, name)()
    return get_tags(model), is_classifier(model), is_regressor(model)


def cells_of(name, n):
    ours, peer = member(name, OURS), member(name, "peer")
    if name.startswith("association"):
        return [Cell(name, n, items, "baskets") for items in (WIDTH, 1000)]
    is_model = hasattr(ours, "fit")
    takes_rows = not _tags(name)[0].input_tags.one_d_array if is_model else name in CALLS or "X" in _parameters(ours)
    d = WIDTH if takes_rows and name != "hmm.CategoricalHMM" else 1
    cells = [Cell(name, n, width) for width in ((2, d, 1000) if d > 1 else (1,)) if n * width <= MOST_VALUES]
    weighted = all("sample_weight" in _parameters(item.fit if is_model else item) for item in (ours, peer))
    allowed = {"weights": weighted, "sparse": is_model and _tags(name)[0].input_tags.sparse, "Fortran": d > 1}
    for form in (form for form in FORMS if allowed.get(form, True)):
        shape = {"odd": (n + n // 3 | 1, d * 4 // 7 | 1), "sparse": (n, 1000)}.get(form, (n, d))
        cells.append(Cell(name, *shape, form))
    rules = getattr(ours, "_rules", {})
    for parameter in sorted(SETTINGS.keys() & _parameters(ours).keys() & _parameters(peer).keys()):
        values = (value for value in SETTINGS[parameter] if parameter not in rules or rules[parameter].accepts(value))
        cells += [Cell(name, n, d, setting=(parameter, value)) for value in values]
    return cells


@lru_cache(4)
def _labelled(n, d, classes, is_sparse):
    if not is_sparse:
        X, y = labelled(n, max(d, 2), classes)
        time.sleep(0.15)  # or else the BLAS threads that made the rows would still spin
        return X[:, :d].copy(), y
    X, topic = texts(n, d, topics=classes or 3, length=20)
    return X, topic if classes else topic + np.random.default_rng(0).normal(size=n)


def _in_form(values, form):
    if form == "frame":
        import pandas as pd

        return pd.DataFrame(values).add_prefix("x") if values.ndim == 2 else pd.Series(values)
    if form == "integers":
        return np.rint(4 * values).astype(np.int64)
    return (
        values.astype(np.float32) if form == "float32" else np.asfortranarray(values) if form == "Fortran" else values
    )


def _extras(cell):
    return {"sample_weight": np.random.default_rng(0).uniform(0.5, 2, cell.n)} if cell.form == "weights" else {}


def _settings(cell, item):
    settings = USUAL.get(cell.name, {}) | ({"random_state": 0} if "random_state" in _parameters(item) else {})
    if cell.setting:
        companions = COMPANIONS.get(cell.setting[0], {}).items()
        settings |= dict([cell.setting, *(pair for pair in companions if pair[0] in _parameters(item))])
    # Workers only slow a peer on few rows.
    if "n_jobs" in _parameters(item) and not item.__module__.startswith(OURS) and cell.n >= 10_000:
        settings["n_jobs"] = 1 if cell.form == "one thread" else CORES
    return settings


def _model_steps(cell, cls, kind):
    tags, classifies, regresses = kind
    X, y = _labelled(cell.n, cell.d, 0 if regresses else 3, cell.form == "sparse")
    if tags.input_tags.categorical or (cell.d == 1 and not regresses):
        X = np.abs(X).round().astype(np.int64)
    X = _in_form(abs(X) if tags.input_tags.positive_only else X, cell.form)
    if cell.name.startswith("semi_supervised"):
        y = np.where(np.arange(cell.n) % 5, -1, y)
    data, model = (X, y) if classifies or regresses or tags.target_tags.required else (X,), cls(**_settings(cell, cls))
    extras = _extras(cell)
    yield "fit", lambda: model.fit(*data, **extras)
    if (method := next((getattr(model, name) for name in METHODS if hasattr(model, name)), None)) and not extras:
        yield "predict", lambda: method(X)
        if hasattr(model, "n_jobs") and not cls.__module__.startswith(OURS):
            model.n_jobs = None
        row = X[:1]
        yield "one row", lambda: method(row)


def _function_steps(cell, function):
    X, y = _labelled(cell.n, cell.d, 2, False)
    scores = X[:, 0] + y
    chances, guesses = _in_form(1 / (1 + np.exp(-scores)), cell.form.replace("integers", "")), (scores > 0.5) * 1
    X, scores = _in_form(X, cell.form), _in_form(scores, cell.form)
    by_name = {"X": X, "y_true": y, "labels": y, "y_pred": guesses, "y_score": scores, "x": np.sort(scores), "beta": 2}
    by_name |= {"y": y if cell.d > 1 else scores, "y_prob": chances, "y_proba": chances}
    settings = _settings(cell, function) | _extras(cell)
    if cell.name in CALLS:
        return CALLS[cell.name](function, X, y, settings)
    wanted = [name for name in _parameters(function) if name in by_name]
    arguments = {name: by_name[name] for name in wanted[:2] if name != "labels" or "X" in wanted}
    arguments |= {"beta": 2} if "beta" in wanted else {}
    return [("call", lambda: function(**arguments, **settings))]


def _basket_steps(cell, function):
    baskets, count, rules = make_sparse_baskets(cell.n, cell.d), max(cell.n // 100, 3), cell.name.endswith("rules")
    if function.__module__.startswith(OURS):
        arguments, options = (count,), {"min_confidence": 0.5, "max_consequent_size": 1} if rules else {}
    else:
        arguments, options = (
            (),
            {"supp": -count} | ({"target": "r", "conf": 50, "mode": "o", "zmin": 2} if rules else {}),
        )
    return [("call", lambda: function(baskets, *arguments, **options))]


def _kd_tree(cls, X, y, settings):
    yield "fit", lambda: cls(X, **settings)
    tree, row = cls(X, **settings), X[:1]
    yield "predict", lambda: tree.query(X, 5)
    yield "one row", lambda: tree.query(row, 5)


def _cut_tree(function, X, y, settings):
    merges = find("scipy.cluster", "hierarchy.linkage")(np.asarray(X)[:, :2], "ward")
    yield "call", lambda: function(merges, **settings)


def _export_text(function, X, y, settings):
    tree = find(function.__module__.partition(".")[0], "tree.DecisionTreeClassifier")(random_state=0).fit(X, y)
    yield "call", lambda: function(tree, **settings)


CALLS = {
    "cluster.cut_tree": _cut_tree,
    "cluster.linkage": lambda function, X, y, settings: [("call", lambda: function(X, **settings))],
    "neighbors.KDTree": _kd_tree,
    "tree.export_text": _export_text,
}


def kind_of(name):
    """What a worker needs to know of our estimator, since a peer's worker does not import it."""
    return _tags(name) if hasattr(find(OURS, name), "fit") else None


def steps_of(cell, entrant, kind):
    """Names and calls to time, in order: later ones use the model that the first has fitted."""
    item = member(cell.name, entrant)
    if cell.form == "baskets":
        return _basket_steps(cell, item)
    return _model_steps(cell, item, kind) if kind else _function_steps(cell, item)
