import numpy as np
from scipy.spatial.distance import cdist

from ..data import embeddings, mixture, texts
from ..workload import Workload, find


def make_distance_workload(name, data, metric="euclidean", with_faiss=False):
    scipy_name = metric.replace("manhattan", "cityblock")

    def prepare(library, X, Y):
        function = find(library, "metrics.pairwise_distances")
        return lambda: function(X, Y, metric=metric)

    def prepare_threaded_sklearn(X, Y):
        function = find("sklearn", "metrics.pairwise_distances")
        return lambda: function(X, Y, metric=metric, n_jobs=-1)

    def faiss(X, Y):
        import faiss

        def call():
            squares = faiss.pairwise_distances(X, Y)
            return np.sqrt(squares.clip(0, out=squares), out=squares)

        return call

    def compute_error(result, X, Y):
        X, Y = (A if isinstance(A, np.ndarray) else A.toarray() for A in (X[:10], Y[:200]))
        return np.abs(result[:10, :200] / cdist(X, Y, scipy_name) - 1).max()

    others = {"sklearn n_jobs=-1": prepare_threaded_sklearn, "scipy": lambda X, Y: lambda: cdist(X, Y, scipy_name)}
    return Workload(
        name, data, prepare, compute_error, "relative error", others=others | ({"faiss": faiss} if with_faiss else {})
    )


def make_pair_loader(make, n, d, dtype=np.float64):
    return lambda: (make(n, d, dtype), make(n, d, dtype, seed=1))


WORKLOADS = [
    make_distance_workload("distances d=6", make_pair_loader(mixture, 2500, 6)),
    make_distance_workload(
        "distances d=100 float32", make_pair_loader(mixture, 2500, 100, np.float32), with_faiss=True
    ),
    make_distance_workload("distances d=600", make_pair_loader(embeddings, 2000, 600)),
    make_distance_workload("distances manhattan d=50", make_pair_loader(mixture, 2000, 50), "manhattan"),
    make_distance_workload(
        "distances cosine sparse", lambda: (lambda X: (X[:3000], X[3000:]))(texts(6000)[0]), "cosine"
    ),
]
