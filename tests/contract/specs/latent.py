import numpy as np

from tests.contract.spec import Spec, blobs


def symbols(model, **size):
    return np.floor(np.abs(blobs(model, **size)[0][:, :1])), None


def states(model, X):
    return {"predict": model.predict(X), "predict_proba": model.predict_proba(X), "score": np.array(model.score(X))}


def categories(model, **size):
    return np.floor(blobs(model, **size)[0] / 2), None


def long_fit_on(data):
    def long_call(model):
        X, _ = data(model, n=100_000)
        return lambda: [model.fit(X) for _ in range(1000)]

    return long_call


def row_probabilities(model, X):
    return {"probability": np.exp(model.score_samples(X))}


_SHUFFLED = "the check shuffles the weighted rows, and seeds are drawn in the order of the rows"

_STEPS = {"n_components": 3, "n_iter": 5, "tol": -np.inf}

SPECS = {
    "hmm.GaussianHMM": Spec(
        _STEPS,
        {"full": {"covariance_type": "full"}},
        outputs=states,
        long_call=long_fit_on(blobs),
        sklearn_checks=False,
    ),
    "graphical.BayesianNetwork": Spec(
        variants={"climbed": {"structure": "hill-climbing"}},
        data=categories,
        outputs=row_probabilities,
        long_call=long_fit_on(categories),
        scale_free=False,
        sklearn_checks=False,
    ),
    "hmm.CategoricalHMM": Spec(
        _STEPS,
        data=symbols,
        outputs=states,
        long_call=long_fit_on(symbols),
        scale_free=False,
        shift_free=False,
        sklearn_checks=False,
        failing_points={"test_constant_and_duplicate_columns_work": "symbols are one column"},
    ),
    "decomposition.PCA": Spec({"n_components": 2}, {"whitened": {"n_components": 0.9, "whiten": True}}),
    "decomposition.FactorAnalysis": Spec({"n_components": 2}),
    "mixture.GaussianMixture": Spec(
        {"n_components": 2},
        {kind: {"covariance_type": kind} for kind in ("tied", "diag", "spherical")},
        failing_checks={"check_sample_weight_equivalence_on_dense_data": _SHUFFLED},
    ),
}
