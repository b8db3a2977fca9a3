import numpy as np

from sprylearn.svm import SVR
from tests.contract.spec import Spec, blobs

_FOLDS = "repeats fall into different folds"
_FOLDED = dict.fromkeys(["test_weight_zero_equals_absence", "test_integer_weights_equal_repeats"], _FOLDS)
_PENALISED = {"scale_free": False, "tolerance": 1e-3}
_ONE_COLUMN = "it takes one column, whatever its name"


def long_isotonic_fit(model):
    x = np.sin(np.arange(1e6))
    return lambda: [model.fit(x, x) for _ in range(1000)]


SPECS = {
    "calibration.CalibratedClassifierCV": Spec(
        params={"cv": 3},
        shift_free=False,
        failing_points=_FOLDED,
        variants={"isotonic": {"method": "isotonic"}, "temperature": {"method": "temperature", "ensemble": False}},
        **_PENALISED,
    ),
    "calibration.MinimumCostClassifier": Spec(**_PENALISED),
    "preprocessing.ScaledTargetRegressor": Spec(
        params={"estimator": SVR(tol=1e-9)}, threaded_rows=3000, tolerance=1e-6
    ),
    "isotonic.IsotonicRegression": Spec(
        params={"out_of_bounds": "clip"},
        data=lambda model, **size: (lambda X, y: (X[:, :1].copy(), y))(*blobs(model, **size)),
        sklearn_checks=False,
        failing_points=dict.fromkeys(
            [
                "test_columns_are_matched_by_name",
                "test_wrong_width_is_refused",
                "test_constant_and_duplicate_columns_work",
            ],
            _ONE_COLUMN,
        ),
        long_call=long_isotonic_fit,
    ),
}
