"""Doubly robust scores: noisy stand-ins for each row's effect, whose averages are trustworthy."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hetlab.core.arrays import Floats
from hetlab.core.cautions import CLIP, EXTREME, has_weak_overlap
from hetlab.core.estimates import Estimates, terms
from hetlab.core.inference import StudentT
from hetlab.core.options import require_choice
from hetlab.core.regression import regress
from hetlab.core.splitting import independent_units
from hetlab.core.study import Study
from hetlab.core.variance import describe_variance, variance_over
from hetlab.core.wording import counted

WEAK_OVERLAP = "Overlap is weak"


@dataclass(frozen=True)
class Propensity:
    """Probabilities that are safe to divide by, and what a result must say about them."""

    values: Floats
    notes: Sequence[str] = ()

    @classmethod
    def clipped(cls, estimates: Floats, clip: float = CLIP) -> "Propensity":
        """Clip estimated probabilities, and report on overlap if it is weak."""
        distance = np.minimum(estimates, 1 - estimates)
        n_clipped, n_extreme = int(np.sum(distance < clip)), int(np.sum(distance < EXTREME))
        notes = []
        if has_weak_overlap(estimates):
            notes.append(
                f"{WEAK_OVERLAP}: the estimated propensity is within {EXTREME} of 0 or 1 in "
                f"{counted(n_extreme, 'row')} ({n_extreme / len(estimates):.0%}). Effects for such "
                "rows are extrapolated, so an interval that includes them may be too short."
            )
        if n_clipped and clip:
            notes.append(
                f"Propensities were clipped to [{clip:.2g}, {1 - clip:.3g}] in "
                f"{counted(n_clipped, 'row')}."
            )
        return cls(np.clip(estimates, clip, 1 - clip), notes)

    def warn(self, stacklevel: int = 3) -> None:
        """Warn of weak overlap, for those who will take the numbers without their notes."""
        if self.notes and self.notes[0].startswith(WEAK_OVERLAP):
            warnings.warn(" ".join(self.notes), stacklevel=stacklevel)


def doubly_robust_scores(y: Floats, d: Floats, e: Floats, mu0: Floats, mu1: Floats) -> Floats:
    """Return each row's predicted effect, corrected by its inversely weighted residual.

    Given X, the mean is τ(X) if either the propensity or both outcome means are right.
    """
    return mu1 - mu0 + d * (y - mu1) / e - (1 - d) * (y - mu0) / (1 - e)


def term_for(target: str) -> str:
    """Name the average effect on ``"all"`` rows or on the ``"treated"``."""
    require_choice("target", target, ("all", "treated"))
    return "ate" if target == "all" else "att"


def scores_for_target(
    study: Study, scores: Floats, effects: Floats, e: Floats, target: str
) -> Floats:
    """Turn scores for every row into scores whose mean is the effect on ``target``."""
    if term_for(target) == "ate":
        return scores
    share = np.average(study.d, weights=study.weights)
    terms_of_sum = study.d * effects + e * (scores - effects)
    effect = np.average(terms_of_sum, weights=study.weights) / share
    # The treated share is estimated too, and this form carries its noise into the error.
    return effect + (terms_of_sum - study.d * effect) / share


def regress_on_units(study: Study, x: Floats, y: Floats) -> tuple[StudentT, np.ndarray, str]:
    """Regress with errors that follow the design; also give the aliased columns and a note."""
    units = independent_units(study)
    variance = variance_over(units, study.weights)
    fit = regress(x, y, study.weights, units)
    return fit.infer(np.eye(x.shape[1]), variance), fit.aliased, f"{describe_variance(variance)}."


def column_means(study: Study, values: Floats) -> tuple[StudentT, str]:
    """Estimate the mean of each column, with errors that follow the design, and name those."""
    means, _, note = regress_on_units(study, np.ones((study.n, 1)), values)
    return StudentT(means.estimate[0], means.std_error[0], means.df[0]), note


def average_score(
    study: Study, scores: Floats, term: str, title: str, notes: Sequence[str]
) -> Estimates:
    """Estimate an average effect by the mean of its scores."""
    inference, note = column_means(study, scores[:, None])
    notes = [study.describe_sample(), note, *notes]
    return Estimates(terms(term), inference, title, notes, f"Effect on {study.outcome}")
