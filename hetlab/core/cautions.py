"""Samples in which no formula's interval can be relied on, as the coverage audit shows."""

import numpy as np

from hetlab.core.arrays import Floats, Integers, effective_count, has_groups, is_two_valued, sum_by
from hetlab.core.variance import is_dominated

FEW = 10
# An outcome's tail is heavy if its kurtosis is above this, and few rows carry its variance.
HEAVY_KURTOSIS = 10
# With equal arms, an estimated propensity is kept this far from 0 and 1, and is called extreme
# within the second. See propensity_limits for unequal arms.
CLIP, EXTREME = 0.01, 0.05
# Overlap is weak if this share of rows is extreme, or a tenth of it is beyond the clip.
WEAK_SHARE = 0.05


def few_clusters(clusters: Integers, weights: Floats) -> list[str]:
    """Warn when a few clusters, or a few rows, hold most of the weight."""
    count = effective_count(sum_by(clusters, weights))
    if count >= FEW and not is_dominated(clusters, weights):
        return []
    units = "clusters" if has_groups(clusters) else "rows"
    return [
        f"Caution: the {units} weigh as only {count:.0f} equal ones would, so intervals are only "
        "approximate."
    ]


def propensity_limits(share: float, margin: float) -> tuple[float, float]:
    """Scale a margin from 0 and 1 by each arm's share, since a small arm is no fault in itself."""
    return 2 * margin * share, 1 - 2 * margin * (1 - share)


def count_outside(e: Floats, limits: tuple[float, float]) -> int:
    """Count the propensities that lie beyond either limit."""
    return int(np.sum((e < limits[0]) | (e > limits[1])))


def has_weak_overlap(e: Floats, share: float | None = None) -> bool:
    """Say whether so many propensities are near 0 or 1 that intervals may fail."""
    share = float(e.mean()) if share is None else share
    extreme, clipped = (count_outside(e, propensity_limits(share, m)) for m in (EXTREME, CLIP))
    return max(extreme, 10 * clipped) > WEAK_SHARE * len(e)


def lopsided_design(e: Floats) -> list[str]:
    """Warn when known propensities near 0 or 1 let a few rows stand for very many."""
    if not has_weak_overlap(e):
        return []
    return [
        f"Caution: known propensities run from {e.min():.2g} to {e.max():.4g}, so a few rows stand "
        "for very many, and intervals may be too short."
    ]


def awkward_outcome(y: Floats, arms: Floats) -> list[str]:
    """Warn when the mean of the outcome rests on a few rows, and so is far from normal."""
    if is_two_valued(y):
        rarest = int(np.bincount((2 * arms + (y == y.max())).astype(int), minlength=4).min())
        is_rare = rarest < FEW and min(np.mean(y == y.min()), np.mean(y == y.max())) < 0.1
        words = f"one arm has the outcome's rarer value in only {rarest} of its rows"
    else:
        carriers = effective_count(((y - y.mean()) / y.std()) ** 2)
        is_rare = carriers < min(2 * FEW, len(y) / HEAVY_KURTOSIS)
        words = f"about {carriers:.0f} extreme outcomes carry most of the variance"
    return [f"Caution: {words}, so intervals may be too short."] if is_rare else []
