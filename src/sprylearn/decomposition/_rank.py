"""How many principal axes to keep."""

import numpy as np
from scipy.special import gammaln


def count_components_for_variance(squares: np.ndarray, fraction: float) -> int:
    """The fewest that explain more than a share of the variance."""
    explained = np.cumsum(squares / (squares.sum() or 1))
    return min(int(np.searchsorted(explained, fraction, "right")) + 1, max(int(np.count_nonzero(squares)), 1))


def count_components_by_evidence(squares: np.ndarray, n: float) -> int:
    """The count with the greatest evidence, after Minka, "Automatic choice of dimensionality for PCA" (2000)."""
    d, rank = len(squares), int(np.count_nonzero(squares))
    if rank < d or d == 1:  # no noise is left beyond the rank, so its evidence is unbounded
        return max(rank, 1)
    values = squares / squares[0]
    logs, k = np.log(values), np.arange(1, d)
    noise = np.cumsum(values[::-1])[::-1][1:] / (d - k)
    halves = (d - k + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi)) - k * np.log(2)
    likelihood = -n / 2 * (np.cumsum(logs)[:-1] + (d - k) * np.log(noise))
    angles = d * k - k * (k + 1) / 2

    # The Hessian has a factor n (l_i - l_j) (1 / m_j - 1 / m_i) for each kept i and each j > i, where m is l
    # for a kept axis and the noise for another. Equal values would make a factor 0.
    def compute_log_differences(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(larger - smaller, 1e-16 * larger))

    log_differences = np.triu(compute_log_differences(values[:, None], values), 1)
    kept_pairs = np.cumsum(np.triu(log_differences - logs[:, None] - logs, 1).sum(axis=0))[:-1]
    to_noise = np.tril(compute_log_differences(values, noise[:, None]) - logs - np.log(noise)[:, None]).sum(axis=1)
    hessian = np.cumsum(log_differences.sum(axis=1))[:-1] + kept_pairs + (d - k) * to_noise + angles * np.log(n)
    evidence = prior + likelihood + (angles + k) / 2 * np.log(2 * np.pi) - hessian / 2 - k / 2 * np.log(n)
    return int(evidence.argmax()) + 1
