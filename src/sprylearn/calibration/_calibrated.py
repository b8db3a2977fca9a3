"""`CalibratedClassifierCV`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv

from sprylearn._base.estimator.classifier import Classifier
from sprylearn._base.estimator.cross_validation import CV, BalancedGroupKFold, Fold, read_groups, run_folds
from sprylearn._base.estimator.meta_estimator import (
    ESTIMATOR,
    FULL_SCHEMA,
    Wrapper,
    check_categories,
    learn_full_schema,
)
from sprylearn._base.estimator.model import fitting
from sprylearn._base.estimator.routing import accepts_sample_weight, fit_with_metadata, get_final_step
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.targets import read_labels
from sprylearn.calibration._calibrators import (
    Calibrator,
    add_negative_class,
    apply_calibrator,
    convert_to_scores,
    fit_calibrator,
    select_smoothing,
)

_METHOD = rule.one_of("sigmoid", "isotonic", "temperature")


def _predict_response(estimator: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return the estimator's probabilities, or else its margins: one column for each class, or one for two classes."""
    has_probabilities = hasattr(estimator, "predict_proba")
    response = np.asarray(estimator.predict_proba(X) if has_probabilities else estimator.decision_function(X))
    response = response.reshape(len(response), -1)
    if len(classes) == 2 and not has_probabilities:
        response = response[:, -1:]
    elif response.shape[1] != len(classes):
        raise ValueError(
            f"{type(get_final_step(estimator)).__name__} must give a finite score for each of the {len(classes)} "
            f"classes, but gave an array of shape {response.shape}. For an SVC, use decision_function_shape='ovr'."
        )
    if not np.isfinite(response).all():
        raise ValueError(f"{type(get_final_step(estimator)).__name__} must give a finite score, but gave NaN or inf.")
    return response


def _compute_scores(estimator: Any, response: np.ndarray, method: str, smoothing: float) -> np.ndarray:
    """Return the input of the curves: a column for each class, or one for the second of two."""
    if hasattr(estimator, "predict_proba"):
        return convert_to_scores(method, response, smoothing)
    return response.astype(float, copy=False)


class CalibratedClassifier(NamedTuple):
    """A fitted classifier, and the curves that turn its scores into probabilities."""

    estimator: Any
    calibrators: Calibrator
    classes: np.ndarray
    method: str
    smoothing: float

    def predict_proba(self, X: Any) -> np.ndarray:
        return add_negative_class(self._predict_calibrated(X))

    def _predict_calibrated(self, X: Any) -> np.ndarray:
        response = _predict_response(self.estimator, X, self.classes)
        scores = _compute_scores(self.estimator, response, self.method, self.smoothing)
        return apply_calibrator(self.method, self.calibrators, scores)


