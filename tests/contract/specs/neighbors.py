import numpy as np

from tests.contract.spec import Spec


def long_query(model):
    X = np.random.default_rng(0).standard_normal((300_000, 30))
    return lambda: model.fit(X, np.arange(len(X)) % 2).kneighbors(X)


_VOTES = "a weight scales a neighbor's vote, while repeats also crowd other rows out of the k nearest"
_VOTING = Spec(
    long_call=long_query,
    threaded_rows=5000,
    failing_checks={
        "check_sample_weight_equivalence_on_dense_data": _VOTES,
        "check_sample_weight_equivalence_on_sparse_data": _VOTES,
    },
    failing_points={"test_integer_weights_equal_repeats": _VOTES},
    variants={"scaled": {"scale": "standard", "weights": "distance", "algorithm": "kd_tree"}},
)

SPECS = {
    "neighbors.NearestNeighbors": Spec(
        long_call=long_query, threaded_rows=5000, variants={"gower": {"metric": "gower"}}
    ),
    "neighbors.KNeighborsClassifier": _VOTING,
    "neighbors.KNeighborsRegressor": _VOTING,
}
