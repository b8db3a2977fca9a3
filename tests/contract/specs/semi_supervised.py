from dataclasses import replace

import numpy as np

from tests.contract.spec import Spec, blobs


def partly_labelled(model, n=120, **size):
    X, y = blobs(model, n, **size)
    return X, np.where(np.arange(n) % 4 == 3, -1, y)


def long_dense_fit(model):
    X, y = partly_labelled(model, 4000)
    return lambda: model.set_params(alpha=0.999, tol=0, max_iter=10**6).fit(X, y)


_WORDS = {"test_string_labels": "the test would turn the mark -1 into a word, and so into a class"}
_SPREADING = Spec(data=partly_labelled, threaded_rows=5000, failing_points=_WORDS)
_CO_TRAINING = Spec(data=partly_labelled, threaded_rows=5000, failing_points=_WORDS, tolerance=1e-7)

SPECS = {
    "semi_supervised.LabelSpreading": replace(
        _SPREADING,
        variants={
            "rbf": Spec({"kernel": "rbf", "gamma": 0.5}, long_call=long_dense_fit, threaded_rows=1000, scale_free=False)
        },
    ),
    "semi_supervised.CoTrainingClassifier": replace(
        _CO_TRAINING,
        params={"cv": 3},
        variants={
            "views": replace(
                _CO_TRAINING,
                params={"views": ([0], [1]), "max_iter": 4},
                failing_checks={"check_fit2d_1feature": "the second view's column is missing"},
                failing_points=_WORDS
                | {
                    "test_text_column_points_to_the_encoder": "a column outside the views is not read",
                    "test_bad_targets_are_refused_and_change_nothing": "the test drops the second view's column",
                },
            )
        },
    ),
}
