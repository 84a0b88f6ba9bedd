"""Doubly robust scores: noisy stand-ins for each row's effect, whose averages are trustworthy."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hetlab.core.arrays import Floats, sum_by
from hetlab.core.cautions import CLIP, EXTREME, count_outside, has_weak_overlap, propensity_limits
from hetlab.core.estimates import Estimates, terms
from hetlab.core.inference import StudentT
from hetlab.core.options import require_choice
from hetlab.core.regression import Regression, regress
from hetlab.core.splitting import independent_units
from hetlab.core.study import Study
from hetlab.core.variance import describe_variance, variance_over
from hetlab.core.wording import counted

NO_LIMITS = (-np.inf, np.inf)


class WeakOverlapWarning(UserWarning):
    """Many rows have few like them in the other arm."""


@dataclass(frozen=True)
class Propensity:
    """Probabilities that are safe to divide by, and what a result must say about them."""

    values: Floats
    notes: Sequence[str] = ()
    is_weak: bool = False

    @classmethod
    def clipped(
        cls, estimates: Floats, clip: float = CLIP, share: float | None = None
    ) -> "Propensity":
        """Clip in proportion to each arm's share, which is by default the estimates' mean."""
        share = float(estimates.mean()) if share is None else share
        if not clip:
            return cls.within(estimates, NO_LIMITS, share)
        return cls.within(estimates, propensity_limits(share, clip), share)

    @classmethod
    def within(cls, estimates: Floats, limits: tuple[float, float], share: float) -> "Propensity":
        """Clip estimated probabilities to any limits, and report on overlap if it is weak."""
        ordinary = propensity_limits(share, EXTREME)
        is_weak, notes = has_weak_overlap(estimates, share), []
        if is_weak:
            count = count_outside(estimates, ordinary)
            notes.append(
                f"Overlap is weak: the estimated propensity is outside {_span(*ordinary)} in "
                f"{counted(count, 'row')} ({count / len(estimates):.0%}). Effects for such "
                "rows are extrapolated, so an interval that includes them may be too short."
            )
        if count := count_outside(estimates, limits):
            notes.append(
                f"Propensities were clipped to {_span(*limits)} in {counted(count, 'row')}."
            )
        return cls(np.clip(estimates, *limits), notes, is_weak)

    def warn(self, stacklevel: int = 3) -> None:
        """Warn of weak overlap, for those who will take the numbers without their notes."""
        if self.is_weak:
            warnings.warn(" ".join(self.notes), WeakOverlapWarning, stacklevel=stacklevel)


def _span(low: float, high: float) -> str:
    """Show each limit's distance from 0 or 1 to two digits."""
    return f"[{low:.2g}, {1 - float(f'{1 - high:.2g}'):.10g}]"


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
    inference = infer_from_scores(fit, np.eye(x.shape[1]), variance)
    return inference, fit.aliased, f"{describe_variance(variance)}."


def infer_from_scores(fit: Regression, contrasts: Floats, variance: str) -> StudentT:
    """Estimate contrasts of scores, with no more degrees of freedom than their variance rests on.

    The regressors do not show that a small arm's scores carry nearly all the noise. The variance
    V is a sum of squares over units, so take Satterthwaite's 2V² / Var(V) from those squares.
    """
    inference, df = fit.infer(contrasts, variance), []
    for influence in fit.influence(contrasts).T:
        squares = sum_by(fit.clusters, (fit.residuals.T * influence).T) ** 2
        with np.errstate(divide="ignore", invalid="ignore"):
            df.append(2 * len(squares) / np.var(squares / squares.mean(axis=0), axis=0))
    return replace(inference, df=np.fmin(inference.df, df))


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
