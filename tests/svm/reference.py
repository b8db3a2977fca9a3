"""Kernels and optimality conditions, straight from their definitions."""

import numpy as np
from scipy.spatial.distance import cdist

KERNELS = {
    "linear": {"kernel": "linear"},
    "poly": {"kernel": "poly", "gamma": 0.2, "coef0": 1.0, "degree": 3},
    "rbf": {"kernel": "rbf", "gamma": 0.3},
    "sigmoid": {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.5},
}


def compute_kernel_matrix(X, Y, kernel, gamma=1.0, coef0=0.0, degree=1):
    X, Y = X.astype(float), Y.astype(float)
    if kernel == "rbf":
        return np.exp(-gamma * cdist(X, Y, "sqeuclidean"))
    products = X @ Y.T
    if kernel == "linear":
        return products
    return (gamma * products + coef0) ** degree if kernel == "poly" else np.tanh(gamma * products + coef0)


def compute_kkt_gap(K, targets, beta, low, high, epsilon=0.0):
    """Check the bounds, and return the maximal KKT violation, m - M."""
    slack = 1e-12 * np.abs(beta).max()
    assert np.all((low - slack <= beta) & (beta <= high + slack))
    residuals = targets - K @ beta
    up_values = (residuals - np.where(beta >= 0, epsilon, -epsilon))[beta < high - slack]
    low_values = (residuals + np.where(beta <= 0, epsilon, -epsilon))[beta > low + slack]
    return up_values.max(initial=-np.inf) - low_values.min(initial=np.inf)


def expand_coefficients(model, n):
    beta = np.zeros(n)
    beta[model.support_] = model.dual_coef_[0]
    return beta


def make_noisy_classes(n, d=4, k=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    target = X[:, 0] + np.sin(2 * X[:, -1]) + 0.4 * rng.standard_normal(n)
    return X, np.searchsorted(np.quantile(target, np.arange(1, k) / k), target) if k else target


def make_indicators(n, seed=0):
    """Standardised one-hot columns beside two numeric ones."""
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.standard_normal((n, 2)), *(np.eye(15)[rng.integers(0, 15, n)] for _ in range(3))])
    return (X - 0.07) / 0.25, (X[:, 0] + X[:, 2:8].sum(axis=1) + 0.3 * rng.standard_normal(n) > 0.4).astype(int)
