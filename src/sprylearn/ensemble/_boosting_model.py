"""The base class of both gradient boosting models: input validation, early stopping, and raw predictions."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.metrics import check_scoring

from sprylearn._base.estimator.model import fitting, updating
from sprylearn._base.runtime.progress import progress_bar
from sprylearn._base.runtime.randomness import Seed, make_random_state
from sprylearn._base.stats.level_support import get_frequencies, measure_level_support
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.arrays import read_weights
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.indexing import take_rows
from sprylearn.ensemble._binning import bin_table
from sprylearn.ensemble._boosting_rounds import (
    BoostingDriver,
    BoostingSettings,
    compute_baseline,
    compute_residual_scale,
    concatenate_padded,
)
from sprylearn.ensemble._regularization import (
    compute_auto_min_leaf,
    compute_auto_penalties,
    compute_max_step,
    compute_min_hessian,
)
from sprylearn.tree._cart import make_fraction_constraint
from sprylearn.tree._growth import MAX_SAMPLES
from sprylearn.tree._model import CATEGORICAL_FEATURES, TreeModel
from sprylearn.tree._nodes import Trees, normalize_rows
from sprylearn.tree._prediction import SUMS, Predictor, predict_trees

_LARGE_SAMPLE_COUNT = (
    10_000  # beyond which early stopping is on by default, and a scorer sees a sample of the training rows
)
_RELATIVE_TOLERANCE = 1e-7

BOOSTING_CONSTRAINTS = {
    "learning_rate": rule.real(0, closed="neither"),
    "max_iter": rule.integer(1),
    "max_leaf_nodes": rule.NONE | rule.integer(2),
    "max_depth": rule.NONE | rule.integer(1),
    "min_samples_leaf": rule.integer(1) | rule.one_of("auto"),
    "l2_regularization": rule.real(0) | rule.one_of("auto"),
    "max_features": make_fraction_constraint("right"),
    "max_bins": rule.integer(2, 255),
    "categorical_features": CATEGORICAL_FEATURES,
    "monotonic_cst": rule.NONE | rule.ARRAY_LIKE | rule.DICT,
    "interaction_cst": rule.NONE | rule.one_of("pairwise", "no_interactions") | rule.ARRAY_LIKE,
    "warm_start": rule.BOOLEAN,
    "early_stopping": rule.one_of("auto") | rule.BOOLEAN,
    "scoring": rule.NONE | rule.TEXT | rule.CALLABLE,
    "validation_fraction": rule.NONE | rule.integer(1) | make_fraction_constraint("neither"),
    "n_iter_no_change": rule.integer(1),
    "tol": rule.real(0) | rule.one_of("auto"),
    "verbose": rule.VERBOSE,
    "random_state": rule.RANDOM_STATE,
    "n_jobs": rule.N_JOBS,
}


class BoostingData(NamedTuple):
    X_input: Any  # X as the user passed it
    cells: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    sample_weight: np.ndarray | None  # without the class weights


class Boosting(TreeModel):
    _private_state = {"_baseline", "_seed", "_loss_name"}
    _accepts_sparse = False
    _largest_value = math.inf  # bins depend only on the order of the values

    learning_rate: float
    max_iter: int
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int | str
    l2_regularization: float | str
    max_features: float
    max_bins: int
    monotonic_cst: Any
    interaction_cst: Any
    warm_start: bool
    early_stopping: Any
    scoring: Any
    validation_fraction: float | None
    n_iter_no_change: int
    tol: float | str
    verbose: int
    random_state: Seed
    n_trees_per_iteration_: int
    train_score_: np.ndarray
    validation_score_: np.ndarray
    _baseline: np.ndarray
    _loss_name: str
    _seed: int

    def _validate_targets(
        self, y: Any, weights: np.ndarray | None, n_samples: int, is_first_fit: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Targets or class codes, and the rows' final weights.

        The `is_first_fit` call records the loss and the classes.
        """
        raise NotImplementedError

    def _decode_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def _get_leaf_quantile(self) -> float:
        return math.nan

    @property
    def _n_slots(self) -> int:
        return self.n_trees_per_iteration_

    @property
    def n_iter_(self) -> int:
        """The number of boosting iterations in the model."""
        return len(self._trees.sizes) // self._n_slots

    @property
    def feature_importances_(self) -> np.ndarray:
        """The normalized total split gain of each feature."""
        trees = self._trees
        root_weights = trees.weight[trees.get_roots()]
        return normalize_rows(root_weights / root_weights.max() @ trees.compute_impurity_decreases(self.n_features_in_))

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the boosted trees. With `warm_start`, continue from the fitted ones.

        Parameters
        ----------
        X : {array-like, DataFrame} of shape (n_samples, n_features)
            The features of each sample.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative sample weights. None means equal weights.
        X_val : {array-like, DataFrame} of shape (n_val_samples, n_features), default=None
            A validation set for early stopping, used in place of `validation_fraction`.
        y_val : array-like of shape (n_val_samples,), default=None
            The targets of `X_val`.
        sample_weight_val : array-like of shape (n_val_samples,), default=None
            The sample weights of `X_val`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        return (self._fit_warm_start if is_warm_start else self._fit_from_scratch)(
            X, y, sample_weight, (X_val, y_val, sample_weight_val)
        )

    @fitting
    def _fit_from_scratch(self, X: Any, y: Any, sample_weight: Any, validation: tuple[Any, Any, Any]) -> Self:
        cells = self._read_training_cells(X, self.categorical_features)
        sample_weight = read_weights(sample_weight, len(cells))
        targets = self._validate_targets(y, sample_weight, len(cells), is_first_fit=True)
        with make_random_state(self.random_state) as rng:
            self._seed = int(rng.randint(2**31 - 1))
        self.train_score_, self.validation_score_ = np.empty(0), np.empty(0)
        return self._run_boosting(
            BoostingData(X, cells, *targets, sample_weight), self._validate_validation_set(*validation), []
        )

    @updating
    def _fit_warm_start(self, X: Any, y: Any, sample_weight: Any, validation: tuple[Any, Any, Any]) -> Self:
        if self.max_iter < self.n_iter_:
            raise ValueError(
                f"warm_start=True cannot remove iterations: max_iter={self.max_iter} is below n_iter_={self.n_iter_}."
            )
        return self._run_boosting(
            self._validate_dataset(X, y, sample_weight), self._validate_validation_set(*validation), [self._trees]
        )

    def _path_parameters(self) -> tuple[str, ...]:
        return ("max_iter",)

    def _fit_path(self, name: str, values: Sequence[Any], X: Any, y: Any, **fit_params: Any) -> Iterator[Self]:
        self.max_iter = max(values)
        trees = self.fit(X, y, **fit_params)._trees
        for n_iter in values:
            scores = {name: getattr(self, name)[: n_iter + 1] for name in ("train_score_", "validation_score_")}
            yield self._copy_with_trees(trees.take_first(n_iter * self._n_slots), max_iter=n_iter, **scores)

    def _validate_dataset(self, X: Any, y: Any, sample_weight: Any) -> BoostingData:
        cells = self._read_cells(X)
        sample_weight = read_weights(sample_weight, len(cells))
        return BoostingData(X, cells, *self._validate_targets(y, sample_weight, len(cells), False), sample_weight)

    def _validate_validation_set(self, X: Any, y: Any, sample_weight: Any) -> BoostingData | None:
        if X is None and y is None:
            return None
        if X is None or y is None:
            provided, absent = ("y_val", "X_val") if X is None else ("X_val", "y_val")
            raise ValueError(f"{provided} was passed without {absent}. Pass both or neither.")
        if not self.early_stopping:
            raise ValueError(
                "X_val and y_val are unused with early_stopping=False. Set early_stopping to 'auto' or True."
            )
        return self._validate_dataset(X, y, sample_weight)

    def _run_boosting(self, data: BoostingData, validation: BoostingData | None, parts: list[Trees]) -> Self:
        is_large = np.count_nonzero(data.weights) > _LARGE_SAMPLE_COUNT or validation is not None
        self.do_early_stopping_ = bool(is_large if self.early_stopping == "auto" else self.early_stopping)
        samples = [data] if validation is None else [data, validation]
        targets = concatenate_padded(*(sample.targets for sample in samples))
        weights = concatenate_padded(*(sample.weights for sample in samples))
        if not math.isfinite(float(weights.max()) * len(weights)):
            raise ValueError("sample_weight is too large for float64. Rescale it.")
        held_out = np.zeros(len(weights), bool)
        if validation is not None:
            held_out[len(data.cells) :] = True
        elif self.do_early_stopping_ and self.validation_fraction is not None:
            held_out[self._select_validation_rows(data)] = True
        weights, held_out_weights = weights * ~held_out, weights * held_out

        frequencies = get_frequencies(data.sample_weight, weights[: len(data.cells)])
        min_samples_leaf = self.min_samples_leaf
        if isinstance(min_samples_leaf, str):
            min_samples_leaf = compute_auto_min_leaf(frequencies, len(data.cells))
        settings = self._make_settings(targets, weights, min_samples_leaf)
        if not parts:
            self._baseline = compute_baseline(settings, targets, weights, self._n_slots)
        raw = self._baseline[:, None].repeat(len(targets), axis=1)
        if parts:
            known = np.concatenate([self._raw_predict_validated(sample.cells) for sample in samples])
            raw[:, : len(known)] = known.T
        X_val = None if validation is None else validation.cells
        support = measure_level_support(data.cells, self._schema.n_levels, data.targets, frequencies)
        row_support = None if support.by_row is None else np.pad(support.by_row, (0, len(weights) - len(data.cells)))
        binned = bin_table(data.cells, X_val, self._schema.n_levels, weights, support, self.max_bins, self.n_jobs)
        residual_scale = compute_residual_scale(settings, targets, weights, self._baseline)
        by_loss = self.do_early_stopping_ and self.scoring == "loss"
        driver = BoostingDriver(
            binned,
            settings,
            raw,
            targets,
            weights,
            held_out_weights if by_loss else None,
            row_support,
            residual_scale,
            self.n_jobs,
        )
        score = None
        if by_loss:
            score = lambda: [-loss for loss in driver.get_mean_losses()]  # noqa: E731
        elif self.do_early_stopping_:
            score = self._make_score_function(driver, samples, weights, held_out_weights, parts)
        self._run_iterations(driver, score, parts)
        return self

    def _run_iterations(
        self, driver: BoostingDriver, score: Callable[[], list[float]] | None, parts: list[Trees]
    ) -> None:
        n_completed = self.n_iter_ if parts else 0
        histories = self.train_score_.tolist(), self.validation_score_.tolist()

        def record_scores_and_check_stop() -> bool:
            scores = [] if score is None else score()
            for history, value in zip(histories, scores, strict=False):
                history.append(value)
            return bool(scores) and self._has_converged(histories[len(scores) - 1])

        if not histories[0]:
            record_scores_and_check_stop()
        with progress_bar(self.verbose, type(self).__name__, self.max_iter - n_completed, " iterations") as progress:
            for iteration in range(n_completed, self.max_iter):
                driver.add_round(self._seed << 33 | iteration * self._n_slots % 2**33)
                progress.update()
                if record_scores_and_check_stop():
                    break
        self._set_trees(Trees.join([*parts, driver.take_trees()]))
        self.train_score_, self.validation_score_ = (np.array(history, float) for history in histories)

    def _has_converged(self, scores: list[float]) -> bool:
        """Return whether none of the last `n_iter_no_change` scores beats the one before them by more than `tol`."""
        if len(scores) <= self.n_iter_no_change:
            return False
        reference = scores[-self.n_iter_no_change - 1]
        if not isinstance(self.tol, str):
            return max(scores[-self.n_iter_no_change :]) <= reference + self.tol
        improvement = abs(reference - scores[0])  # has the unit of the score, and no outlier's constant loss
        tolerance = _RELATIVE_TOLERANCE * improvement if math.isfinite(improvement) else 0
        return max(scores[-self.n_iter_no_change :]) <= reference + tolerance

    def _select_validation_rows(self, data: BoostingData) -> np.ndarray:
        """Return a stratified sample: rows at equal intervals in target order."""
        rows = np.random.default_rng(self._seed).permutation(np.flatnonzero(data.weights))
        requested: Any = self.validation_fraction
        count = requested if isinstance(requested, int | np.integer) else math.ceil(requested * len(rows))
        if count >= len(rows):
            raise ValueError(f"validation_fraction={requested} leaves none of the n_samples={len(rows)} for training.")
        keys = data.targets[rows]
        rows = rows[
            np.argsort(keys.astype(np.min_scalar_type(keys.max())) if keys.dtype.kind == "i" else keys, kind="stable")
        ]
        validation_rows = rows[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
        if keys.dtype.kind == "i":  # a class's only row is needed for learning
            validation_rows = validation_rows[np.bincount(keys)[data.targets[validation_rows]] > 1]
        return validation_rows

    def _make_score_function(
        self,
        driver: BoostingDriver,
        samples: list[BoostingData],
        weights: np.ndarray,
        held_out: np.ndarray,
        parts: list[Trees],
    ) -> Callable[[], list[float]]:
        """A function that applies `scoring` to a sample of the training rows, and to those held out."""
        scorer, n_samples = check_scoring(self, self.scoring), len(samples[0].cells)
        train_rows = np.sort(
            np.random.default_rng(self._seed).permutation(np.flatnonzero(weights))[:_LARGE_SAMPLE_COUNT]
        )
        scored = []
        for rows in (train_rows, np.flatnonzero(held_out))[: 1 + bool(held_out.any())]:
            sample, local_rows = (samples[0], rows) if rows[0] < n_samples else (samples[1], rows - n_samples)
            options = {} if (sample.weights == 1).all() else {"sample_weight": sample.weights[local_rows]}
            scored.append(
                (rows, take_rows(sample.X_input, local_rows), self._decode_targets(sample.targets[local_rows]), options)
            )

        def score() -> list[float]:
            if callable(self.scoring) and len((latest := driver.take_trees()).sizes):  # it may predict any rows
                parts[:] = [Trees.join([*parts, latest])]
            return [
                float(scorer(self._make_partial_model(X, driver.raw[:, rows].T, parts), X, y, **options))
                for rows, X, y, options in scored
            ]

        return score

    def _make_partial_model(self, X_cached: Any, raw: np.ndarray, parts: list[Trees]) -> Self:
        """Return the model so far, which returns the precomputed `raw` predictions for `X_cached`."""
        model = self._copy_with_trees(parts[0]) if parts else self._variant()
        model.__dict__["_raw_predict"] = lambda X: raw if X is X_cached else type(self)._raw_predict(model, X)
        return model

    def _make_settings(self, targets: np.ndarray, weights: np.ndarray, min_samples_leaf: int) -> BoostingSettings:
        n_features, constraints = self.n_features_in_, self.interaction_cst
        monotonic_cst = self._validate_monotonic_cst(self.monotonic_cst)
        if monotonic_cst is not None and self._n_slots > 1:
            raise ValueError(
                f"monotonic_cst requires at most 2 classes; y has {self._n_slots}. Set monotonic_cst=None."
            )
        is_preset = isinstance(constraints, str)
        if self.l2_regularization == "auto":
            penalties = compute_auto_penalties(self._loss_name, targets, weights, self._n_slots, min_samples_leaf)
        else:
            penalties = np.full(self._n_slots, self.l2_regularization, float)
        return BoostingSettings(
            self._loss_name,
            self._get_leaf_quantile(),
            self.learning_rate,
            min(self.max_leaf_nodes or 0, MAX_SAMPLES),
            min(self.max_depth or MAX_SAMPLES, MAX_SAMPLES),
            min(min_samples_leaf, MAX_SAMPLES),
            penalties,
            compute_min_hessian(self._loss_name, targets, weights),
            self.max_features,
            monotonic_cst if monotonic_cst is not None and monotonic_cst.any() else None,
            None if is_preset or constraints is None else _make_interaction_masks(constraints, n_features),
            {"no_interactions": 1, "pairwise": 2}[constraints] if is_preset else n_features,
            compute_max_step(self._loss_name, self.learning_rate),
        )

    def _check_state(self, check: StateCheck) -> None:
        self._check_columns(check)
        check.array("_baseline", (check.value("n_trees_per_iteration_", rule.integer(1, 2**28)),))
        check.require(self._check_trees(check) % self._n_slots == 0, "an iteration lacks some trees")
        check.value("_seed", rule.integer(0, 2**31 - 1))
        check.value("do_early_stopping_", rule.BOOLEAN)
        for name in ("train_score_", "validation_score_"):
            check.array(name, (None,), low=-np.inf, high=np.inf, allow_nan=True)

    def _raw_predict_validated(self, cells: np.ndarray) -> np.ndarray:
        if "_tree_sizes" not in vars(self):  # a scorer's first call
            return np.tile(self._baseline, (len(cells), 1))
        raw = predict_trees(self._predictor, cells, SUMS, 1, self.n_jobs)
        raw += self._baseline
        return raw

    def _raw_predict(self, X: Any) -> np.ndarray:
        return self._raw_predict_validated(self._read_cells(X))

    def _staged_raw_predict(self, X: Any) -> Iterator[np.ndarray]:
        cells, trees, total = self._read_cells(X), self._trees.split_trees(), np.zeros(())
        for start in range(0, len(trees), self._n_slots):
            predictor = Predictor(
                Trees.join(trees[start : start + self._n_slots]), self._schema.n_levels, self._n_slots
            )
            total = total + predict_trees(predictor, cells, SUMS, 1, self.n_jobs)
            yield total + self._baseline


def _make_interaction_masks(constraints: Any, n_features: int) -> np.ndarray:
    """A mask for each group of columns, and one for the columns that no group has."""
    groups = np.zeros((len(constraints) + 1, n_features), bool)
    for mask, group in zip(groups, constraints, strict=False):
        if not np.iterable(group):
            raise ValueError(f"Each item of interaction_cst must be a list of feature indices; got {group!r}.")
        if not all(isinstance(j, int | np.integer) and 0 <= j < n_features for j in group):
            raise ValueError(
                f"interaction_cst has the group {group!r}; expected feature indices from 0 to {n_features - 1}."
            )
        mask[list(group)] = True
    groups[-1] = ~groups.any(axis=0)
    return groups
