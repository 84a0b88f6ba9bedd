"""Gaps between the quantiles of estimated distribution functions, with uniform bands."""

from collections.abc import Sequence

import numpy as np

from hetlab.core.arrays import Floats
from hetlab.core.bootstrap import Curves, Multipliers, describe_bands
from hetlab.distributional.distribution import Distribution
from hetlab.distributional.levels import window
from hetlab.distributional.ties import GapCurves


def quantile_gaps(
    parts: Sequence[Distribution],
    pairs: Sequence[tuple[int, int]],
    levels: Floats,
    df: float,
    masses: list[float],
    multipliers: Multipliers,
) -> tuple[Curves | GapCurves, list[str]]:
    """Take the second of each pair of parts less the first, and say how the bands were made."""
    if masses:
        inverted = GapCurves.of(parts, pairs, levels, df, multipliers)
        return inverted, inverted.notes(masses)
    unit = np.eye(len(parts))
    contrasts = np.array([unit[second] - unit[first] for first, second in pairs])
    estimate = contrasts @ [part.quantiles(levels) for part in parts]
    curves = Curves.of(estimate, *_linearize(parts, contrasts, levels, df), multipliers)
    return curves, [describe_bands(multipliers)]


def _linearize(
    parts: Sequence[Distribution], contrasts: Floats, levels: Floats, df: float
) -> tuple[Floats, Floats]:
    """A quantile's error is its distribution function's, times the slope of the quantiles."""
    scores, counts = [], []
    for part in parts:
        half = window(levels, part.n_rows)
        low, high = np.interp([levels - half, levels + half], part.cdf, part.values)
        scores.append(part.level_scores(levels) * (high - low) / (2 * half))
        counts.append(2 * half * part.n_rows)
    variances = np.array([np.sum(score**2, axis=0) for score in scores])
    covariance, dfs = [], []
    for contrast in contrasts:
        combined = np.tensordot(contrast, scores, 1)
        covariance.append(combined.T @ combined)
        # A slope from m rows is as noisy as a variance with m/2 degrees of freedom.
        shares = contrast[:, None] ** 2 * variances / np.maximum(contrast**2 @ variances, 1e-300)
        dfs.append(1 / (1 / df + np.sum(2 * shares**2 / counts, axis=0)))
    return np.array(covariance), np.array(dfs)
