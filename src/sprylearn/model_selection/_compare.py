"""`compare`."""

import sys
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import FitFailedWarning, UndefinedMetricWarning

from sprylearn._base.estimator.cross_validation import CV, run_folds
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.label_pairs import read_true_labels
from sprylearn._base.validation.scaling import scale_up_weights
from sprylearn._base.validation.targets import read_targets
from sprylearn.calibration import CalibratedClassifierCV
from sprylearn.metrics._registry import METRICS, REPORTED_METRICS, check_known_name, find_positive_code
from sprylearn.model_selection._comparison import Comparison
from sprylearn.model_selection._dataset import Dataset, learns_from_unlabelled
from sprylearn.model_selection._default_models import (
    BASELINE,
    add_encoder,
    assign_model_names,
    is_raw_table,
    make_default_models,
)
from sprylearn.model_selection._fold_evaluation import REGRESSION_METRICS, Candidate, FoldEvaluator
from sprylearn.model_selection._fold_plan import plan_folds

_CLASSIFICATION_METRICS = [name for name in REPORTED_METRICS if name not in ("error", "sar")]
_MAX_ARBITRARY_CLASS_COUNT = 4  # so few whole numbers are classes, whatever their values
_MAX_ENUMERATED_CLASS_COUNT = 10  # and so many if they count up from 0 or 1
_MAX_TAIL_RATIO = 5
_MAX_AMBIGUOUS_VALUE_COUNT = 300
_MAX_BALANCED_RATIO = 1.5  # of the largest class to the smallest


