"""The base class of all tree models: table input, the node format and the predictor."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from sprylearn._base.estimator.model import Model
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn.tree._nodes import STATE_NAMES, Trees, check_trees
from sprylearn.tree._prediction import Predictor

CATEGORICAL_FEATURES = rule.NONE | rule.one_of("from_dtype") | rule.ARRAY_LIKE


class TreeModel(Model):
    """A subclass has `categorical_features` and `n_jobs`, and defines `_n_slots`, the length of a node's value."""

    _private_state = set(STATE_NAMES)
    _accepts_sparse = True

    categorical_features: Any
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _takes_categories(self) -> bool:
        return True

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """The mask of the categorical features, or None if there are none."""
        self._require_fitted()
        return self._schema.is_categorical.copy() if self._schema.is_categorical.any() else None

    @property
    def _n_slots(self) -> int:
        raise NotImplementedError

    @cached_property
    def _trees(self) -> Trees:
        self._require_fitted()
        return Trees(*(vars(self)[name] for name in STATE_NAMES))

    @cached_property
    def _state_token(self) -> object:
        """An object that any fit or assignment replaces, by which an ensemble detects a changed member."""
        return object()

    @property
    def _predictor(self) -> Predictor:
        layouts = self._layouts
        if "predictor" not in layouts:
            layouts["predictor"] = Predictor(self._trees, self._schema.n_levels, self._n_slots)
        return layouts["predictor"]

    def _set_trees(self, trees: Trees) -> None:
        for name in self._caches:
            self.__dict__.pop(name, None)
        self.__dict__.update(zip(STATE_NAMES, trees, strict=True))
        self._trees, self._layouts = trees, {}

    def _copy_with_trees(self, trees: Trees, **changes: Any) -> Self:
        model = self._variant(**changes)
        model._set_trees(trees)
        return model

    def _check_trees(self, check: StateCheck) -> int:
        return check_trees(check, self._schema.n_levels, self._n_slots)

    def _check_columns(self, check: StateCheck) -> int:
        check.require(check.take("_schema") is not None, "there is no schema")
        return check.columns()

    def _validate_monotonic_cst(self, constraints: Any) -> np.ndarray | None:
        """Return a `monotonic_cst` parameter as an array of -1, 0 or 1 for each feature."""
        if constraints is None:
            return None
        if isinstance(constraints, dict):
            names = vars(self).get("feature_names_in_", np.empty(0)).tolist()
            if unknown := [name for name in constraints if name not in names]:
                raise ValueError(f"monotonic_cst names {unknown}, which are not among the column names of X.")
            constraints = [constraints.get(name, 0) for name in names] or [0] * self.n_features_in_
        monotonic_cst = np.asarray(constraints)
        if monotonic_cst.shape != (self.n_features_in_,):
            raise ValueError(
                f"monotonic_cst needs one value for each of the {self.n_features_in_} features; "
                f"got shape {monotonic_cst.shape}."
            )
        if not np.isin(monotonic_cst, (-1, 0, 1)).all():
            raise ValueError(f"monotonic_cst may contain only -1, 0 and 1; it contains {np.unique(monotonic_cst)}.")
        if monotonic_cst[self._schema.is_categorical].any():
            raise ValueError("monotonic_cst is nonzero for a categorical feature, which has no order. Set it to 0.")
        return monotonic_cst.astype(np.int8)
