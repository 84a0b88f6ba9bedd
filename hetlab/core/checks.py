"""Refuse a study whose columns, each sound by itself, cannot be what they are declared to be."""

from typing import TYPE_CHECKING

import numpy as np

from hetlab.core.arrays import is_constant_within
from hetlab.core.columns import refuse_missing_codes
from hetlab.core.wording import counted

if TYPE_CHECKING:
    from hetlab.core.study import Study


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
    if np.array_equal(e, study.arms):
        raise ValueError(
            f"The propensity {declared!r} is the {study.assigned_role} itself. Give the "
            "probability that each row had of being treated, such as 0.5."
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
    copies = [("outcome", study.y)]
    if study.treatment is not None:
        copies += [("treatment", study.d), ("treatment", 1 - study.d)]
    for source, column in zip(study.x.encoder.sources, study.x.matrix.T, strict=True):
        for role, values in copies:
            if np.array_equal(column, values):
                raise ValueError(f"The covariate {source!r} is a copy of the {role}. Leave it out.")


def check_missing_codes(study: "Study") -> None:
    """Refuse a code such as -99 in the outcome or a covariate."""
    refuse_missing_codes(study.y, "outcome", study.outcome)
    for source, column in zip(study.x.encoder.sources, study.x.matrix.T, strict=True):
        refuse_missing_codes(column, "covariate", source)