def compare(
    X: Any,
    y: Any,
    models: Any = None,
    *,
    cv: Any = 5,
    metrics: Any = None,
    task: str | None = None,
    pos_label: Any = None,
    encode: bool | str = "auto",
    calibrate: str | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    unlabelled: int | None = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> Comparison:
    """Cross-validate several models on the same folds, and refit the best to all rows.

    Parameters
    ----------
    X : array, sparse matrix or raw table of shape (n_samples, n_features)
    y : labels or real targets of shape (n_samples,)
        Rows marked None or NaN are never scored. A semi-supervised model learns from them, and is shown beside
        itself without them.
    models : dict of estimators by name, or list of estimators, default=None
        None is a baseline and the classic methods, untuned. It leaves out the SVM beyond 50,000 training rows.
    cv : int, splitter or list of (train, test) rows, default=5
        A number gives shuffled folds, stratified by class, that keep any `groups` and copied rows together.
        If a date orders the rows and there are no `groups`, each fold predicts a period from the earlier ones.
    metrics : str or list of str, default=None
        The first ranks the models. The names are those of `metrics.Report`, "balanced_accuracy", or "rmse", "mae"
        and "r2". None is all that differ, ranked by "roc_auc" for two classes or imbalanced ones, by "accuracy" for
        more, and by "rmse". If a model gives only labels, "balanced_accuracy" ranks imbalanced classes.
    task : {"classification", "regression"}, default=None
        None follows the models, or else the values of `y`. Whole numbers that could be either are an error.
    pos_label : default=None
        The positive class. None takes the greater of two labels, and averages over the classes if there are more.
    encode : bool or "auto", default="auto"
        Put a `TableEncoder`, which imputes, scales and one-hot encodes, before each model that needs numbers and
        is not a pipeline. "auto" does so for the default models, and for others if `X` has more than plain numbers.
    calibrate : {"sigmoid", "isotonic", "temperature"}, default=None
        Put each model in a `CalibratedClassifierCV`, with three folds within each fold.
    sample_weight : array of shape (n_samples,), default=None
        Weighs the fits and the metrics. Weights whose mean is below 1 are scaled up to it.
    groups : array of shape (n_samples,), default=None
        Passed to `cv`, and to every splitter inside the models.
    unlabelled : -1, default=None
        Says that -1 marks a row with no label, and is not a class. None follows the models' `minus_one`.
    random_state : int, default=0
        Seeds the folds and the default models.
    n_jobs : int, default=None
        The joblib workers. None fits one model at a time, with its own threads.
    verbose : bool, default=None
        Show a progress bar. None shows one on a terminal.

    Returns
    -------
    result : Comparison
    """
    rule.check_arguments(
        "compare",
        ("cv", cv, CV),
        ("task", task, rule.one_of("classification", "regression") | rule.NONE),
        ("encode", encode, rule.one_of("auto") | rule.BOOLEAN),
        ("calibrate", calibrate, rule.one_of("sigmoid", "isotonic", "temperature") | rule.NONE),
        ("random_state", random_state, rule.integer(0, 2**32 - 1)),
        ("n_jobs", n_jobs, rule.N_JOBS),
    )
    own = None if models is None else assign_model_names(models)
    dataset = Dataset(X, y, sample_weight, groups, unlabelled, (own or {}).values())
    if dataset.y is None or dataset.y.ndim != 1:
        raise ValueError("compare needs a y with one label or target for each row.")
    if dataset.weights is not None:
        dataset.weights = scale_up_weights(dataset.weights)
    classifies = task == "classification" if task else _infer_classification(y, dataset.labels, own)
    evaluator = _make_evaluator(dataset, classifies, metrics, pos_label)
    if not classifies and (calibrate or pos_label is not None):
        raise ValueError("calibrate and pos_label apply only to classification.")

    plan = plan_folds(dataset, cv, classifies, random_state)
    folds, dataset.groups = plan.folds, plan.groups
    absent, n_train = (
        dataset.describe_absent_classes(folds) if classifies else "",
        max(len(fold.train) for fold in folds),
    )
    notes: list[str] = []
    if own:
        named_models = own
    else:
        named_models, notes = make_default_models(
            dataset.X, n_train, classifies, random_state, not calibrate, has_groups=plan.groups is not None
        )
    notes += [absent] if absent else []
    if encode == "auto":
        encode = is_raw_table(X) if own else not sparse.issparse(X)
    candidates = _make_candidates(named_models, bool(encode), calibrate, not dataset.is_labelled.all())

    tasks = [(candidate, fold, fold is folds[0]) for candidate in candidates.values() for fold in folds]
    fold_results = []
    with progress_bar(sys.stderr.isatty() if verbose is None else verbose, "compare", len(tasks), " fits") as bar:
        for fold_result in run_folds(evaluator.run, tasks, n_jobs):
            fold_results.append(fold_result)
            bar.update()
    by_model = {name: fold_results[at * len(folds) : (at + 1) * len(folds)] for at, name in enumerate(candidates)}
    result = Comparison(evaluator, candidates, by_model, plan, notes)
    for message, category in (
        (absent, UserWarning),
        (result._summarize_failures(), FitFailedWarning),
        (result._summarize_undefined_metrics(), UndefinedMetricWarning),
    ):
        if message:
            warn_caller(message, category)
    result.best_estimator_ = dataset.refit(*candidates[result.best_name])
    return result


def _infer_classification(y: Any, labels: np.ndarray, models: dict[str, Any] | None) -> bool:
    """Return whether the task is classification, by the models or else by the target. Ambiguity is an error."""
    kinds = {is_classifier(model) for model in (models or {}).values() if is_classifier(model) or is_regressor(model)}
    if len(kinds) == 1:
        return kinds.pop()
    if labels.dtype.kind not in "iuf" or getattr(getattr(y, "dtype", None), "name", None) == "category":
        return True
    if (labels != np.rint(labels)).any():
        return False
    values, counts = np.unique(labels, return_counts=True)
    if len(values) <= _MAX_ARBITRARY_CLASS_COUNT:
        return True
    if len(values) <= _MAX_ENUMERATED_CLASS_COUNT:
        is_enumeration = values[0] in (0, 1) and (np.diff(values) == 1).all()
        has_tail = counts.max() > _MAX_TAIL_RATIO * counts[-1]  # as counts of events have
        if is_enumeration and not has_tail:
            return True
    elif np.median(counts) < 3 or len(values) > _MAX_AMBIGUOUS_VALUE_COUNT:
        return False
    raise ValueError(
        f"y has {len(values)} different whole numbers from {values[0]:g} to {values[-1]:g}, which could be classes or "
        'quantities. Pass task="classification" or task="regression".'
    )


def _make_evaluator(dataset: Dataset, classifies: bool, metrics: Any, pos_label: Any) -> FoldEvaluator:
    names = [metrics] if isinstance(metrics, str) else None if metrics is None else list(dict.fromkeys(metrics))
    for name in [None] if names == [] else names or ():
        check_known_name(name, METRICS if classifies else REGRESSION_METRICS)
    if not classifies:
        read_targets(dataset.y, dataset.n, None)
        return FoldEvaluator(dataset, names or list(REGRESSION_METRICS), None, None)
    truth = read_true_labels(dataset.y)
    classes = truth.classes
    if len(classes) < 2:
        raise ValueError(f"There is nothing to learn: every label is {classes.tolist()[0]!r}.")
    positive, rows = find_positive_code(classes, pos_label), dataset.usable_rows
    totals = np.bincount(truth.codes[rows], None if dataset.weights is None else dataset.weights[rows])
    is_balanced = totals.max() <= _MAX_BALANCED_RATIO * totals[totals > 0].min()
    # A constant prediction can have the best accuracy on imbalanced classes, but scores only chance on these two.
    ranking_metrics: tuple[str, ...] = ("roc_auc", "balanced_accuracy")
    if is_balanced:
        ranking_metrics = () if positive is None else ("roc_auc",)
    return FoldEvaluator(dataset, names or _CLASSIFICATION_METRICS, classes, positive, () if names else ranking_metrics)


def _make_candidates(
    named_models: dict[str, Any], encode: bool, calibrate: str | None, has_unlabelled: bool
) -> dict[str, Candidate]:
    candidates: dict[str, Candidate] = {}
    for name, model in named_models.items():
        model = add_encoder(model) if encode else model
        if has_unlabelled and learns_from_unlabelled(model):
            if calibrate:
                raise ValueError(f"{name} learns from unlabelled rows, which calibration cannot take. Leave it out.")
            candidates |= {name: Candidate(model), f"{name}, labels only": Candidate(model, labels_only=True)}
        elif calibrate and name != BASELINE:
            candidates[name] = Candidate(CalibratedClassifierCV(model, method=calibrate, cv=3, ensemble=False))
        else:
            candidates[name] = Candidate(model)
    return candidates
