"""Score one result against the truth."""

import re
from typing import Any, NamedTuple

import numpy as np

SIZE = 0.05
CAUTIONS = re.compile("Caution|is weak|are weak|not trust|is infinite|only approximate")


class Score(NamedTuple):
    """Shares, where a result has several rows. What does not apply is NaN."""

    quantity: str
    covered: float
    rejected: float
    length: float
    cautioned: bool


def intervals(quantity: str, result: Any, truth: Any) -> Score:
    low, high = result.inference.interval(0.95)
    return score_bounds(quantity, low, high, truth, result)


def band(quantity: str, result: Any, truth: Any) -> Score:
    low, high = result.inference.band(0.95)
    score = score_bounds(quantity, low, high, truth, result)
    return score._replace(covered=float(score.covered == 1), rejected=float(score.rejected > 0))


def test(quantity: str, p_value: float, result: Any) -> Score:
    return Score(quantity, np.nan, float(p_value <= SIZE), np.nan, _is_cautioned(result))


def score_bounds(quantity: str, low: Any, high: Any, truth: Any, result: Any = None) -> Score:
    low, high, truth = np.ravel(low), np.ravel(high), np.ravel(truth)
    covered, rejected = (low <= truth) & (truth <= high), (low > 0) | (high < 0)
    return Score(
        quantity, covered.mean(), rejected.mean(), np.median(high - low), _is_cautioned(result)
    )


def _is_cautioned(result: Any) -> bool:
    notes = [*getattr(result, "notes", ()), *getattr(result, "findings", {}).values()]
    return bool(CAUTIONS.search(" ".join(notes)))
