from dataclasses import replace

from tests.contract.spec import Spec

_EXACT = {"tol": 1e-11}
_KERNEL = Spec(_EXACT, threaded_rows=2500, tolerance=1e-7)
_RANDOM_FOLDS_REASON = "the folds for Platt's curves are a random draw of rows"
_WITH_PROBABILITY = replace(
    _KERNEL,
    params=_EXACT | {"probability": True},
    failing_points={"test_integer_weights_equal_repeats": _RANDOM_FOLDS_REASON},
    failing_checks={
        "check_sample_weight_equivalence_on_dense_data": _RANDOM_FOLDS_REASON,
        "check_sample_weight_equivalence_on_sparse_data": _RANDOM_FOLDS_REASON,
    },
)
# The penalty on the weights gives the columns a unit, and that on the intercept an origin.
_LINEAR = Spec(_EXACT, tolerance=1e-7, scale_free=False, shift_free=False)

SPECS = {
    "svm.SVC": replace(
        _KERNEL,
        variants={
            "probability": _WITH_PROBABILITY,
            "linear": replace(_KERNEL, params=_EXACT | {"kernel": "linear"}, scale_free=False),
        },
    ),
    "svm.SVR": _KERNEL,
    "svm.OneClassSVM": _KERNEL,
    "svm.SVDD": _KERNEL,
    "svm.SVDDClassifier": replace(_KERNEL, variants={"linear": {"kernel": "linear"}}),
    "svm.LinearSVC": replace(_LINEAR, variants={"hinge": {"loss": "hinge"}}),
}
