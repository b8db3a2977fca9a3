from importlib import import_module

import numpy as np

from ..data import mixture
from ..workload import Workload, find


def make_linkage_workload(name, n, d, method, quadratic_peers=True):
    def make_peer(module, function="linkage"):
        def prepare(X):
            link = getattr(import_module(module), function)
            return lambda: link(X, method)[:, 2]

        return prepare

    def quitefastmst(X):
        import quitefastmst

        return lambda: quitefastmst.mst_euclid(X)[0]

    others = {"quitefastmst": quitefastmst} if method == "single" else {}
    if quadratic_peers:
        others["fastcluster"] = make_peer("fastcluster", "linkage_vector" if method == "ward" else "linkage")
    return Workload(
        name,
        lambda: (mixture(n, d),),
        lambda library, X: make_peer(f"{library}.cluster")(X),
        lambda heights, X: heights.mean(),
        "mean height",
        drop_ins=(),
        others=others,
    )


def prepare_silhouette(library, X, labels):
    function = find(library, "metrics.silhouette_score")
    return lambda: function(X, labels)


WORKLOADS = [
    make_linkage_workload("Ward d=2", 25_000, 2, "ward"),
    make_linkage_workload("Ward d=40", 10_000, 40, "ward"),
    make_linkage_workload("Ward, a million points", 1_000_000, 2, "ward", quadratic_peers=False),
    make_linkage_workload("single linkage d=3", 200_000, 3, "single", quadratic_peers=False),
    make_linkage_workload("single linkage d=40", 10_000, 40, "single", quadratic_peers=False),
    make_linkage_workload("average linkage d=8", 10_000, 8, "average"),
    make_linkage_workload("complete linkage d=40", 10_000, 40, "complete"),
    Workload(
        "silhouette",
        lambda: (lambda X: (X, np.argmax(X, axis=1)))(mixture(12_000, 20)),
        prepare_silhouette,
        lambda score, X, labels: score,
        "score",
        drop_ins=("sklearn",),
    ),
]
