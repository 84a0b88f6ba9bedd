"""Score one result against the truth."""

from typing import Any, NamedTuple

import numpy as np

SIZE = 0.05


class Score(NamedTuple):
    """Shares and means, where a result has several rows. What does not apply is NaN."""

    quantity: str
    covered: float
    rejected: float
    length: float
    error: float


def intervals(quantity: str, result: Any, truth: Any) -> Score:
    low, high = result.inference.interval(0.95)
    return score_bounds(quantity, result.inference.estimate, low, high, truth)


def band(quantity: str, result: Any, truth: Any) -> Score:
    low, high = result.inference.band(0.95)
    score = score_bounds(quantity, result.inference.estimate, low, high, truth)
    return score._replace(covered=float(score.covered == 1), rejected=float(score.rejected > 0))


def test(quantity: str, p_value: float) -> Score:
    return Score(quantity, np.nan, float(p_value <= SIZE), np.nan, np.nan)


def score_bounds(quantity: str, estimate: Any, low: Any, high: Any, truth: Any) -> Score:
    estimate, low, high, truth = map(np.ravel, (estimate, low, high, truth))
    covered, rejected = (low <= truth) & (truth <= high), (low > 0) | (high < 0)
    error = np.mean(estimate - truth)
    return Score(quantity, covered.mean(), rejected.mean(), np.median(high - low), error)
