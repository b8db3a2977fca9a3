import numpy as np

from ..data import mixture
from ..workload import Workload, make


def few_labels(n, d, given):
    X = mixture(n, d)
    truth = (X[:, 0] > 0) + 2 * (X[:, 1] > 0)
    return X, np.where(np.arange(n) < given, truth, -1), truth


def transduction(name, path, size, drop_ins=("sklearn",), **params):
    def enter(library, X, y, truth):
        model = make(library, f"semi_supervised.{path}", **params)
        return lambda: model.fit(X, y)

    def accuracy(model, X, y, truth):
        return np.mean((model.transduction_ == truth)[y < 0])

    return Workload(name, lambda: few_labels(*size), enter, accuracy, "accuracy", drop_ins)


WORKLOADS = [
    transduction("LabelSpreading d=2", "LabelSpreading", (100_000, 2, 100), kernel="knn"),
    transduction("LabelSpreading d=10", "LabelSpreading", (30_000, 10, 300), kernel="knn"),
    transduction("LabelSpreading rbf", "LabelSpreading", (4000, 10, 100), kernel="rbf", gamma=0.5),
    transduction("Co-training", "CoTrainingClassifier", (20_000, 10, 300), (), random_state=0),
    transduction(
        "Co-training views", "CoTrainingClassifier", (20_000, 10, 300), (), views=([0, 2], [1, 3]), random_state=0
    ),
]
