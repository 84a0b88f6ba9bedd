"""Weights that make the two arms stand for the same people."""

import numpy as np

from hetlab.core.arrays import Floats, Integers, sum_by
from hetlab.core.assignment import Assignment
from hetlab.core.cautions import has_weak_overlap
from hetlab.core.regression import FIRST_COEFFICIENT, Regression, regress
from hetlab.core.scores import term_for
from hetlab.core.study import Study

WEIGHTING_NOTE = (
    "The propensity varies, so rows are weighted by the inverse probability of their arm."
)


def inverse_probability_weights(study: Study, target: str, e: Floats | None = None) -> Floats:
    """Weight each row by its chance of being in the target over that of being in its arm."""
    e = study.propensity if e is None else e
    return (
        study.weights * (1 if term_for(target) == "ate" else e) / np.where(study.d == 1, e, 1 - e)
    )


def require_overlap(study: Study, target: str) -> None:
    """Stop a method that only weights, where the rows that it needs most are seldom drawn."""
    if not study.varies_in_propensity:
        return
    e = study.propensity
    # The treated need controls like them, but controls with no treated like them do no harm.
    needed = e if term_for(target) == "ate" else np.maximum(e[study.d == 1], e.mean())
    if has_weak_overlap(needed, float(e.mean())):
        raise ValueError(
            f"Overlap is weak: known propensities run from {e.min():.2g} to {e.max():.4g}. A few "
            "rows would stand for very many, and the interval would be too short. Declare "
            "covariates and use aipw, or keep the rows whose propensity is far from 0 and 1."
        )


def assignment_of(study: Study, target: str = "all") -> Assignment:
    """Describe how the study's arms were assigned, for an average over the target's rows."""
    chances = 1 if term_for(target) == "ate" else study.stratum_shares[study.strata]
    return Assignment(
        study.arms,
        study.weights * chances,
        study.clusters,
        study.strata,
        varies_in_propensity=study.varies_in_propensity,
    )


def comparison_weights(study: Study, target: str = "all") -> Floats:
    """Weight the rows so that each arm stands for the target's rows, stratum by stratum."""
    return _weights_under(assignment_of(study, target), study, target)


def _weights_under(assignment: Assignment, study: Study, target: str) -> Floats:
    start = assignment.weights * assignment.stands_for
    if study.varies_in_propensity:
        start = inverse_probability_weights(study, target)
    sizes = sum_by(assignment.strata, population_weights(study, target))
    return balance_arms(start, study.d, assignment.strata, sizes)


def compare_arms(
    study: Study, x: Floats, y: Floats, target: str = "all", features: Floats | None = None
) -> Regression:
    """Regress on ``x``, which starts with the treatment, so that its effect averages over rows."""
    assignment = assignment_of(study, target)
    return assignment.regress(x, y, _weights_under(assignment, study, target), features)


def overlap_weights(study: Study) -> Floats:
    """Make the arms alike with bounded weights, by favouring rows that could be in either."""
    if not study.varies_in_propensity:
        return comparison_weights(study)
    weights = study.weights * np.abs(study.d - study.propensity)
    return balance_arms(weights, study.d, study.strata, sum_by(study.strata, weights))


def unconfounding_weights(study: Study) -> tuple[Floats, list[str]]:
    """Return weights of mean one under which the design treats all rows alike, and a note."""
    if study.treatment is None or not (study.varies_in_propensity or study.has_unequal_strata):
        return study.weights, []
    weights = comparison_weights(study)
    return weights / weights.mean(), [WEIGHTING_NOTE]


def comparison_df(study: Study, weights: Floats) -> float:
    """Return Bell and McCaffrey's degrees of freedom for a weighted comparison of the arms."""
    fit = regress(study.d[:, None], study.y, weights, study.clusters, study.strata)
    return float(fit.infer(FIRST_COEFFICIENT).df[0])


def population_weights(study: Study, target: str) -> Floats:
    """Weight the rows so that they stand for everyone, or for the treated."""
    return study.weights if term_for(target) == "ate" else study.weights * study.d


def balance_arms(weights: Floats, d: Floats, strata: Integers, stratum_sizes: Floats) -> Floats:
    """Rescale weights so that both arms of a stratum add up to its size."""
    cells = 2 * strata + d.astype(int)
    return weights * stratum_sizes[strata] / sum_by(cells, weights)[cells]
