"""On Dask's local threads. `benchmarks.beyond_one_machine` times worker processes."""

from ..data import labelled
from ..workload import Workload, find, make


def partitioned():
    import dask.array as da

    X, y = labelled(800_000, 30, 3)
    return da.from_array(X, (100_000, 30), name=False), y, X[:1000]


def fit(name, path, **params):
    def enter(library, X, y, _):
        return lambda: find(library, "distributed.fit")(make(library, path, **params), X, y)

    return Workload(name, partitioned, enter, lambda model, _, y, rows: model.score(rows, y[:1000]), "score", ())


def nearest(library, X, _, queries):
    return lambda: find(library, "distributed.kneighbors")(X, queries, 10)[0]


WORKLOADS = [
    fit("Dask k-means", "cluster.KMeans", n_clusters=50, max_iter=20, random_state=0),
    fit("Dask LDA", "discriminant_analysis.LinearDiscriminantAnalysis"),
    Workload("Dask neighbours", partitioned, nearest, lambda found, *_: found.mean(), "mean distance", ()),
]
