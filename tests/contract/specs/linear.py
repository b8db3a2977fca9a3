import numpy as np

from tests.contract.spec import Spec, blobs


def make_category_codes(model, **size):
    X, y = blobs(model, **size)
    return np.floor(X), y


def make_long_fit(model):
    X, y = make_category_codes(model, n=100_000, d=40)
    return lambda: [model.fit(X, y) for _ in range(1000)]


def make_mlp_spec(**changes):
    """Equal to rounding only while all rows are one batch, which the contract's repeats keep under 200."""
    params = {"hidden_layer_sizes": (12,), "learning_rate_init": 0.03, "tol": 0.02, "n_iter_no_change": 3}
    return Spec(params | changes, scale_free=False, shift_free=False, threaded_rows=1000, tolerance=1e-7)


_DIRECT = "a direct solution takes no iterations"
_FRACTIONS = "the check passes fractions as category codes, which we refuse where scikit-learn truncates them"
_COUNTS = Spec(scale_free=False, shift_free=False)
_PENALIZED = {"scale_free": False, "tolerance": 1e-7, "threaded_rows": 10_000}

SPECS = {
    "naive_bayes.MultinomialNB": _COUNTS,
    "naive_bayes.BernoulliNB": Spec(shift_free=False),
    "naive_bayes.CategoricalNB": Spec(
        data=make_category_codes,
        long_call=make_long_fit,
        scale_free=False,
        shift_free=False,
        failing_checks={
            "check_sample_weight_equivalence_on_dense_data": _FRACTIONS,
            "check_classifiers_one_label_sample_weights": _FRACTIONS,
        },
    ),
    "naive_bayes.NaiveBayes": Spec(variants={"kernel": {"distribution": "kernel"}}),
    "discriminant_analysis.LinearDiscriminantAnalysis": Spec(
        variants={"shrunk": {"solver": "eigen", "shrinkage": "auto"}}
    ),
    "linear_model.LinearRegression": Spec(),
    "linear_model.Ridge": Spec(
        scale_free=False,
        failing_checks={"check_non_transformer_estimators_n_iter": _DIRECT},
        failing_points={"test_an_unfinished_fit_warns": _DIRECT},
    ),
    "linear_model.LogisticRegression": Spec({"tol": 1e-10}, {"l1": {"l1_ratio": 0.9}}, **_PENALIZED),
    "neural_network.MLPClassifier": make_mlp_spec(),
    "neural_network.MLPRegressor": make_mlp_spec(activation="tanh"),
}
