"""Run a network: predictions, epochs of stochastic steps, and L-BFGS on its full gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sprylearn._base.runtime.blas import serial_blas
from sprylearn._base.runtime.memory import require_memory
from sprylearn._base.runtime.progress import slices
from sprylearn._base.runtime.threads import thread_count
from sprylearn._base.validation.arrays import Matrix
from sprylearn._base.validation.matrix_view import make_plain_rows
from sprylearn._kernels.mlp import layers

WEIGHTS, GRADIENT, FIRST_MOMENTS, SECOND_MOMENTS = range(4)
_ROWS_PER_GRADIENT_CHUNK = 1024


class PackedNetwork:
    """Layers in the kernel's layout, for rows in the format and precision of `X`."""

    def __init__(
        self,
        X: Matrix,
        coefs: Sequence[Any],
        intercepts: Sequence[Any],
        hidden_activation: str,
        output_activation: str,
        trainable: bool,
    ) -> None:
        self.units = [X.shape[1], *map(len, intercepts)]
        if not len(coefs) or len(coefs) != len(intercepts):
            raise ValueError("coefs_ and intercepts_ must be non-empty lists of the same length.")
        is_float32 = X.dtype == np.float32 and np.asarray(coefs[0]).dtype == np.float32
        self.kernel = layers.Network(
            self.units, hidden_activation, output_activation, is_float32, not isinstance(X, np.ndarray), trainable
        )
        self.weights, self.row_cycles = self.kernel.get_views(WEIGHTS), 0.0
        for view, coef, biases in zip(self.weights, coefs, intercepts, strict=True):
            view[:-1], view[-1] = coef, biases
            self.row_cycles += view.size / 8 + 4 * view.shape[1]

    def copy_weights(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [view[:-1].copy() for view in self.weights], [view[-1].copy() for view in self.weights]

    def read_flat_vector(self, kind: int) -> np.ndarray:
        return np.concatenate([view.ravel() for view in self.kernel.get_views(kind)])

    def write_flat_vector(self, kind: int, flat: np.ndarray) -> None:
        start = 0
        for view in self.kernel.get_views(kind):
            view[:] = flat[start : start + view.size].reshape(view.shape)
            start += view.size

    def predict(self, X: Matrix, n_jobs: int | None) -> np.ndarray:
        rows = make_plain_rows(X)
        threads = thread_count(n_jobs, rows.n * self.row_cycles)
        outputs = [
            self.kernel.predict(rows.between(*bounds), threads) for bounds in slices(rows.n, self.row_cycles, threads)
        ]
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs)


@dataclass
class NetworkTrainer:
    network: PackedNetwork
    X: Matrix
    y: np.ndarray  # codes for a softmax, and otherwise a row of targets
    weights: np.ndarray | None
    alpha: float
    n_jobs: int | None

    def run_epoch(
        self, order: np.ndarray, batch: int, rule: str, rate: float, decays: Sequence[float], steps: int
    ) -> np.ndarray:
        """Run one epoch, and return each batch's loss. `decays` holds both moments' decay rates and Adam's epsilon."""
        require_memory(16 * batch * sum(self.network.units[1:]), f"A batch of {batch:,} rows", "Lower batch_size.")
        rows, row_cycles = make_plain_rows(self.X), 3 * self.network.row_cycles * (1 + 12 / batch)
        threads, (decay, second_decay, epsilon) = thread_count(self.n_jobs, batch * row_cycles), decays
        losses = [
            self.network.kernel.train(
                *(rows, self.y, self.weights, order[start:stop], batch, rule, self.alpha, rate),
                *(decay, second_decay, epsilon, steps + start // batch, threads),
            )
            for start, stop in slices(len(order), row_cycles, threads, batch)
        ]
        return np.concatenate(losses)

    def compute_loss_and_gradient(self, order: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and gradient of the rows in `order`, treated as one batch."""
        total = len(order) if self.weights is None else self.weights[order].sum()
        loss, gradient = 0.0, np.zeros(sum(view.size for view in self.network.weights))
        for start in range(0, len(order), _ROWS_PER_GRADIENT_CHUNK):
            rows = order[start : start + _ROWS_PER_GRADIENT_CHUNK]
            weight_fraction = (len(rows) if self.weights is None else self.weights[rows].sum()) / total
            chunk_trainer = NetworkTrainer(
                self.network, self.X, self.y, self.weights, self.alpha * weight_fraction, self.n_jobs
            )
            loss += weight_fraction * chunk_trainer.run_epoch(rows, len(rows), "gradient", 0, (0, 0, 0), 0)[0]
            gradient += weight_fraction * self.network.read_flat_vector(GRADIENT)
        return loss, gradient

    def run_lbfgs(self, order: np.ndarray, tol: float, max_iter: int, max_fun: int, bar: Any) -> Any:
        """Run L-BFGS, leave its solution in the network, and return SciPy's result."""
        from scipy.optimize import minimize

        def evaluate(flat: np.ndarray) -> tuple[float, np.ndarray]:
            self.network.write_flat_vector(WEIGHTS, flat)
            return self.compute_loss_and_gradient(order)

        options = {"maxfun": max_fun, "maxiter": max_iter, "gtol": tol}
        with serial_blas(), np.errstate(all="ignore"):
            start = self.network.read_flat_vector(WEIGHTS).astype(float)
            result = minimize(
                evaluate, start, method="L-BFGS-B", jac=True, options=options, callback=lambda _: bar.update()
            )
            self.network.write_flat_vector(WEIGHTS, result.x)
        return result
