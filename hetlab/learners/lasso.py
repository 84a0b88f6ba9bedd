"""The default lasso, with its penalty chosen by cross-validation over clusters."""

import numpy as np
from numba import njit

from hetlab.core.arrays import Floats, Integers
from hetlab.core.splitting import random_folds
from hetlab.learners.base import Learner

# Each penalty is this share of the last. The search ends after PATIENCE steps without a gain.
PENALTY_STEP, N_PENALTIES, PATIENCE = 0.75, 32, 3


class Lasso(Learner):
    """Least squares with a penalty on the sum of the absolute standardized coefficients.

    It solves the problem that scikit-learn's ``LassoCV`` does, but from cross-products that are
    computed once, and it stops lowering the penalty once the held-out loss has turned upwards.
    The fit then lowers the penalty by ``extra_steps`` more steps, each of a quarter. Its final
    ``penalty_`` is for a standardized target.
    """

    def __init__(
        self, *, n_folds: int = 10, extra_steps: int = 0, random_state: int | None = None
    ) -> None:
        self.n_folds = n_folds
        self.extra_steps = extra_steps
        self.random_state = random_state

    def _fit(
        self, x: Floats, y: Floats, weights: Floats, clusters: Integers, rng: np.random.Generator
    ) -> None:
        centre = weights @ x / len(x)
        spread = np.sqrt(weights @ (x - centre) ** 2 / len(x))
        spread[np.ptp(x, axis=0) == 0] = np.inf
        columns = np.column_stack([np.ones(len(x)), (x - centre) / spread, y])
        columns *= np.sqrt(weights)[:, None]
        folds = random_folds(clusters, self.n_folds, rng)
        blocks = (columns[folds == fold] for fold in np.unique(folds))
        held_out = np.stack([block.T @ block for block in blocks])
        whole = held_out.sum(axis=0)

        largest = np.abs(whole[1:-1, -1]).max(initial=0) / len(x)
        penalties = largest * PENALTY_STEP ** np.arange(N_PENALTIES)
        chosen = _cross_validate(whole - held_out, held_out, penalties) if len(held_out) > 1 else 0
        chosen = min(chosen + self.extra_steps, N_PENALTIES - 1)
        self.penalty_, coefficients = penalties[chosen], np.zeros(len(whole))
        # The first penalty leaves no slope, but solving for it would leave one of rounding error.
        for penalty in penalties[1 : chosen + 1]:
            _descend(whole, penalty, coefficients)
        self._slopes = coefficients[1:-1] / spread
        self._intercept = coefficients[0] - centre @ self._slopes

    def _predict(self, x: Floats) -> Floats:
        return self._intercept + x @ self._slopes


def _cross_validate(training: Floats, held_out: Floats, penalties: Floats) -> int:
    coefficients, losses = np.zeros(training.shape[:2]), []
    for penalty in penalties:
        for products, fold_coefficients in zip(training, coefficients, strict=True):
            _descend(products, penalty, fold_coefficients)
        losses.append(np.sum(coefficients[:, None, :] @ held_out @ coefficients[:, :, None]))
        if len(losses) > np.argmin(losses) + PATIENCE:
            break
    return int(np.argmin(losses))


@njit(cache=True, nogil=True, error_model="numpy")
def _descend(products: Floats, penalty: float, coefficients: Floats) -> None:
    """Improve the coefficients one at a time, from the cross-products of (1, X, y).

    The last coefficient is held at -1, so that (1, X, y) times the coefficients is the error.
    """
    size, total = len(products), products[0, 0]
    coefficients[-1] = -1.0
    gradient = np.zeros(size)
    for j in range(size):
        for k in range(size):
            gradient[k] += products[j, k] * coefficients[j]
    for _ in range(1000):
        largest_change = 0.0
        for j in range(size - 1):
            if products[j, j] < 1e-9 * total:
                continue
            free = coefficients[j] - gradient[j] / products[j, j]
            pull = penalty * total / products[j, j] if j else 0.0
            change = np.sign(free) * max(abs(free) - pull, 0.0) - coefficients[j]
            if change:
                coefficients[j] += change
                largest_change = max(largest_change, abs(change))
                for k in range(size):
                    gradient[k] += products[j, k] * change
        if largest_change <= 1e-3 * penalty:
            return
