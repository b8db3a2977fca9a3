"""`tune`, and its result."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GroupKFold, ParameterGrid, StratifiedGroupKFold, StratifiedKFold, check_cv

from sprylearn._base.estimator.cross_validation import CV, Fold, run_folds
from sprylearn._base.estimator.result_table import aligned, format_html_table
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.user_warnings import warn_caller
from sprylearn.model_selection._dataset import Dataset, learns_from_unlabelled
from sprylearn.model_selection._scorers import read_scoring
from sprylearn.model_selection._shared_fits import Batch, Scores, batches, clone_with_parameters, score_batch

_MAX_DISPLAYED_ROWS = 10


def tune(
    estimator: Any,
    grid: Any,
    X: Any,
    y: Any = None,
    cv: Any = 5,
    *,
    scoring: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    unlabelled: int | None = None,
    refit: bool = True,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Tuning:
    """Cross-validate every setting in a grid. The scores are those of `GridSearchCV`, from fewer fits.

    One fit serves every `n_neighbors`, `n_estimators`, boosting `max_iter`, and `ccp_alpha` or `max_depth` of a
    tree. A pipeline's first steps are fitted once for all settings of its last.

    Parameters
    ----------
    estimator : any estimator or pipeline
    grid : dict of lists, or list of such dicts
    X, y
        Whatever the estimator takes. Rows whose label is None or NaN are never scored.
    cv : int, splitter or list of (train, test) rows, default=5
        A number gives folds in the order of the rows, stratified for a classifier, that keep any `groups` together.
    scoring : str or callable, default=None
        One of scikit-learn's names, "specificity", "lift", "break_even", "neg_rms" or "neg_calibration_error", or
        a function of (model, X, y). None is the estimator's own `score`.
    sample_weight : array of shape (n_samples,), default=None
        Weighs the fits and the scores.
    groups : array of shape (n_samples,), default=None
        Passed to `cv`, and to every splitter inside the estimator.
    unlabelled : -1, default=None
        Says that -1 marks a row with no label, and is not a class. None follows the estimator's `minus_one`.
    refit : bool, default=True
        Fit the best setting to all rows.
    n_jobs : int, default=None
        The joblib workers. None works through the folds in turn, each with the estimator's own threads.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    result : Tuning
    """
    cv = 5 if cv is None else cv
    CV.check(cv, "cv", "tune")
    candidates = list(ParameterGrid(grid))
    scorer, classifies = read_scoring(scoring, sample_weight is not None), is_classifier(estimator)
    if not candidates:
        raise ValueError("The grid has no settings.")
    work = batches(estimator, dict(enumerate(candidates)))
    for model, members in work:  # a misspelt name is refused before any fit
        clone_with_parameters(model, {name: value for settings in members.values() for name, value in settings.items()})
    models = (
        (clone_with_parameters(estimator, settings) for settings in candidates)
        if learns_from_unlabelled(estimator)
        else ()
    )
    dataset = Dataset(X, y, sample_weight, groups, unlabelled, models)
    folds = dataset.folds(_choose_splitter(cv, dataset, classifies), dataset.groups)
    if classifies and (absent := dataset.describe_absent_classes(folds)):
        warn_caller(absent)

    def run(task: tuple[Fold, Batch]) -> Scores:
        fold, batch = task
        return score_batch(batch, *dataset.split(fold, batch.model), scorer)

    scores = np.full((len(candidates), len(folds)), np.nan)
    failures: dict[int, str] = {}
    tasks = [(fold, batch) for fold in folds for batch in work]
    with progress_bar(verbose, "tune", scores.size, " scores") as bar:
        for at, found in enumerate(run_folds(run, tasks, n_jobs)):
            for number, score in found.items():
                if isinstance(score, float) and np.isfinite(score):
                    scores[number, at // len(work)] = score
                else:
                    reason = (
                        score if isinstance(score, str) else f"the {scorer.name} is {score} on fold {at // len(work)}"
                    )
                    failures.setdefault(number, reason)
            bar.update(len(found))
    if failures:
        number, reason = min(failures.items())
        message = f"{len(failures)} of the {len(candidates)} settings have no score. For {candidates[number]}, {reason}"
        if len(failures) == len(candidates):
            raise ValueError(message)
        warn_caller(message, FitFailedWarning)
    result = Tuning(candidates, scores, scorer.name, failures)
    if refit:
        result.best_estimator_ = dataset.refit(clone_with_parameters(estimator, result.best_params_))
    return result


def _choose_splitter(cv: Any, dataset: Dataset, is_classification: bool) -> Any:
    if not isinstance(cv, int | np.integer):
        return cv
    splitter = check_cv(cv, dataset.y, classifier=is_classification)
    if dataset.groups is None:
        return splitter
    return StratifiedGroupKFold(cv) if isinstance(splitter, StratifiedKFold) else GroupKFold(cv)


class Impact(NamedTuple):
    """How much tuning mattered, over the mean scores of a grid, after Lavesson and Davidsson (2006)."""

    mean: float
    best: float
    variance: float
    range: float


class Tuning:
    """The result of `tune`. It prints, and shows in a notebook.

    Attributes
    ----------
    best_params_ : dict
    best_score_ : float
        It is optimistic, since the same folds chose the setting.
    best_index_ : int
    best_estimator_ : estimator
        Only with `refit`.
    cv_results_ : dict of arrays
        As in `GridSearchCV`, without the times. A DataFrame can be made from it.
    impact_ : named tuple of mean, best, variance and range
        Of the settings' mean scores. All four depend on the grid.
    failures_ : dict
        Why a setting has no score, by its index.
    """

    best_estimator_: Any

    def __init__(
        self, candidates: list[dict[str, Any]], scores: np.ndarray, metric: str, failures: dict[int, str]
    ) -> None:
        means = scores.mean(axis=1)
        known = np.sort(means[~np.isnan(means)])
        ranks = np.where(np.isnan(means), len(known), len(known) - np.searchsorted(known, means, "right")) + 1
        self.metric_, self.n_splits_, self.failures_ = metric, scores.shape[1], failures
        self.best_index_ = int(ranks.argmin())
        self.best_params_, self.best_score_ = candidates[self.best_index_], float(known[-1])
        self.impact_ = Impact(float(known.mean()), self.best_score_, float(known.var()), float(np.ptp(known)))
        self._names = list(dict.fromkeys(name for settings in candidates for name in settings))
        self.cv_results_: dict[str, Any] = {
            **{f"param_{name}": _collect_parameter_values(candidates, name) for name in self._names},
            "params": candidates,
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks.astype(np.int32),
        }

    def _format_sections(self) -> tuple[str, list[list[str]], list[str]]:
        results, (mean, best, variance, spread) = self.cv_results_, self.impact_
        rows = [["rank", *self._names, self.metric_, "sd"]]
        for at in np.argsort(results["rank_test_score"], kind="stable")[:_MAX_DISPLAYED_ROWS]:
            values = (results["params"][at].get(name, "") for name in self._names)
            settings = (f"{value:.4g}" if isinstance(value, float) else str(value) for value in values)
            scores = (f"{results[name][at]:.4f}" for name in ("mean_test_score", "std_test_score"))
            rows.append([str(results["rank_test_score"][at]), *settings, *scores])
        notes = [
            f"Over the grid: mean {mean:.4f}, best {best:.4f}, variance {variance:.3g}, range {spread:.4f}.",
            "The best score is optimistic, since the same folds chose it.",
            *(f"{results['params'][at]} failed: {reason}" for at, reason in sorted(self.failures_.items())[:3]),
        ]
        return f"The best {len(rows) - 1} of {len(results['params'])} settings, on {self.n_splits_} folds", rows, notes

    def __repr__(self) -> str:
        heading, rows, notes = self._format_sections()
        return "\n\n".join([heading, aligned(rows), "\n".join(notes)])

    def _repr_html_(self) -> str:
        heading, rows, notes = self._format_sections()
        return format_html_table(heading, [rows], notes)


def _collect_parameter_values(candidates: list[dict[str, Any]], name: str) -> np.ndarray:
    values = np.fromiter((settings.get(name) for settings in candidates), object, len(candidates))
    if all(isinstance(value, int | float | np.number) for value in values):
        values = np.array(values.tolist())
    return np.ma.MaskedArray(values, [name not in settings for settings in candidates])
