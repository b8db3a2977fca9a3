"""Decide whether the categories that a fit did not see are chance or a recoded column."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from scipy.special import betaln

# One false error in a million batches that are drawn like the training rows.
_SIGNIFICANCE_LEVEL = 1e-6
# With this many independent training rows, new categories may fill up to 1.4% of a large batch.
_MAX_EFFECTIVE_SIZE = 1000.0

_ARE_EXPECTED = ContextVar("unseen_categories_are_expected", default=False)


@contextmanager
def expect_unseen_categories() -> Iterator[None]:
    """Read unseen categories as missing, with no warning or error, in this thread.

    For code that predicts rows of the table that it also fitted on, such as held-out folds, where no recoding can
    have happened. A worker thread or process must enter this itself.
    """
    token = _ARE_EXPECTED.set(True)
    try:
        yield
    finally:
        _ARE_EXPECTED.reset(token)


def are_unseen_categories_expected() -> bool:
    """Whether this thread is inside `expect_unseen_categories`."""
    return _ARE_EXPECTED.get()


def is_recoded(training_counts: np.ndarray, batch_counts: np.ndarray, unseen_count: int) -> bool:
    """Test whether a batch has more rows of unseen categories than the training counts can explain.

    The probability that a new row has a new category is about the fraction of the training rows whose category
    occurred once (Good, 1953). With a uniform prior on it, the number of such rows in a batch is beta-binomial.

    Parameters
    ----------
    training_counts, batch_counts : ndarray of shape (n_levels,)
        The rows of each fitted category, at fit and in the batch.
    unseen_count : int
        The rows of the batch that have any other category.

    Returns
    -------
    bool
    """
    training_size = float(training_counts.sum())
    singleton_count = float(np.count_nonzero(training_counts == 1))
    batch_size = int(batch_counts.sum()) + unseen_count
    if unseen_count * training_size <= singleton_count * batch_size:
        return False

    # A recoded category disappears. If none has, the batch only gained categories, which tend to arrive in clusters.
    max_absent_count = training_counts.max(initial=0, where=batch_counts == 0)
    expected_count = max_absent_count / training_size * batch_size
    if math.exp(-expected_count) > _SIGNIFICANCE_LEVEL and training_size > _MAX_EFFECTIVE_SIZE:
        singleton_count *= _MAX_EFFECTIVE_SIZE / training_size
        training_size = _MAX_EFFECTIVE_SIZE

    # The upper tail of the beta-binomial distribution, from `unseen_count` to the size of the batch.
    alpha, beta = singleton_count + 1, training_size - singleton_count + 1
    counts = np.arange(unseen_count, batch_size + 1)
    log_binomials = -betaln(counts + 1, batch_size - counts + 1) - math.log(batch_size + 1)
    log_masses = log_binomials + betaln(counts + alpha, batch_size - counts + beta) - betaln(alpha, beta)
    return bool(np.exp(log_masses).sum() < _SIGNIFICANCE_LEVEL)
