from tests.contract.spec import Spec

_SHUFFLED = "the check shuffles the weighted rows, and seeds are drawn in the order of the rows"
_WEIGHT_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": _SHUFFLED,
    "check_sample_weight_equivalence_on_sparse_data": _SHUFFLED,
}

SPECS = {
    "cluster.AgglomerativeClustering": Spec(params={"n_clusters": 3}, threaded_rows=8000),
    "cluster.KMeans": Spec(
        params={"n_clusters": 3},
        failing_checks=_WEIGHT_CHECKS,
        variants={
            "relocate": {"relocate": True},
            "cosine": Spec({"n_clusters": 3, "metric": "cosine"}, shift_free=False, failing_checks=_WEIGHT_CHECKS),
        },
    ),
}
