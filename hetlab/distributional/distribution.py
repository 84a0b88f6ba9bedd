"""An estimated distribution function, and the parts of its error."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hetlab.core.arrays import Floats

# A distribution function's error changes slowly, so these levels show how large it can get.
PROBES = np.linspace(0.02, 0.98, 49)
# A function that falls short of a level by this much has reached it.
ROUNDING = 1e-10


@dataclass(frozen=True)
class Steps:
    """A distribution function, which steps up to ``cdf`` at each of ``values``."""

    values: Floats
    cdf: Floats

    def at(self, outcomes: Floats) -> Floats:
        return self._heights[np.searchsorted(self.values, outcomes, side="right")]

    def below(self, outcomes: Floats) -> Floats:
        """Return the share that lies strictly below each outcome."""
        return self._heights[np.searchsorted(self.values, outcomes)]

    def quantiles(self, levels: Floats) -> Floats:
        """Return the first value at which the function reaches each level."""
        return self.values[np.searchsorted(self.cdf, levels - ROUNDING).clip(max=len(self.cdf) - 1)]

    @cached_property
    def _heights(self) -> Floats:
        return np.r_[0, self.cdf]


@dataclass(frozen=True)
class Distribution(Steps):
    """An estimated distribution function, with its uncertainty.

    ``scores`` takes some of the ``thresholds``, and returns each independent unit's part in the
    function's error at each.
    """

    thresholds: Floats
    scores: Callable[[Floats], Floats]
    n_rows: float

    def probes(self) -> Floats:
        """Return thresholds all along the function, and just below each of its large steps."""
        is_before_step = np.diff(self.cdf) > 2 * (PROBES[1] - PROBES[0])
        return np.union1d(self.quantiles(PROBES), self.values[:-1][is_before_step])

    def level_scores(self, levels: Floats) -> Floats:
        """Return the scores at the threshold nearest each level, rescaled to that level.

        As in Wilson's interval, the error is then that of the share tested, not of the estimate.
        """
        heights = self.at(self.thresholds)
        is_inside = (heights > 1e-6) & (heights < 1 - 1e-6)
        if not is_inside.any():
            return 0 * self.scores(np.repeat(self.thresholds[0], len(levels)))
        heights = heights[is_inside]
        k = np.searchsorted((heights[1:] + heights[:-1]) / 2, levels - ROUNDING)
        scale = np.sqrt(levels * (1 - levels) / (heights[k] * (1 - heights[k])))
        return self.scores(self.thresholds[is_inside][k]) * scale


def distribution_table(parts: Mapping[str, Distribution], outcome: str) -> pd.DataFrame:
    """Evaluate each distribution function at the steps of all of them, or at 2,000 of those."""
    levels = np.linspace(0, 1, 2000 // len(parts))
    steps = [
        p.values if len(p.values) <= len(levels) else p.quantiles(levels) for p in parts.values()
    ]
    values = pd.Index(np.unique(np.concatenate(steps)), name=outcome)
    return pd.DataFrame({name: part.at(values.to_numpy()) for name, part in parts.items()}, values)
