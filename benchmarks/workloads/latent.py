from importlib import import_module

import numpy as np

from ..data import embeddings, mixture, texts
from ..workload import Workload, make

PLAIN = ("sklearn",)


def pca(name, data, k, drop_ins=("sklearn", "sklearnex", "aoclda")):
    def enter(library, X):
        model = make(library, "decomposition.PCA", n_components=k)
        return lambda: model.fit_transform(X)

    return Workload(name, lambda: (data(),), enter, lambda T, X: T.var(0, float).sum(), "variance kept", drop_ins)


def density(name, path, data, **params):
    def enter(library, X):
        model = make(library, path, **params)
        return lambda: model.fit(X)

    drop_ins = () if path.startswith("graphical") else PLAIN
    return Workload(name, lambda: (data(),), enter, lambda model, X: model.score(X), "log-likelihood", drop_ins)


def em(name, data, k, kind):
    """Fifteen steps from the same seeds."""
    params = {"covariance_type": kind, "max_iter": 15, "tol": 0, "reg_covar": 1e-4, "init_params": "random_from_data"}
    return density(name, "mixture.GaussianMixture", data, n_components=k, random_state=0, **params)


def markov(name, data, k, step="fit"):
    """Eight steps of Baum-Welch from the same start, or the Viterbi path under that start."""

    def enter(library, X, **params):
        module, is_symbols, rng = import_module(f"{library}.hmm"), X.dtype.kind == "i", np.random.default_rng(0)

        def call():
            cls = module.CategoricalHMM if is_symbols else module.GaussianHMM
            model = cls(k, n_iter=8, tol=-np.inf, init_params="", **params)
            model.startprob_, model.transmat_ = np.full(k, 1 / k), (np.eye(k) + 1 / k) / 2
            if is_symbols:
                model.emissionprob_ = emissions
            else:
                model.means_, model.covars_ = X[:k].copy(), np.ones((k, X.shape[1]))
            getattr(model, step)(X)
            return model

        emissions = rng.dirichlet(np.ones(X.max() + 1), k) if is_symbols else None
        return call

    others = {"hmmlearn": lambda X: enter("hmmlearn", X, implementation="scaling")}
    return Workload(name, lambda: (data(),), enter, lambda m, X: m.score(X) / len(X), "log-likelihood", (), others)


def categories(n, d):
    return np.digitize(embeddings(n, d), [-1, 1])


NETWORK = "graphical.BayesianNetwork"
WORKLOADS = [
    pca("PCA d=80 k=8", lambda: mixture(400_000, 80), 8),
    pca("PCA d=256 k=32 float32", lambda: embeddings(100_000, 256), 32),
    pca("PCA 300 rows d=30,000", lambda: embeddings(300, 30_000, float), 10, PLAIN),
    pca("PCA d=3,000 k=10", lambda: embeddings(5000, 3000, float), 10, PLAIN),
    pca("PCA sparse", lambda: texts(30_000)[0], 20, PLAIN),
    density(
        "factor analysis d=60", "decomposition.FactorAnalysis", lambda: embeddings(30_000, 60, float), n_components=8
    ),
    em("mixture full d=8 k=12", lambda: mixture(80_000, 8), 12, "full"),
    em("mixture diag d=40 k=64 float32", lambda: mixture(30_000, 40, np.float32), 64, "diag"),
    markov("Gaussian HMM k=6", lambda: mixture(150_000, 3), 6),
    markov("categorical HMM k=12", lambda: categories(200_000, 3) @ [[1], [3], [9]], 12),
    markov("Viterbi k=16", lambda: mixture(300_000, 3), 16, "predict"),
    density("Chow-Liu d=60", NETWORK, lambda: categories(100_000, 60)),
    density("hill climbing d=30", NETWORK, lambda: categories(30_000, 30), structure="hill-climbing"),
]
