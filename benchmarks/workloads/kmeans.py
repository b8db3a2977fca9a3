import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min

from ..data import embeddings, mixture, texts
from ..workload import Workload, make

ITERATIONS = 20


def compute_mean_squared_distance(centers, X):
    return np.square(pairwise_distances_argmin_min(X, centers.astype(X.dtype))[1], dtype=float).mean()


def make_lloyd_workload(name, data, k):
    """The same number of iterations from the same centers."""

    def prepare(library, X):
        model = make(library, "cluster.KMeans", n_clusters=k, init=X[:k], n_init=1, max_iter=ITERATIONS, tol=0.0)
        return lambda: model.fit(X).cluster_centers_

    def faiss(X):
        import faiss

        def call():
            model = faiss.Kmeans(X.shape[1], k, niter=ITERATIONS, max_points_per_centroid=len(X))
            model.train(X, init_centroids=X[:k])
            return model.centroids

        return call

    return Workload(
        name, lambda: (data(),), prepare, compute_mean_squared_distance, "mean square", others={"faiss": faiss}
    )


def make_default_fit_workload(name, data, k):
    def prepare(library, X):
        model = make(library, "cluster.KMeans", n_clusters=k, n_init=1, random_state=0)
        return lambda: model.fit(X).cluster_centers_

    return Workload(name, lambda: (data(),), prepare, compute_mean_squared_distance, "mean square")


WORKLOADS = [
    make_lloyd_workload("k-means d=10 k=12", lambda: mixture(800_000, 10), 12),
    make_lloyd_workload("k-means d=40 k=128 float32", lambda: mixture(200_000, 40, np.float32), 128),
    make_lloyd_workload("k-means d=512 k=300 float32", lambda: embeddings(40_000, 512), 300),
    make_default_fit_workload("k-means++ d=2 k=150", lambda: mixture(150_000, 2), 150),
    make_default_fit_workload("k-means++ 600 rows", lambda: mixture(600, 5), 6),
    make_default_fit_workload("k-means++ sparse", lambda: texts(30_000)[0], 20),
]
