"""What models that hold other models share."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, get_tags

from sprylearn._base.estimator.model import Model
from sprylearn._base.estimator.routing import get_final_step
from sprylearn._base.validation.arrays import as_mixed_table
from sprylearn._base.validation.fitted_state import StateCheck
from sprylearn._base.validation.indexing import count_rows
from sprylearn._base.validation.parameters import NONE, Rule, instance_of
from sprylearn._base.validation.schema import Schema, learn_schema
from sprylearn._base.validation.unseen_categories import expect_unseen_categories

ESTIMATOR = NONE | Rule(lambda value: hasattr(value, "fit"), "an estimator")


def takes_categories(estimator: Any) -> bool:
    """Whether the model, or the last step of a pipeline, reads a raw table."""
    return isinstance(model := get_final_step(estimator), Model) and model._takes_categories()


def _get_table_reader(fitted: Any) -> Any:
    """Return the model that reads the table for `fitted`, or None unless it is ours and has categories."""
    while isinstance(fitted, Pipeline) or (isinstance(fitted, Wrapper) and hasattr(fitted, "estimator_")):
        fitted = fitted.steps[0][1] if isinstance(fitted, Pipeline) else vars(fitted)["estimator_"]
    schema = vars(fitted).get("_schema") if isinstance(fitted, Model) else None
    return fitted if schema is not None and schema.is_categorical.any() else None


def learn_full_schema(fitted: Any, X: Any) -> Schema | None:
    """Return the schema of all rows of `X`, for a model that was fitted on some of them, or None if it needs none."""
    if (reader := _get_table_reader(fitted)) is None:
        return None
    return learn_schema([as_mixed_table(X)], np.flatnonzero(reader._schema.is_categorical).tolist())[0]


def check_categories(fitted: Any, full_schema: Schema | None, X: Any) -> AbstractContextManager[None]:
    """Report the categories of `X` that `full_schema` lacks, and return the context in which `fitted` may predict.

    A category that only the training subset of `fitted` lacks is not the user's concern.
    """
    if full_schema is None or (reader := _get_table_reader(fitted)) is None:
        return nullcontext()
    reader._variant(_schema=full_schema)._read_table(X)
    return expect_unseen_categories()


FULL_SCHEMA = NONE | instance_of(Schema, "a schema")


class Wrapper(MetaEstimatorMixin, Model):
    """A model that hands `X` to its `estimator` unread, and so takes whatever that takes."""

    estimator: Any

    def _default_estimator(self) -> Any:
        raise NotImplementedError

    def _template(self) -> Any:
        return self._default_estimator() if self.estimator is None else self.estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._template()).input_tags
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in vars(self) or "estimators_" in vars(self)

    def _takes_categories(self) -> bool:
        return takes_categories(self._template())

    def _count_rows(self, X: Any) -> int:
        return count_rows(X) or len(check_array(X, estimator=self))  # which refuses it

    def _copy_inner_columns(self, fitted: Any) -> None:
        for name in ("n_features_in_", "feature_names_in_"):  # a pipeline that reads texts has neither
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))

    def _check_inner(self, check: StateCheck, *estimators: Any) -> None:
        if check.has("n_features_in_"):
            check.columns()
        check.require(all(hasattr(estimator, "fit") for estimator in estimators), "an inner model is no estimator")
