"""Standard errors, and the table that `summary` returns."""

from typing import Any

import numpy as np
from scipy import special

from sprylearn._base.estimator.result_table import Summary, column_names
from sprylearn._base.validation import parameters as rule
from sprylearn._base.validation.matrix_view import as_dense


def compute_error_norms(rows: np.ndarray, is_unidentifiable: Any) -> np.ndarray:
    """Return the row norms of a covariance's square root, or infinity where a parameter is unidentifiable."""
    return np.where(is_unidentifiable, np.inf, np.sqrt(np.square(rows).sum(axis=-1)))


def build_coefficient_table(
    model: Any, confidence: float, group: str, labels: Any, errors: np.ndarray | None, dof: float | None
) -> Summary:
    """Tabulate the intercepts and coefficients. `errors` has the intercept last; `dof=None` means z-tests."""
    rule.real(0, 1, "neither").check(confidence, "confidence", "summary")
    coef = np.atleast_2d(as_dense(model.coef_)).astype(float)
    first = 0 if model.fit_intercept else 1
    values = np.column_stack([np.broadcast_to(model.intercept_, len(coef)), coef])[:, first:].ravel()
    terms = np.array(["intercept", *column_names(model)][first:])
    table = Summary({group: np.repeat(labels, len(terms))} if len(coef) > 1 else {})
    table.update(term=np.tile(terms, len(coef)), coef=values)
    if errors is not None:
        errors = np.roll(errors, 1, axis=1)[:, first:].ravel()
        dof = np.inf if dof is None or dof <= 0 else dof  # with none, the errors are infinite
        half_widths = special.stdtrit(min(dof, 1e15), (1 + confidence) / 2) * errors
        is_finite = (errors > 0) & (errors < np.inf)
        statistics = np.divide(
            np.abs(values), errors, out=np.where((errors == 0) & (values != 0), np.inf, 0), where=is_finite
        )
        centers = np.where(errors < np.inf, values, 0)
        table.update(std_error=errors, low=centers - half_widths, high=centers + half_widths)
        table["p_value"] = 2 * special.stdtr(min(dof, 1e15), -statistics)
    return table