class CalibratedClassifierCV(Classifier, Wrapper):
    """Turn a classifier's scores into probabilities, by curves fitted to rows that it has not seen.

    A probability is never exactly 0 or 1.

    Parameters
    ----------
    estimator : classifier, default=None
        None is `LinearSVC()`. Its `predict_proba` is calibrated, or else its `decision_function`. One that is
        already fitted goes in scikit-learn's `FrozenEstimator`, and then all rows fit the curves.
    method : {"sigmoid", "isotonic", "temperature"}, default="sigmoid"
        Platt's logistic curve, any rising curve (which needs about 1,000 rows), or one factor on all logits.
    cv : int, splitter or list of (train, test) rows, default=None
        None is 5. A number gives stratified folds, which keep any `groups` together.
    n_jobs : int, default=None
        The joblib workers for the folds. None fits them in turn, each with the estimator's own threads.
    ensemble : bool or "auto", default="auto"
        True averages a classifier and its curves from each fold. False fits one set of curves to all held-out
        scores, and one classifier to all rows. "auto" is True unless the estimator is frozen.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    estimators_ : list of classifiers
    calibrated_classifiers_ : list
        Each has an `estimator`, its `calibrators`, the `smoothing` added to its probabilities, and `predict_proba`.
    n_features_in_, feature_names_in_
        Those of the estimator, if it has them.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sprylearn.calibration import CalibratedClassifierCV
    >>> X, y = load_iris(return_X_y=True)
    >>> CalibratedClassifierCV().fit(X, y).predict_proba(X[:1]).argmax().item()
    0
    """

    _rules = {
        "estimator": ESTIMATOR,
        "method": _METHOD,
        "cv": CV | rule.NONE,
        "n_jobs": rule.N_JOBS,
        "ensemble": rule.BOOLEAN | rule.one_of("auto"),
    }
    _private_state = {"_maps", "_method", "_smoothing", "_full_schema"}
    __metadata_request__fit = {"groups": True}  # as a group splitter requests them

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str = "sigmoid",
        cv: Any = None,
        n_jobs: int | None = None,
        ensemble: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.cv = cv
        self.n_jobs = n_jobs
        self.ensemble = ensemble

    def _default_estimator(self) -> Any:
        from sprylearn.svm import LinearSVC

        return LinearSVC(random_state=0)

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **fit_params: Any) -> Self:
        """Fit the classifiers and their calibration curves.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. An integer weight counts as that many copies of the row.
        groups : array-like of shape (n_samples,), default=None
            The group of each row. Every splitter keeps a group in one fold.
        **fit_params : dict
            Passed to the estimator's `fit`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        template, self._method = self._template(), self.method
        if not (hasattr(template, "decision_function") or hasattr(template, "predict_proba")):
            raise ValueError(f"{type(template).__name__} has neither decision_function nor predict_proba to calibrate.")
        self.classes_, codes = read_labels(y, self._count_rows(X), self)
        weights, is_frozen = read_weights(sample_weight, len(codes)), isinstance(template, FrozenEstimator)
        self._full_schema = None
        if is_frozen and self.ensemble is not True:
            self._fit_frozen(template.estimator, X, codes, weights)
        else:
            groups = read_groups(groups, len(codes))
            self._fit_folds(template, X, codes, weights, groups, fit_params)
            if self.ensemble and not is_frozen:
                self._full_schema = learn_full_schema(self.estimators_[0], X)
        self._copy_inner_columns(self.estimators_[0])
        return self

    def _select_fit_weights(self, template: Any, weights: np.ndarray | None) -> np.ndarray | None:
        if weights is None or isinstance(template, FrozenEstimator):
            return None
        if accepts_sample_weight(template):
            return weights
        name = type(get_final_step(template)).__name__
        warn_caller(f"{name} does not take sample_weight, so only the calibration is weighted.")
        return None

    def _fit_frozen(self, model: Any, X: Any, codes: np.ndarray, weights: np.ndarray | None) -> None:
        known = np.asarray(model.classes_).tolist()
        if unknown := [label for label in self.classes_.tolist() if label not in known]:
            raise ValueError(f"y has the labels {unknown}, but the frozen estimator knows only {known}.")
        codes = np.array([known.index(label) for label in self.classes_.tolist()])[codes]
        self.classes_, self.estimators_ = np.asarray(model.classes_), [model]
        self._fit_calibrators([_predict_response(model, X, self.classes_)], [np.arange(len(codes))], codes, weights)

    def _make_folds(self, X: Any, codes: np.ndarray, groups: Any) -> list[Fold]:
        splitter, counts = check_cv(self.cv, codes, classifier=True), np.bincount(codes)
        if groups is not None and (self.cv is None or isinstance(self.cv, int | np.integer)):
            splitter = BalancedGroupKFold(splitter.get_n_splits(), is_stratified=True)
        if len(counts) < 2:
            raise ValueError(f"Calibration needs two classes or more, but y has one class: {self.classes_[0]!r}.")
        if isinstance(self.cv, int) and counts.min() < splitter.get_n_splits():
            raise ValueError(
                f"cv={splitter.get_n_splits()} needs that many rows of each class, but class "
                f"{self.classes_.tolist()[counts.argmin()]!r} has {counts.min()}. Lower cv, or drop that class."
            )
        folds = [Fold.of(train, test, len(codes)) for train, test in splitter.split(X, codes, groups)]
        for fold in folds:
            if not (seen := np.bincount(codes[fold.train], minlength=len(counts))).all():
                raise ValueError(
                    f"Class {self.classes_.tolist()[seen.argmin()]!r} is absent from the training rows of a fold. "
                    "Use a stratified splitter, or drop that class."
                )
            if self.ensemble and len(fold.test) == 1:
                raise ValueError("LeaveOneOut cross-validation leaves one row for each curve. Set ensemble=False.")
        return folds

    def _fit_folds(
        self, template: Any, X: Any, codes: np.ndarray, weights: Any, groups: Any, fit_params: dict[str, Any]
    ) -> None:
        labels, classes, ensemble = self.classes_[codes], self.classes_, self.ensemble
        folds = self._make_folds(X, codes, groups)
        arguments = {"weights": self._select_fit_weights(template, weights), "groups": groups, **fit_params}

        def run(fold: Fold) -> tuple[Any, np.ndarray]:
            train, test = fold.parts(template, X)
            fold_arguments = fold.training_arguments(arguments, len(codes))
            model = fit_with_metadata(clone(template), train, labels[fold.train], **fold_arguments)
            if (model_classes := np.asarray(getattr(model, "classes_", classes)).tolist()) != classes.tolist():
                raise ValueError(f"The estimator has classes_={model_classes}, but y has {classes.tolist()}.")
            return model if ensemble else None, _predict_response(model, test, classes)

        models, responses = zip(*run_folds(run, folds, self.n_jobs), strict=True)
        tests = [fold.test for fold in folds]
        if not ensemble:
            models = (fit_with_metadata(clone(template), X, labels, **arguments),)
            responses, tests = (np.concatenate(responses),), [np.concatenate(tests)]
        self.estimators_ = list(models)
        self._fit_calibrators(responses, tests, codes, weights)

    def _fit_calibrators(
        self, responses: Sequence[np.ndarray], tests: list[np.ndarray], codes: np.ndarray, weights: np.ndarray | None
    ) -> None:
        """Fit the curves of each estimator to its response on the rows in `tests`."""
        model, self._smoothing = self.estimators_[0], 0.0
        if self.method != "isotonic" and hasattr(model, "predict_proba"):
            rows = np.concatenate(tests)
            row_weights = None if weights is None else weights[rows]
            self._smoothing = select_smoothing(np.concatenate(responses), codes[rows], row_weights)
        self._maps = [
            fit_calibrator(
                self.method,
                _compute_scores(model, response, self.method, self._smoothing),
                codes[rows],
                None if weights is None else weights[rows],
            )
            for response, rows in zip(responses, tests, strict=True)
        ]

    @classmethod
    def _migrate_version_1(cls, parameters: dict[str, Any], state: dict[str, Any]) -> None:
        if state:
            state.update(_smoothing=0.0, _full_schema=None)

    def _check_state(self, check: StateCheck) -> None:
        k, method = check.labels(check.take("classes_")), check.value("_method", _METHOD)
        models, maps = (check.value(name, rule.instance_of(list, "a list")) for name in ("estimators_", "_maps"))
        self._check_inner(check, *models)
        check.value("_smoothing", rule.real(0, 1, "both"))
        check.value("_full_schema", FULL_SCHEMA)
        check.require(0 < len(models) == len(maps), "each estimator needs its curves")
        for curves in maps:
            check.require(len(curves) == (1 if k == 2 or method == "temperature" else k), "a class has no curve")
            for curve in curves:
                check.require(
                    check.numbers(curve, "a curve", (2, None if method == "isotonic" else 1)).size, "a curve is empty"
                )

    @property
    def calibrated_classifiers_(self) -> list[CalibratedClassifier]:
        self._require_fitted()
        pairs = zip(self.estimators_, self._maps, strict=True)
        return [CalibratedClassifier(*pair, self.classes_, self._method, self._smoothing) for pair in pairs]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the calibrated probability of each class.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        first, *others = self.calibrated_classifiers_
        with check_categories(first.estimator, self._full_schema, X):
            total = first._predict_calibrated(X)
            for member in others:
                total += member._predict_calibrated(X)
        return add_negative_class(total / (1 + len(others)))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, which may differ from the one that the estimator predicts.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The input rows.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]
