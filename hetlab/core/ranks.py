"""Ranks of long-tailed columns, such as income, in which a few rows would set any line."""

import numpy as np

from hetlab.core.arrays import Floats, is_two_valued

# A column has a long tail if it reaches this many standard deviations from its mean.
LONG_TAIL = 4.5


def long_tailed(x: Floats) -> list[int]:
    """List the skewed or mostly-zero columns. A rare dummy has no other shape to take."""
    is_long = np.abs(x - x.mean(axis=0)).max(axis=0) > LONG_TAIL * x.std(axis=0)
    return [int(j) for j in np.flatnonzero(is_long) if not is_two_valued(x[:, j])]


def mid_ranks(column: Floats) -> tuple[Floats, Floats]:
    """Return the distinct values, and the share of rows below each, with ties counted as half."""
    values, counts = np.unique(column, return_counts=True)
    return values, (np.cumsum(counts) - counts / 2) / len(column)
