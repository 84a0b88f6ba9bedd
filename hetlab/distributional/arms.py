"""The distribution of each potential outcome, from an experiment or by weighting."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from hetlab.average.doubly_robust import fit_for_scores
from hetlab.core.arrays import Floats, Mask, effective_count, mean_by, recode, sum_by
from hetlab.core.bootstrap import mean_scores
from hetlab.core.regression import FIRST_COEFFICIENT, regress
from hetlab.core.splitting import independent_units, units_and_strata
from hetlab.core.study import Study
from hetlab.core.variance import cluster_correction, unshrinking
from hetlab.core.weights import (
    comparison_df,
    comparison_weights,
    inverse_probability_weights,
    population_weights,
)
from hetlab.distributional.distribution import Distribution

# Calibration spends one coefficient for this many independent units, up to a limit.
UNITS_PER_PIECE, MAX_PIECES = 30, 5


@dataclass(frozen=True)
class Arms:
    """The two distributions, their rows' weights, the df of a comparison, and notes."""

    control: Distribution
    treated: Distribution
    weights: Floats
    df: float
    notes: list[str]


def randomized_arms(study: Study, target: str) -> Arms:
    """Weight each arm as the difference in means does."""
    weights, (units, strata) = comparison_weights(study, target), units_and_strata(study)
    strata, variance = recode(strata), cluster_correction(units, study.weights)

    def distribution(is_in: Mask) -> Distribution:
        shares = weights * is_in / weights[is_in].sum()
        own, total = sum_by(units, shares)[units], sum_by(strata, shares)[strata]
        # A unit that is alone in its stratum can only be compared with the whole arm.
        is_alone = own > total * (1 - 1e-9)
        corrected = shares * unshrinking(1 - np.where(is_alone, own, own / total), variance)

        def scores(thresholds: Floats) -> Floats:
            below = study.y[:, None] <= thresholds
            centres = np.vstack([mean_by(strata, below, shares), shares @ below])
            return sum_by(
                units, corrected[:, None] * (below - centres[np.where(is_alone, -1, strata)])
            )

        return _weighted(study.y[is_in], shares[is_in], scores)

    note = "The treatment is taken to be randomized."
    return Arms(
        distribution(study.d == 0),
        distribution(study.d == 1),
        weights,
        comparison_df(study, weights),
        [note],
    )


def weighted_arms(
    study: Study, target: str, models: tuple[Any, Any], n_folds: int, seed: int, n_jobs: int | None
) -> Arms:
    """Weight by the propensity, then calibrate the weights on predicted outcomes.

    Weighting alone would pass the propensity model's bias straight into the answer. Calibrated
    weights make each arm match the target on a spline in the predicted rank of the outcome. That
    is AIPW at every threshold at once, with a linear model of P(Y ≤ threshold).
    """
    ranked = study.seen_with(y=stats.rankdata(study.y) / study.n)
    fit = fit_for_scores(ranked, models, n_folds, seed, n_jobs)
    propensity, units = fit.propensity(), independent_units(study)
    propensity.warn(stacklevel=4)
    e, population = propensity.values, population_weights(study, target)
    weights = inverse_probability_weights(study, target, e)

    def distribution(arm: int) -> Distribution:
        is_in = study.d == arm
        y, own_units = study.y[is_in], recode(units[is_in])
        pieces = min(1 + (own_units.max() + 1) // UNITS_PER_PIECE, MAX_PIECES)
        knots = np.quantile(fit.outcome[arm][is_in], np.arange(1, pieces) / pieces)
        x = np.column_stack([fit.outcome[arm], np.maximum(fit.outcome[arm][:, None] - knots, 0)])
        x = np.column_stack([x, e]) if pieces > 1 else x
        x = np.column_stack([np.ones(study.n), x - np.average(x, axis=0, weights=population)])
        calibration = regress(x[is_in], y, weights[is_in], own_units)
        corrected = np.zeros((study.n, 1))
        corrected[is_in] = calibration.corrected_influence(FIRST_COEFFICIENT)

        def scores(thresholds: Floats) -> Floats:
            below = 1.0 * (study.y[:, None] <= thresholds)
            fitted = x @ regress(x[is_in], below[is_in], weights[is_in], own_units).coefficients
            from_residuals = sum_by(units, corrected * (below - fitted))
            return from_residuals + mean_scores(fitted, population, units)

        return _weighted(y, calibration.influence(FIRST_COEFFICIENT)[:, 0], scores)

    is_known = study.declared_propensity is not None
    source = "the known propensity" if is_known else f"a propensity cross-fitted in {n_folds} folds"
    note = (
        f"Rows are weighted by {source}, which runs from "
        f"{fit.e.min():.2f} to {fit.e.max():.2f}, and calibrated on predicted outcomes."
    )
    return Arms(
        distribution(0),
        distribution(1),
        weights,
        comparison_df(study, weights),
        [note, *propensity.notes],
    )


def _weighted(y: Floats, shares: Floats, scores: Any) -> Distribution:
    values, codes = np.unique(y, return_inverse=True)
    # A calibrated weight can be negative, so the function is rearranged.
    cdf = np.sort(np.cumsum(np.bincount(codes, shares)).clip(0, 1))
    return Distribution(values, cdf, values, scores, effective_count(shares))
