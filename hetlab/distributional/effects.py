"""Quantile treatment effects, and bounds on the share of people harmed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from hetlab.core.arrays import Floats
from hetlab.core.bootstrap import N_BOOT, Multipliers
from hetlab.core.estimates import Estimates, points, terms
from hetlab.core.nuisances import needs_adjustment
from hetlab.core.scores import term_for
from hetlab.core.study import Study, require_study
from hetlab.distributional.arms import Arms, randomized_arms, weighted_arms
from hetlab.distributional.distribution import distribution_table
from hetlab.distributional.gaps import quantile_gaps
from hetlab.distributional.levels import DECILES, Levels, levels_for_arms, masses_in_arms
from hetlab.distributional.results import QuantileGaps, curve_tests


@dataclass(frozen=True, repr=False, eq=False)
class QuantileEffects(QuantileGaps):
    """The result of :func:`quantile_effects`.

    Taught in :doc:`/lectures/17_quantile_effects`.

    Attributes
    ----------
    tests
        ``p_zero`` tests that the effect is zero at every level, and ``p_constant`` that it is the
        same at every level.
    distributions
        The distribution function of each potential outcome.
    share_harmed
        Makarov's bounds on the share whose outcome the treatment lowers: the terms ``at least``
        and ``at most``. The true share may be anywhere between them.
    """

    share_harmed: Estimates = field(kw_only=True)


def quantile_effects(
    study: Study,
    *,
    quantiles: Levels = DECILES,
    target: str = "all",
    outcome_model: Any = None,
    propensity_model: Any = None,
    n_folds: int = 5,
    n_boot: int = N_BOOT,
    random_state: int | None = None,
    n_jobs: int | None = None,
) -> QuantileEffects:
    r"""Estimate how the treatment moves each quantile of the outcome's distribution.

    At each level :math:`u`, the estimand is

    .. math:: \operatorname{QTE}(u) = Q_{Y(1)}(u) - Q_{Y(0)}(u).

    That is a gap between two distributions. It is the effect on the person at rank :math:`u` only
    if the treatment leaves ranks alone.

    A study with covariates and no declared propensity is taken to be observational: it assumes
    that treatment is as good as random given the covariates, and overlap. Rows are weighted by
    the inverse of a cross-fitted propensity (Firpo 2007), and the weights are calibrated so that
    each arm matches the target on predicted outcomes. Given covariates, the same calibration serves
    an experiment whose propensity varies within strata, or for which you give an
    ``outcome_model``. Otherwise the arms are simply compared, and covariates play no part.

    Where more than :math:`\sqrt n` of an arm's :math:`n` rows share a value, near the levels
    asked for, a quantile's error is far from normal. Intervals and bands then invert those of
    the two distribution functions, and stay within the observed range. A level's p-value is below
    0.05 exactly when its 95% interval leaves out zero. A tied quantile moves by a whole step or not
    at all, so ``p_zero`` splits the ties evenly, and can find a shift that the band is unsure of.
    Taught in :doc:`/lectures/17_quantile_effects`.

    Parameters
    ----------
    quantiles
        One level or up to 1,000. Each must leave at least 5 rows of each arm beyond it.
    target
        ``"all"``, or ``"treated"`` for the distributions among the treated.
    outcome_model, propensity_model, n_folds
        As in :func:`aipw`. The outcome model predicts the outcome's rank.
    n_boot
        The number of multiplier-bootstrap draws behind the bands and tests.

    Examples
    --------
    >>> import hetlab as hl
    >>> study = hl.Study(hl.datasets.load_jtrain2(), "re78", "train")
    >>> effects = hl.quantile_effects(study, quantiles=[0.1, 0.5, 0.9], random_state=0)
    >>> effects.tidy()[["quantile", "estimate"]].round(2)
       quantile  estimate
    0       0.1      0.00
    1       0.5      1.15
    2       0.9      3.28
    """
    require_study(study)
    study.warn_if_unused(propensity_model)
    among = " among the treated" * (term_for(target) == "att")
    multipliers, levels = (
        Multipliers.checked(n_boot, random_state),
        levels_for_arms(quantiles, study),
    )
    if needs_adjustment(study, outcome_model, propensity_model):
        models = outcome_model, propensity_model
        arms = weighted_arms(study, target, models, n_folds, multipliers.seed, n_jobs)
    else:
        arms = randomized_arms(study, target)

    parts = {"control": arms.control, "treated": arms.treated}
    masses = masses_in_arms(study, levels, arms.weights)
    inference, notes = quantile_gaps(
        list(parts.values()), [(0, 1)], levels, arms.df, masses, multipliers
    )
    return QuantileEffects(
        points(["qte"], "quantile", levels),
        inference,
        f"Quantile effects of {study.treatment} on {study.outcome}{among}",
        [study.describe_sample(of_means=False), *arms.notes, *notes],
        f"Effect on the quantile of {study.outcome}",
        grid="quantile",
        tests=curve_tests(inference, ["qte"]),
        distributions=distribution_table(parts, study.outcome),
        share_harmed=Estimates(
            terms("at least", "at most"),
            _harm_bounds(arms, multipliers),
            f"Bounds on the share{among} whose {study.outcome} is lowered by {study.treatment}",
            [
                study.describe_sample(of_means=False),
                "Intervals and p-values are conservative.",
            ],
            "Share harmed",
        ),
    )


@dataclass(frozen=True)
class _Extremes:
    """The height of a curve's highest point errs by no more than the curve's largest error."""

    estimate: Floats
    largest_errors: Floats
    df: float

    @property
    def std_error(self) -> Floats:
        return self._margin(0.95) / special.ndtri(0.975)

    @property
    def p_value(self) -> Floats:
        as_large = np.sum(self.largest_errors * self._widening(0.95) >= self.estimate, axis=0)
        return np.where(self.estimate > 0, (1 + as_large) / (1 + len(self.largest_errors)), 1)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        margin = self._margin(level)
        return np.maximum(self.estimate - margin, 0), np.minimum(self.estimate + margin, 1)

    def _margin(self, level: float) -> Floats:
        return np.quantile(self.largest_errors, level, axis=0) * self._widening(level)

    def _widening(self, level: float) -> float:
        return special.stdtrit(self.df, (1 + level) / 2) / special.ndtri((1 + level) / 2)


def _harm_bounds(arms: Arms, multipliers: Multipliers) -> _Extremes:
    """Bound P(Y(1) < Y(0)) by the largest gaps between the distribution functions.

    For any y, at least F1(y) - F0(y) are harmed, and at least F0(y) - P(Y(1) < y) are not.
    """
    control, treated = arms.control, arms.treated
    values = np.union1d(control.values, treated.values)
    probes = np.union1d(control.probes(), treated.probes())
    at_least = np.max(treated.at(values) - control.at(values))
    at_most = 1 + np.min(treated.below(values) - control.at(values))
    covariances, control_scores = [], control.scores(probes)
    for thresholds in (probes, np.nextafter(probes, -np.inf)):
        scores = treated.scores(thresholds) - control_scores
        covariances.append(scores.T @ scores)
    errors = [np.abs(draws).max(axis=1) for draws in multipliers.draw(covariances)]
    bounds = np.round([at_least, at_most], 12).clip(0, 1)
    return _Extremes(bounds, np.transpose(errors), arms.df)
