import numpy as np

from ..data import embeddings, labelled, texts
from ..workload import Workload, make, supervised

SKLEARN = ("sklearn",)


def one_hot(n):
    """A standardised table of a few numeric columns and many indicators."""
    X, y = labelled(n, 12)
    codes = np.clip(np.round(X[:, 4:] * 1.5) + 6, 0, 11).astype(int)
    X = np.hstack([X[:, :4], *(np.eye(12)[column] for column in codes.T)])
    return (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9), y


def make_images(n):
    X = embeddings(n, 512)
    return X, X[:, :8].argmax(axis=1)


def make_novelty_workload(name, path, drop_ins):
    def prepare_fit(library, X):
        model = make(library, path, nu=0.1)
        return lambda: model.fit(X)

    def compute_outlier_fraction(model, X):
        return np.mean(model.predict(X) < 0)

    return Workload(
        name, lambda: labelled(30_000, 12)[:1], prepare_fit, compute_outlier_fraction, "share outside", drop_ins
    )


WORKLOADS = [
    supervised("SVC d=12", "svm.SVC", lambda: labelled(20_000, 12)),
    supervised("SVC 600 rows", "svm.SVC", lambda: labelled(600, 8)),
    supervised("SVC one-hot", "svm.SVC", lambda: one_hot(20_000)),
    supervised("SVC 8 classes d=512 float32", "svm.SVC", lambda: make_images(8000), C=10.0),
    supervised("SVC C=1000", "svm.SVC", lambda: labelled(6000, 12), C=1000.0),
    supervised("SVC polynomial", "svm.SVC", lambda: labelled(15_000, 12), kernel="poly"),
    supervised("SVC sparse", "svm.SVC", lambda: texts(5000, topics=4), drop_ins=SKLEARN),
    supervised("SVC probabilities", "svm.SVC", lambda: labelled(6000, 12, 4), drop_ins=SKLEARN, probability=True),
    supervised("SVC predict 10 classes", "svm.SVC", lambda: labelled(10_000, 12, 10), "predict"),
    supervised("SVC one row", "svm.SVC", lambda: labelled(600, 8), "row"),
    supervised("SVR d=12", "svm.SVR", lambda: labelled(15_000, 12, 0)),
    make_novelty_workload("OneClassSVM", "svm.OneClassSVM", SKLEARN),
    make_novelty_workload("SVDD", "svm.SVDD", ()),
    supervised("LinearSVC one-hot", "svm.LinearSVC", lambda: one_hot(60_000), drop_ins=SKLEARN),
    supervised("LinearSVC hinge", "svm.LinearSVC", lambda: labelled(50_000, 20), drop_ins=SKLEARN, loss="hinge"),
    supervised("LinearSVC sparse", "svm.LinearSVC", lambda: texts(20_000), drop_ins=SKLEARN),
]
