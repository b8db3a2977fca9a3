"""The expectation-maximization loop (Dempster, Laird and Rubin, 1977), for any model with hidden variables."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class EMResult[Parameters](NamedTuple):
    parameters: Parameters
    history: list[float]  # the log-likelihood before each step
    converged: bool


def run_em[Parameters](
    start: Parameters,
    step: Callable[[Parameters], tuple[float, Parameters]],
    max_iter: int,
    has_converged: Callable[[float], bool],
    progress: Any = None,
    previous_log_likelihood: float = -math.inf,
) -> EMResult[Parameters]:
    """Call `step`, which scores and updates the parameters, until `has_converged` accepts the likelihood gain."""
    history: list[float] = []
    parameters, converged = start, False
    while len(history) < max_iter and not converged:
        likelihood, parameters = step(parameters)
        converged, previous_log_likelihood = has_converged(likelihood - previous_log_likelihood), likelihood
        history.append(likelihood)
        if progress is not None:
            progress.update()
    return EMResult(parameters, history, converged)
