import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from ..data import embeddings, labelled, mixture
from ..workload import Workload, find, make, supervised


def make_tree_peers(k):
    def pykdtree(X, Q):
        from pykdtree.kdtree import KDTree

        return lambda: KDTree(X).query(Q, k)[1]

    def quitefastmst(X, Q):
        import quitefastmst

        return lambda: quitefastmst.knn_euclid(X, k, Q)[1]

    def scipy(X, Q):
        return lambda: cKDTree(X, balanced_tree=False, compact_nodes=False).query(Q, k, workers=-1)[1]

    return {"pykdtree": pykdtree, "quitefastmst": quitefastmst, "scipy": scipy}


def make_knn_workload(name, points, n, queries, d, k, dtype=np.float64):
    """Build the index, and query it."""

    def prepare(library, X, Q):
        model = make(library, "neighbors.NearestNeighbors", n_neighbors=k)
        return lambda: model.fit(X).kneighbors(Q)[1]

    def faiss(X, Q):
        import faiss

        return lambda: faiss.knn(Q.astype(np.float32, copy=False), X.astype(np.float32, copy=False), k)[1]

    def compute_recall(result, X, Q):
        expected = np.argpartition(cdist(Q[:20], X), k, axis=1)[:, :k]
        return np.mean([np.isin(*pair) for pair in zip(expected, np.reshape(result, (len(Q), k)), strict=False)])

    others = (make_tree_peers(k) if d <= 16 else {}) | ({"faiss": faiss} if d >= 8 else {})
    return Workload(
        name,
        lambda: (points(n, d, dtype), points(queries, d, dtype, 1)),
        prepare,
        compute_recall,
        "recall",
        others=others,
    )


def prepare_radius_query(library, X, Q):
    tree = find(library, "neighbors.KDTree")
    return lambda: tree(X).query_radius(Q, 0.2)


WORKLOADS = [
    make_knn_workload("kd-tree d=2 k=1", mixture, 500_000, 500_000, 2, 1),
    make_knn_workload("kd-tree d=3 k=10", mixture, 500_000, 200_000, 3, 10),
    make_knn_workload("kd-tree d=3 k=100 float32", mixture, 200_000, 50_000, 3, 100, np.float32),
    Workload(
        "kd-tree radius",
        lambda: (mixture(200_000, 3), mixture(50_000, 3, seed=1)),
        prepare_radius_query,
        lambda result, X, Q: np.mean([len(rows) for rows in result]),
        "neighbours",
        drop_ins=("sklearn",),
        others={"scipy": lambda X, Q: lambda: cKDTree(X, balanced_tree=False).query_ball_point(Q, 0.2, workers=-1)},
    ),
    make_knn_workload("neighbours d=12", mixture, 80_000, 10_000, 12, 10),
    make_knn_workload("neighbours d=50", mixture, 80_000, 5000, 50, 10),
    make_knn_workload("neighbours d=512 float32", embeddings, 50_000, 2000, 512, 10, np.float32),
    supervised("neighbours, one row", "neighbors.KNeighborsClassifier", lambda: labelled(1000, 8), "row"),
]
