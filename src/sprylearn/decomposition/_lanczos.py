"""The leading eigenvectors of a positive semi-definite operator, by block Lanczos iteration.

Each block is orthogonalised against all before it, and a full basis restarts from its best Ritz vectors (Wu and
Simon, "Thick-restart Lanczos method for large symmetric eigenvalue problems", 2000). Vectors are rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sprylearn._base.runtime.user_warnings import warn_caller

type Operator = Callable[[np.ndarray], np.ndarray]

WEAK_EIGENVALUE_RATIO = 1e-6  # beside the greatest eigenvalue, rounding leaves a smaller one fewer than ten digits
_MAX_PASSES = 3000


@dataclass(frozen=True)
class LanczosSolver:
    rng: np.random.RandomState
    tolerance: float  # of a residual, over its eigenvalue
    block: int = 8
    passes: int | None = None  # after which an approximation will do
    initial_vectors: np.ndarray | None = None  # vectors near the answer
    stride: int = 1  # passes between tests of convergence, which cost more than a pass over a small matrix

    def find_leading_eigenpairs(self, operator: Operator, size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The `count` greatest eigenvalues and their vectors. Weak ones are sought anew, without the others."""
        values, vectors = np.empty(0), np.empty((0, size))
        while len(values) < count:
            remaining_count, max_eigenvalue = count - len(values), values.max(initial=0)
            eigenvalues, directions = self._iterate(operator, vectors, remaining_count, self.block, max_eigenvalue)
            # A block can miss copies of an eigenvalue only if it has found as many as it has vectors.
            if (eigenvalues[self.block - 1 : -1] >= eigenvalues[: -self.block] * (1 - 100 * self.tolerance)).any():
                eigenvalues, directions = self._iterate(
                    operator, vectors, remaining_count, remaining_count, max_eigenvalue
                )
            is_rounding_noise = eigenvalues[0] <= 1e-28 * max_eigenvalue
            strong_count = (
                remaining_count
                if is_rounding_noise
                else np.count_nonzero(eigenvalues >= WEAK_EIGENVALUE_RATIO * eigenvalues[0])
            )
            values = np.concatenate([values, eigenvalues[:strong_count] * (not is_rounding_noise)])
            vectors = np.vstack([vectors, directions[:strong_count]])
        return values, vectors

    def _iterate(
        self, operator: Operator, known: np.ndarray, count: int, block: int, max_eigenvalue: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Work in the space that is orthogonal to `known`, whose greatest eigenvalue is `max_eigenvalue`."""
        skip, size = known.shape
        basis_capacity = min(2 * count + 10 * block, size - skip - block)
        basis, projected = np.empty((skip + basis_capacity, size)), np.zeros((basis_capacity, basis_capacity))
        basis[:skip], filled = known, 0
        image = self.rng.random_sample((block, size)) - 0.5
        if self.initial_vectors is not None and self.initial_vectors.shape[1] == size and not skip:
            image[: len(self.initial_vectors)] = self.initial_vectors[:block]
        image -= (image @ known.T) @ known
        for passes in range(1, _MAX_PASSES + 1):
            new = basis[skip + filled : skip + filled + block]
            new[:] = self._orthonormalize(image, basis[: skip + filled])
            image, filled = operator(new), filled + block
            overlaps = image @ basis[: skip + filled].T
            image -= overlaps @ basis[: skip + filled]
            projected[filled - block : filled, :filled] = overlaps[:, skip:]
            if filled < count or (passes % self.stride and filled + block <= basis_capacity):
                continue
            values, coefficients = np.linalg.eigh(projected[:filled, :filled])
            values, coefficients = values[::-1].clip(0), coefficients[:, ::-1].T.copy()
            scale, last = values[0] or 1.0, coefficients[:count, -block:]
            scaled = image / scale
            squares = np.einsum("ij,ij->i", last @ (scaled @ scaled.T), last)
            allowed = self.tolerance * values[:count] / scale + 1e-14 * math.sqrt(max(max_eigenvalue / scale, 1))
            is_unconverged = (squares > allowed**2) & (values[:count] >= WEAK_EIGENVALUE_RATIO * values[0])
            if not is_unconverged.any() or passes >= (self.passes or _MAX_PASSES):
                break
            if filled + block > basis_capacity:
                kept = min(count + (basis_capacity - count) // 3, basis_capacity - block)
                basis[skip : skip + kept] = coefficients[:kept] @ basis[skip : skip + filled]
                projected[:kept, :kept], filled = np.diag(values[:kept]), kept
        if passes == _MAX_PASSES:
            message = "The principal axes did not converge, since their variances are almost equal. Raise tol."
            warn_caller(message, ConvergenceWarning)
        return values[:count], coefficients[:count] @ basis[skip : skip + filled]

    def _orthonormalize(self, vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Vectors that were orthogonalised once, made orthonormal to rounding. Random ones fill any lack of rank."""
        vectors = vectors / (np.abs(vectors).max() or 1.0)
        for attempt in range(5):
            squares, axes = np.linalg.eigh(vectors @ vectors.T)
            if squares[0] > 1e-10 * squares[-1]:
                vectors = (axes / np.sqrt(squares)).T @ vectors
            else:
                vectors = np.linalg.qr((vectors + 1e-16 * self.rng.standard_normal(vectors.shape)).T)[0].T
            if attempt and squares[0] > 0.25:
                break
            vectors = vectors - (vectors @ basis.T) @ basis
        return vectors
