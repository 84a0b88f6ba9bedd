"""The one-step correction of a posterior for an average effect.

A prior that shrinks the outcome's dependence on a confounder leaves part of it in the effect, and
in the residuals too. Weighting the residuals by the propensity measures that part, draw by draw.
"""

import numpy as np
from scipy import special

from hetlab.core.arrays import Floats, Mask, membership, recode
from hetlab.core.regression import regress
from hetlab.core.splitting import independent_units
from hetlab.core.study import Study

TREATED_MINUS_CONTROL = np.array([[0.0, 1.0]])


def can_be_corrected(study: Study, among: Mask) -> bool:
    """Say whether the marked rows hold two independent units of each arm, as a variance needs."""
    units = independent_units(study)
    return all(len(np.unique(units[among & (study.d == arm)])) >= 2 for arm in (0, 1))


def corrected_average(
    study: Study, means: list[np.ndarray], e: Floats, among: Mask, target: str, seed: int
) -> Floats:
    """Draw the average effect in the population that the marked rows represent.

    ``means`` has each chain's mean outcomes, by draw, arm and row. The result is by chain and draw.
    """
    y, d, e = study.y[among], study.d[among], e[among]
    units = recode(independent_units(study)[among])
    shares = d / d.sum() if target == "treated" else np.full(len(d), 1 / len(d))
    weights = (e if target == "treated" else 1) / np.where(d == 1, e, 1 - e)

    # Multiplying residuals by `gap` gives the difference between the arms' weighted means.
    arms = regress(np.column_stack([np.ones(len(d)), d]), y, weights / weights.mean(), units)
    gap = arms.influence(TREATED_MINUS_CONTROL)[:, 0]
    enlarged_gap = arms.corrected_influence(TREATED_MINUS_CONTROL)
    df = arms.degrees_of_freedom(enlarged_gap).item()

    centres, variances = [], []
    for chain in means:
        control, treated = chain[:, 0, among], chain[:, 1, among]
        effects, residuals = treated - control, y - np.where(d == 1, treated, control)
        average = effects @ shares
        centres.append(average + residuals @ gap)
        for arm in (d == 0, d == 1):
            residuals[:, arm] -= np.average(residuals[:, arm], 1, weights[arm], keepdims=True)
        influence = shares * (effects - average[:, None]) + enlarged_gap[:, 0] * residuals
        variances.append(np.sum((membership(units) @ influence.T) ** 2, axis=0))

    # Each centre has a sampling error. Evenly spaced quantiles add less noise than random ones.
    size = np.size(centres)
    errors = np.sqrt(np.mean(variances)) * special.stdtrit(df, (np.arange(size) + 0.5) / size)
    return centres + np.random.default_rng(seed).permutation(errors).reshape(len(means), -1)
