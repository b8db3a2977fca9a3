"""Time `sprylearn.distributed` on two worker processes: `python -m benchmarks.beyond_one_machine [PART ...]`.

"local" compares fits with those in one process, "overhead" times Dask's own share of an iteration, "dask-ml" races
that library's k-means, which must be installed, and "out-of-core" fits on over three times the workers'
combined memory limit.
"""

import argparse
import time
import warnings
from contextlib import contextmanager

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.base import clone

from sprylearn import distributed
from sprylearn.cluster import KMeans
from sprylearn.decomposition import PCA
from sprylearn.discriminant_analysis import LinearDiscriminantAnalysis
from sprylearn.ensemble import RandomForestClassifier
from sprylearn.linear_model import LogisticRegression, Ridge
from sprylearn.mixture import GaussianMixture

from .data import mixture
from .sweep import resident

WORKERS = 2
WIDTH = 50
ITERATIONS = 20
MEMORY_LIMIT = 7e8  # for each worker, out of core


@contextmanager
def workers(memory_limit=None):
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(WORKERS, 1, memory_limit=memory_limit, silence_logs=40, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(exec, "import sprylearn.distributed, benchmarks.data")
        yield client


def block(n, d, block_id=None):
    return mixture(n, d, seed=block_id[0])


def classes_of(X):
    return (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(np.int64)


def rows(n, d, blocks):
    """Lazy rows, and their classes."""
    X = da.map_blocks(block, n // blocks, d, chunks=((n // blocks,) * blocks, (d,)), meta=np.empty((0, d)))
    return X, X.map_blocks(classes_of, drop_axis=1, dtype=np.int64)


def held(client, *arrays):
    arrays = client.persist(list(arrays))
    wait(arrays)
    return arrays


def lloyd(k, iterations=ITERATIONS):
    return KMeans(k, init=mixture(k, WIDTH, seed=99), max_iter=iterations, tol=0)


def best_time(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def against_local(n):
    models = {
        "k-means, 100 clusters": (lloyd(100), n),
        "LDA": (LinearDiscriminantAnalysis(), n),
        "PCA": (PCA(), n),
        "ridge": (Ridge(), n),
        "logistic regression": (LogisticRegression(), n),
        "mixture of 10": (GaussianMixture(10, max_iter=5, tol=0, init_params="k-means++", random_state=0), n // 4),
        "k-means on few rows": (lloyd(100), n // 40),
        "forest of 40 trees": (RandomForestClassifier(40, random_state=0), n // 40),
    }
    with workers() as client:
        for size in dict.fromkeys(size for _, size in models.values()):
            data = held(client, *rows(size, WIDTH, 2 * WORKERS))
            X, y = (np.concatenate([mixture(size // 4, WIDTH, seed=i) for i in range(4)]), data[1].compute())
            for name, model in ((name, model) for name, (model, of) in models.items() if of == size):
                local, _ = best_time(lambda: clone(model).fit(X, y), 2)  # noqa: B023
                spread, _ = best_time(lambda: distributed.fit(clone(model), *data), 2)  # noqa: B023
                print(f"{name:26}{size:11,} rows {local:7.2f} s local {spread:7.2f} s on Dask {spread / local:6.2f}x")


def against_dask_ml(n):
    from dask_ml.cluster import KMeans as TheirKMeans

    n //= 2
    with workers() as client:
        (X,) = held(client, rows(n, WIDTH, 2 * WORKERS)[0])
        client.run(exec, "import dask_ml.cluster")
        theirs = TheirKMeans(100, init=lloyd(100).init, max_iter=ITERATIONS, tol=0)
        theirs.fit(X[:1000])  # which compiles its kernel
        ours, model = best_time(lambda: distributed.fit(lloyd(100), X), 2)
        peer, _ = best_time(lambda: theirs.fit(X), 1)
    print(f"k-means on {n:,} rows: {ours:.2f} s, dask-ml {peer:.2f} s, {peer / ours:.1f}x")
    gap = np.abs(model.cluster_centers_ - theirs.cluster_centers_).max()
    print(f"    {model.n_iter_} and {theirs.n_iter_} iterations, with centres at most {gap:.1g} apart")


def overhead(_):
    with workers() as client:
        for blocks in (4, 400):
            (X,) = held(client, rows(100 * blocks, WIDTH, blocks)[0])
            runs = (best_time(lambda: distributed.fit(lloyd(20, count), X), 1) for count in (1, 1, 6))  # noqa: B023
            _, (short, _), (long, model) = runs
            print(f"an iteration over {blocks} tiny blocks: {(long - short) / (model.n_iter_ - 1) * 1e3:.0f} ms")


def out_of_core(_):
    blocks = int(3 * WORKERS * MEMORY_LIMIT / (50_000 * WIDTH * 8)) + 1
    X, y = rows(50_000 * blocks, WIDTH, blocks)
    print(f"{X.nbytes / 1e9:.2f} GB in {blocks} blocks, on {WORKERS} workers of {MEMORY_LIMIT / 1e9:g} GB")
    with workers(MEMORY_LIMIT) as client:
        addresses = set(client.nthreads())
        for name, model in (("LDA", LinearDiscriminantAnalysis()), ("k-means, 3 iterations", lloyd(100, 3))):
            seconds, _ = best_time(lambda: distributed.fit(model, X, y), 1)  # noqa: B023
            peak = max(client.run(resident, "VmHWM").values())  # `ru_maxrss` would start from the parent's peak
            lost = len(addresses - set(client.nthreads()))
            print(f"{name:26}{seconds:7.1f} s, peak {peak / 1e9:.2f} GB for a worker, {lost} restarted", flush=True)


PARTS = {"local": against_local, "overhead": overhead, "dask-ml": against_dask_ml, "out-of-core": out_of_core}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--rows", type=int, default=4_000_000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in args.parts:
        PARTS[part](args.rows)


if __name__ == "__main__":
    main()
