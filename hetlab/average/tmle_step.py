"""TMLE's targeting step: nudge outcome predictions until their weighted errors balance."""

import numpy as np
from scipy import optimize, special

from hetlab.core.arrays import Floats

# Predictions are kept this far inside the outcome's range, so that their log odds are finite.
MARGIN = 0.0005


def target_means(
    y: Floats, d: Floats, means: Floats, weights: Floats, bounds: tuple[float, float]
) -> Floats:
    """Shift each arm's predictions on the log-odds scale, until their weighted errors sum to zero.

    ``means`` has a row for the controls and one for the treated. The ``weights`` hold the clever
    covariate. As a regressor, it would throw the predictions of rows with extreme propensities far
    from any data.
    """
    low, span = bounds[0], bounds[1] - bounds[0]
    offsets = special.logit(np.clip((means - low) / span, MARGIN, 1 - MARGIN))
    steps = [
        _step((y[rows] - low) / span, offsets[arm, rows], weights[rows])
        for arm, rows in enumerate((d == 0, d == 1))
    ]
    return low + span * special.expit(offsets + np.array(steps)[:, None])


def _step(y: Floats, offset: Floats, weights: Floats) -> float:
    def imbalance(step: float) -> float:
        return weights @ (y - special.expit(offset + step))

    # A step this long sends every prediction to exactly 0 or 1, so the root lies within it.
    return optimize.brentq(imbalance, -800, 800, xtol=1e-14, maxiter=500)
