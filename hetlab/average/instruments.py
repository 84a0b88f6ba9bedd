"""The effect on compliers, from a randomized instrument."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hetlab.core.arrays import Floats, sum_by
from hetlab.core.estimates import Estimates, terms
from hetlab.core.inference import StudentT
from hetlab.core.regression import FIRST_COEFFICIENT
from hetlab.core.study import Study, require_study
from hetlab.core.weights import compare_arms

# Staiger and Stock's (1997) rule of thumb for the first stage's F statistic.
WEAK_F = 10


def wald(study: Study, *, variance: str | None = None) -> Estimates:
    r"""Estimate the local average effect: the effect on those whom the instrument moves.

    The estimand is :math:`E[Y_i(1) - Y_i(0) \mid \text{complier}]`, and the estimate is

    .. math:: \frac{\bar Y_{Z=1} - \bar Y_{Z=0}}{\bar D_{Z=1} - \bar D_{Z=0}},

    with both differences taken within strata. It assumes that the instrument is random within
    strata, moves the treatment (relevance), moves nobody the other way (monotonicity), and
    affects the outcome in no other way (exclusion). Covariates play no part.

    The interval and p-value are Anderson and Rubin's: an effect :math:`\tau` is accepted if the
    instrument has no clear effect on :math:`Y - \tau D`. They hold however weak the instrument.
    The interval is not centred on the estimate, and is unbounded if the first stage could be zero.
    Taught in :doc:`/lectures/03_designs`.

    Parameters
    ----------
    variance
        As in :func:`difference_in_means`.

    Examples
    --------
    >>> import hetlab as hl
    >>> savers = hl.datasets.load_401k().assign(band=lambda frame: frame["inc"].clip(0, 90) // 10)
    >>> study = hl.Study(savers, "nettfa", "p401k", instrument="e401k", strata="band")
    >>> print(f"{hl.wald(study)['late'].estimate:.0f}")
    12
    """
    require_study(study, follows_instrument=True)
    kind, note = study.variance_of_effect(variance)
    refuse_varying_propensity(study)
    fit = compare_arms(study.as_assigned(), study.z[:, None], np.column_stack([study.y, study.d]))
    stages = fit.coefficients[0]
    reduced_form, first_stage = stages
    if abs(first_stage) < 1e-12:
        raise ValueError(
            f"The instrument {study.roles['instrument']!r} leaves the treated share exactly the "
            "same, so there are no compliers to learn about."
        )
    influence = fit.corrected_influence(FIRST_COEFFICIENT, kind)
    scores = sum_by(fit.clusters, influence * fit.residuals)
    late, covariance = reduced_form / first_stage, scores.T @ scores
    error = np.linalg.norm(scores @ [1, -late]) / abs(first_stage)
    df = fit.degrees_of_freedom(influence, kind)
    inference = _AndersonRubin(np.array([late]), np.array([error]), stages, covariance, df)

    strength = first_stage**2 / covariance[1, 1] if covariance[1, 1] else np.inf
    notes = [
        f"{study.describe_sample()} The late averages over compliers.",
        f"{note}. The interval and p-value are Anderson and Rubin's.",
        f"The instrument moves the treated share by {first_stage:.3f} (F = {strength:,.1f}).",
    ]
    if study.covariates:
        notes.append("Covariates play no part: the instrument must be random without them.")
    if strength < WEAK_F:
        notes.append(
            "The instrument is weak: trust the interval, not the estimate or its standard error."
        )
    title = f"Wald: effect of {study.treatment} on {study.outcome}"
    return Estimates(terms("late"), inference, title, notes, f"Effect on {study.outcome}")


def refuse_varying_propensity(study: Study) -> None:
    """Stop a method that would otherwise pass over unequal chances of assignment."""
    if study.varies_in_propensity:
        raise ValueError(
            "With an instrument, a propensity that varies by row cannot be used. Declare what it "
            "depends on as strata= or, for a forest, as covariates=."
        )


@dataclass(frozen=True)
class _AndersonRubin:
    """Accept an effect τ if the instrument has no clear effect on Y - τD."""

    estimate: Floats
    std_error: Floats
    stages: Floats  # the reduced form and the first stage
    covariance: Floats
    df: Floats

    @property
    def p_value(self) -> Floats:
        return StudentT(self.stages[:1], np.sqrt(self.covariance[0, :1]), self.df).p_value

    def interval(self, level: float) -> tuple[Floats, Floats]:
        critical = special.stdtrit(self.df[0], (1 + level) / 2)
        (c, b), (_, a) = np.outer(self.stages, self.stages) - critical**2 * self.covariance
        # The accepted effects solve aτ² - 2bτ + c <= 0, which has no bound unless a > 0.
        if a <= 0:
            return np.array([-np.inf]), np.array([np.inf])
        margin = np.sqrt(max(b**2 - a * c, 0))
        return np.array([(b - margin) / a]), np.array([(b + margin) / a])
