"""Gaps between the quantiles of estimated distribution functions, with uniform bands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from hetlab.core.arrays import Floats, Mask
from hetlab.core.bootstrap import Curves, Multipliers, describe_bands
from hetlab.core.wording import listing
from hetlab.distributional.levels import window

# A distribution function's error changes slowly, so these levels show how large it can get.
PROBES = np.linspace(0.02, 0.98, 49)
# P-values of inverted bands are found by trying each of these confidence levels.
TRIALS = 1 - np.r_[np.arange(999, 0, -1) / 1000, 0.0005]


@dataclass(frozen=True)
class Distribution:
    """An estimated distribution function, which steps up to ``cdf`` at each of ``values``.

    ``scores`` takes thresholds, and returns each independent unit's part in the function's error
    at each. ``is_coarse`` says that the values are a grid, which skips some outcomes.
    """

    values: Floats
    cdf: Floats
    scores: Callable[[Floats], Floats]
    n_rows: float
    is_coarse: bool = False

    def at(self, thresholds: Floats) -> Floats:
        return np.r_[0, self.cdf][np.searchsorted(self.values, thresholds, side="right")]

    def quantiles(self, levels: Floats, back: int = 0) -> Floats:
        """Return the first value at which the function reaches each level, or one further back."""
        positions = np.searchsorted(self.cdf, levels - 1e-10).clip(max=len(self.cdf) - 1)
        return self.values[np.maximum(positions - back, 0)]

    def probes(self) -> Floats:
        """Return thresholds all along the function, and just below each of its large steps."""
        is_before_step = np.diff(self.cdf) > 2 * (PROBES[1] - PROBES[0])
        return np.union1d(self.quantiles(PROBES), self.values[:-1][is_before_step])


def quantile_gaps(
    parts: Sequence[Distribution],
    contrasts: Floats,
    levels: Floats,
    df: float,
    masses: list[float],
    multipliers: Multipliers,
) -> "tuple[Curves | InvertedBands, list[str]]":
    """Estimate contrasts of quantile functions, and return notes on how the bands were made."""
    estimate = contrasts @ [part.quantiles(levels) for part in parts]
    if not masses:
        curves = Curves.of(estimate, *_linearize(parts, contrasts, levels, df), multipliers)
        return curves, [describe_bands(multipliers)]
    inverted = InvertedBands(estimate, parts, contrasts, levels, df, multipliers)
    notes = [
        f"The outcome has a mass point at {listing(masses, 3)}, so intervals and bands "
        "invert those of the distribution functions, and are conservative. A standard error is "
        "the 95% interval's width over 3.92."
    ]
    if (is_pinned := (inverted.std_error == 0).any(axis=0)).any():
        notes.append(
            f"An interval has zero width at the level {listing(levels[is_pinned], 4)}: both "
            "quantiles lie so far inside a mass point that sampling error cannot move them."
        )
    return inverted, notes


def distribution_table(parts: Mapping[str, Distribution], outcome: str) -> pd.DataFrame:
    """Evaluate each distribution function at the steps of all of them, or at 2,000 of those."""
    levels = np.linspace(0, 1, 2000 // len(parts))
    steps = [
        p.values if len(p.values) <= len(levels) else p.quantiles(levels) for p in parts.values()
    ]
    values = pd.Index(np.unique(np.concatenate(steps)), name=outcome)
    return pd.DataFrame({name: part.at(values.to_numpy()) for name, part in parts.items()}, values)


def _linearize(
    parts: Sequence[Distribution], contrasts: Floats, levels: Floats, df: float
) -> tuple[Floats, Floats]:
    """A quantile's error is its distribution function's, times the slope of the quantiles."""
    scores, rounding, counts = [], [], []
    for part in parts:
        half, quantiles = window(levels, part.n_rows), part.quantiles(levels)
        low, high = np.interp([levels - half, levels + half], part.cdf, part.values)
        scores.append(part.scores(quantiles) * (high - low) / (2 * half))
        counts.append(2 * half * part.n_rows)
        # On a grid, the true quantile may lie anywhere in the last step.
        rounding.append((quantiles - part.quantiles(levels, back=part.is_coarse)) ** 2 / 12)
    variances = np.array([np.sum(score**2, axis=0) for score in scores])
    covariance, dfs = [], []
    for contrast in contrasts:
        combined = np.tensordot(contrast, scores, 1)
        covariance.append(combined.T @ combined + np.diag(contrast**2 @ rounding))
        # A slope from m rows is as noisy as a variance with m/2 degrees of freedom.
        shares = contrast[:, None] ** 2 * variances / np.maximum(contrast**2 @ variances, 1e-300)
        dfs.append(1 / (1 / df + np.sum(2 * shares**2 / counts, axis=0)))
    return np.array(covariance), np.array(dfs)


@dataclass(frozen=True)
class InvertedBands:
    """Bands that hold with mass points (Chernozhukov, Fernández-Val, Melly and Wüthrich 2020).

    One critical value bounds all the distribution functions. Read sideways, their bands bound the
    quantiles, and a gap runs from the lowest difference that those allow to the highest.
    """

    estimate: Floats
    parts: Sequence[Distribution]
    contrasts: Floats
    levels: Floats
    df: float
    multipliers: Multipliers

    @property
    def std_error(self) -> Floats:
        low, high = self.interval(0.95)
        return (high - low) / (2 * special.ndtri(0.975))

    @cached_property
    def p_value(self) -> Floats:
        low, high = self._limits(TRIALS)
        return _p_value((low > 0) | (high < 0))

    def interval(self, level: float) -> tuple[Floats, Floats]:
        low, high = self._limits(np.array([level]))
        return low[0], high[0]

    def band(self, level: float) -> tuple[Floats, Floats]:
        return self.interval(max(level, float(self._stricter(np.array(level)))))

    def p_zero(self) -> Floats:
        """Find the smallest size at which each curve's band leaves out zero somewhere."""
        low, high = self._limits(self._stricter(TRIALS))
        return _p_value((low.max(axis=2) > 0) | (high.min(axis=2) < 0))

    def p_constant(self) -> Floats:
        """Find the smallest size at which no flat line fits inside each curve's band."""
        low, high = self._limits(self._stricter(TRIALS))
        return _p_value(low.max(axis=2) > high.min(axis=2))

    def _limits(self, confidence: Floats) -> tuple[Floats, Floats]:
        """Bound each gap at each confidence level, which runs down the first axis."""
        critical = special.stdtrit(self.df, (1 + confidence[:, None]) / 2)
        lows, highs = [], []
        for part, error in zip(self.parts, self._probed[0], strict=True):
            lows.append(part.quantiles(self.levels - critical * error, back=part.is_coarse))
            highs.append(part.quantiles(self.levels + critical * error))
        low, high = np.stack(lows, axis=1), np.stack(highs, axis=1)
        added, taken = np.maximum(self.contrasts, 0), np.maximum(-self.contrasts, 0)
        return added @ low - taken @ high, added @ high - taken @ low

    def _stricter(self, confidence: Floats) -> Floats:
        return 2 * special.ndtr(np.quantile(self._probed[1], confidence)) - 1

    @cached_property
    def _probed(self) -> tuple[list[Floats], Floats]:
        """Return each function's standard error at the levels, and draws of the largest t-ratio."""
        errors, all_scores = [], []
        for part in self.parts:
            thresholds = part.probes()
            scores, heights = part.scores(thresholds), part.at(thresholds)
            is_inside = (heights > 1e-6) & (heights < 1 - 1e-6)
            scores, heights = scores[:, is_inside], heights[is_inside]
            # As in Wilson's interval, the error is taken at the level tested, not at the estimate.
            factors = np.sum(scores**2, axis=0) / (heights * (1 - heights))
            factor = np.interp(self.levels, heights, factors) if len(heights) else 1 / part.n_rows
            errors.append(np.sqrt(self.levels * (1 - self.levels) * factor))
            all_scores.append(scores)
        scores = np.hstack([*all_scores, np.zeros((len(all_scores[0]), 1))])
        (ratios,) = self.multipliers.ratios((scores.T @ scores)[None])
        return errors, ratios.max(axis=1)


def _p_value(is_rejected: Mask) -> Floats:
    """Return the smallest size tried that rejects, given rejections down the first axis."""
    return np.r_[1, 1 - TRIALS][is_rejected.sum(axis=0)]
