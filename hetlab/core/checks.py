"""Refuse a study whose columns, each sound by itself, cannot be what they are declared to be."""

from typing import TYPE_CHECKING

import numpy as np

from hetlab.core.arrays import Integers, Mask, is_constant_within, is_two_valued
from hetlab.core.wording import counted

if TYPE_CHECKING:
    from hetlab.core.study import Study

# Gaps copy a column if they correlate with it this closely, or fill an arm against these odds.
COPY_CORRELATION, NO_CHANCE = 0.9, 1e-4


def check_variation(study: "Study") -> None:
    """Refuse a constant outcome, and an arm that is too small for a standard error."""
    if np.ptp(study.y) == 0:
        raise ValueError(
            f"The outcome {study.outcome!r} is constant: {study.y[0]:g} in all {study.n:,} rows. "
            "There is nothing to estimate; choose another outcome."
        )
    unit = "cluster" if study.is_clustered else "row"
    for role in ("treatment", "instrument"):
        if role not in study.roles:
            continue
        values = study.d if role == "treatment" else study.z
        ones, zeros = (len(np.unique(study.clusters[values == v])) for v in (1, 0))
        if min(ones, zeros) < 2:
            raise ValueError(
                f"The {role} {study.roles[role]!r} has {counted(ones, f'treated {unit}')} and "
                f"{counted(zeros, f'control {unit}')}. A standard error needs at least 2 of "
                "each, so more data are needed."
            )


def check_propensity(study: "Study") -> None:
    """Refuse a known propensity that no lottery could have had."""
    e, declared = study.propensity, study.declared_propensity
    for role, values in (("treatment", study.d), ("instrument", study.arms)):
        if np.array_equal(e, values):
            raise ValueError(
                f"The propensity {declared!r} is the {role} itself. Give the probability that "
                "each row had of being assigned, such as 0.5."
            )
    if count := int(np.sum(~((e > 0) & (e < 1)))):
        raise ValueError(
            f"The propensity {declared!r} is not strictly between 0 and 1 in "
            f"{counted(count, 'row')}. Give probabilities, not percentages, and leave out "
            "rows that could only ever be in one arm."
        )
    if study.assigns_clusters and not is_constant_within(study.clusters, e):
        raise ValueError(
            f"Whole clusters were assigned, but the propensity {declared!r} varies within "
            "them. Give each row the probability that its cluster had of being treated."
        )


def check_covariates(study: "Study") -> None:
    """Refuse a covariate that has another role, or copies a column that has."""
    for role in ("outcome", "treatment", "instrument"):
        if study.roles.get(role) in study.covariates:
            raise ValueError(
                f"The {role} {study.roles[role]!r} is among the covariates. Leave it out: "
                "covariates are other things, measured before treatment."
            )
    if study.roles.get("cluster") in study.covariates:
        raise ValueError(
            f"The cluster identifier {study.roles['cluster']!r} is among the covariates. Leave "
            "it out: it says nothing about clusters that a model has not seen."
        )
    x = study.x.by_level()
    for role in ("outcome", "treatment", "instrument"):
        if role not in study.roles:
            continue
        values = study.all_rows[role].to_numpy()[study.is_kept]
        is_high = values == values.max() if is_two_valued(values) else None
        for source, column in zip(x.encoder.sources, x.matrix.T, strict=True):
            if np.array_equal(column, values) or (
                is_high is not None and _recodes(column, is_high)
            ):
                raise ValueError(f"The covariate {source!r} is a copy of the {role}. Leave it out.")
            is_gap = np.isnan(column)
            if is_high is not None and _gaps_copy(is_gap, is_high, study.clusters):
                raise ValueError(
                    f"The gaps in the covariate {source!r} copy the {role} {study.roles[role]!r}: "
                    f"it is missing in {is_gap[is_high].sum():,} of {is_high.sum():,} rows with "
                    f"one value, and {is_gap[~is_high].sum():,} of {np.sum(~is_high):,} with the "
                    f"other. Leave it out: a model would read the {role} from its gaps."
                )


def _recodes(column: np.ndarray, is_high: Mask) -> bool:
    """Say whether a column has one value in the marked rows, and another in the rest."""
    high, low = column[np.argmax(is_high)], column[np.argmin(is_high)]
    return high != low and np.array_equal(column, np.where(is_high, high, low))


def _gaps_copy(is_gap: Mask, is_high: Mask, clusters: Integers) -> bool:
    if is_gap.all() or not is_gap.any():
        return False
    return abs(np.corrcoef(is_gap, is_high)[0, 1]) > COPY_CORRELATION or any(
        is_gap[side].all() and is_gap.mean() ** len(np.unique(clusters[side])) < NO_CHANCE
        for side in (is_high, ~is_high)
    )


def check_missing_codes(study: "Study") -> None:
    """Refuse a code such as -99 in the outcome or the weights."""
    for role in ("outcome", "weights"):
        if role in study.roles:
            study.numbers(study.roles[role], role)
