"""A short tour: fit the models that scikit-learn also has, on real and on generated data. Nothing is downloaded."""

import time
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from sprylearn import show_config

type Data = tuple[np.ndarray, np.ndarray]


class Task(NamedTuple):
    quality: str
    real: str  # a data set that scikit-learn ships
    generate: Callable[[int], Data]
    run: Callable[[Any, np.ndarray, np.ndarray], Callable[[], float]]  # does the timed work; returns the judge


def _held_out(model: Any, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    cut = len(X) * 3 // 4
    score = model.fit(X[:cut], y[:cut]).score(X[cut:], y[cut:])
    return lambda: score


def _agreement(model: Any, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    labels = model.fit_predict(X)
    return lambda: adjusted_rand_score(y, labels)


def _likelihood(model: Any, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    model.fit(X)
    return lambda: model.score(X[:2000]) / X.shape[1]


def _from_a_tenth(model: Any, X: np.ndarray, y: np.ndarray) -> Callable[[], float]:
    labels = model.fit(X, np.where(np.arange(len(y)) % 10, -1, y)).transduction_
    return lambda: np.mean(labels == y)


CLASSIFY = Task(
    "accuracy",
    "digits",
    lambda n: datasets.make_classification(n, 20, n_informative=10, n_classes=3, random_state=0),
    _held_out,
)
REGRESS = Task("R2", "diabetes", lambda n: datasets.make_friedman1(n, 10, noise=1, random_state=0), _held_out)
CLUSTER = Task(
    "Rand index", "digits", lambda n: datasets.make_blobs(n, 20, centers=10, cluster_std=6, random_state=0), _agreement
)
DESCRIBE = CLUSTER._replace(quality="likelihood", real="wine", run=_likelihood)
SPREAD = CLUSTER._replace(quality="accuracy", run=_from_a_tenth)

# The model, its task, the rows to generate, and its parameters.
STOPS: list[tuple[str, Task, int, dict[str, Any]]] = [
    ("cluster.KMeans", CLUSTER, 200_000, {"n_clusters": 10, "random_state": 0}),
    ("cluster.AgglomerativeClustering", CLUSTER, 4000, {"n_clusters": 10}),
    ("neighbors.KNeighborsClassifier", CLASSIFY, 30_000, {}),
    ("neighbors.KNeighborsRegressor", REGRESS, 16_000, {}),
    ("svm.SVC", CLASSIFY, 5000, {}),
    ("svm.SVR", REGRESS, 3000, {}),
    ("svm.LinearSVC", CLASSIFY, 40_000, {}),
    ("tree.DecisionTreeClassifier", CLASSIFY, 10_000, {"random_state": 0}),
    ("tree.DecisionTreeRegressor", REGRESS, 16_000, {"random_state": 0}),
    ("ensemble.RandomForestClassifier", CLASSIFY, 10_000, {"n_estimators": 20, "random_state": 0}),
    ("ensemble.RandomForestRegressor", REGRESS, 4000, {"n_estimators": 20, "random_state": 0}),
    ("ensemble.HistGradientBoostingClassifier", CLASSIFY, 30_000, {"max_iter": 20, "random_state": 0}),
    ("ensemble.HistGradientBoostingRegressor", REGRESS, 100_000, {"max_iter": 30, "random_state": 0}),
    ("ensemble.AdaBoostClassifier", CLASSIFY, 5000, {"n_estimators": 30, "random_state": 0}),
    ("naive_bayes.GaussianNB", CLASSIFY, 100_000, {}),
    ("discriminant_analysis.LinearDiscriminantAnalysis", CLASSIFY, 100_000, {}),
    ("discriminant_analysis.QuadraticDiscriminantAnalysis", CLASSIFY, 100_000, {"reg_param": 0.1}),
    ("linear_model.LinearRegression", REGRESS, 100_000, {}),
    ("linear_model.Ridge", REGRESS, 100_000, {}),
    ("linear_model.LogisticRegression", CLASSIFY, 100_000, {}),
    ("neural_network.MLPClassifier", CLASSIFY, 10_000, {"max_iter": 10, "random_state": 0}),
    ("calibration.CalibratedClassifierCV", CLASSIFY._replace(real="wine"), 4000, {}),
    ("decomposition.PCA", DESCRIBE, 100_000, {"n_components": 5}),
    ("decomposition.FactorAnalysis", DESCRIBE, 4000, {"n_components": 3}),
    ("mixture.GaussianMixture", DESCRIBE, 4000, {"n_components": 10, "random_state": 0}),
    ("semi_supervised.LabelSpreading", SPREAD, 4000, {"kernel": "knn"}),
]


@cache
def _data(task: Task, rows: int | None) -> Data:
    X, y = task.generate(rows) if rows else getattr(datasets, f"load_{task.real}")(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    return scale(X)[order], y[order]


def _benchmark_model(
    library: str, path: str, params: dict[str, Any], task: Task, rows: int | None
) -> tuple[float, float]:
    module, name = path.split(".")
    model = getattr(import_module(f"{library}.{module}"), name)(**params)
    if "Forest" in name:  # scikit-learn's use one core unless told
        model.set_params(n_jobs=-1)
    X, y = _data(task, rows)
    times: list[float] = []
    while len(times) < 3 and sum(times) < 0.1:  # a quick first call mostly measures warming up
        start = time.perf_counter()
        judge = task.run(model, X, y)
        times.append(time.perf_counter() - start)
    return judge(), min(times)


def main() -> None:
    show_config()
    warnings.simplefilter("ignore")
    print(f"\n{'':58}{'quality':^18}{'milliseconds':^20}")
    print(f"{'model':32}{'data':15}{'':11}{'ours':>9}{'sklearn':>9}{'ours':>10}{'sklearn':>10}{'speed':>8}")
    for path, task, generated, params in STOPS:
        for rows in (None, generated):
            ours, theirs = (_benchmark_model(library, path, params, task, rows) for library in ("sprylearn", "sklearn"))
            model, data = ("", f"{rows:,} rows") if rows else (path.split(".")[1], task.real)
            times = f"{ours[1] * 1e3:10.1f}{theirs[1] * 1e3:10.1f}{theirs[1] / ours[1]:7.1f}x"
            print(f"{model:32}{data:15}{task.quality:11}{ours[0]:9.3f}{theirs[0]:9.3f}{times}", flush=True)


if __name__ == "__main__":
    main()
