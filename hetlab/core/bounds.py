"""An effect on a two-valued outcome cannot exceed the gap between the values: 1, for 0 and 1."""

from dataclasses import dataclass

import numpy as np

from hetlab.core.arrays import Floats, is_two_valued
from hetlab.core.inference import Inference


def possible_outcomes(predictions: Floats, y: Floats) -> Floats:
    """Keep predicted means between the values of a two-valued outcome ``y``."""
    return np.clip(predictions, y.min(), y.max()) if is_two_valued(y) else predictions


def possible_effects(effects: Floats, y: Floats) -> Floats:
    """Bound predicted effects on ``y``. The truth is inside, so no error can grow."""
    return np.clip(effects, -np.ptp(y), np.ptp(y)) if is_two_valued(y) else effects


@dataclass(frozen=True)
class PossibleEffects:
    """Inference on effects on ``y``, less the impossible values. Coverage stays as it was."""

    unbounded: Inference
    y: Floats

    @property
    def estimate(self) -> Floats:
        return possible_effects(self.unbounded.estimate, self.y)

    @property
    def std_error(self) -> Floats:
        return self.unbounded.std_error

    @property
    def p_value(self) -> Floats:
        return self.unbounded.p_value

    def interval(self, level: float) -> tuple[Floats, Floats]:
        low, high = self.unbounded.interval(level)
        return possible_effects(low, self.y), possible_effects(high, self.y)
