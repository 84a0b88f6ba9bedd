"""Two groups to be decomposed: a regression design for each, and how well they overlap."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg

from hetlab.core.arrays import Floats, Integers, Mask, recode, sum_by
from hetlab.core.bootstrap import mean_scores
from hetlab.core.covariates import regressors
from hetlab.core.design import Design
from hetlab.core.regression import FIRST_COEFFICIENT, Regression, regress
from hetlab.core.splitting import independent_units
from hetlab.core.study import Study
from hetlab.core.weights import unconfounding_weights
from hetlab.core.wording import listing

WEAK_SUPPORT_SHARE = 0.05


@dataclass(frozen=True)
class Group:
    """Some of a study's rows. ``x`` and ``units`` cover all the rows, and the rest this group's."""

    rows: Mask
    x: Floats
    units: Integers
    y: Floats
    weights: Floats

    @cached_property
    def ols(self) -> Regression:
        return regress(self.x[self.rows], self.y, self.weights, recode(self.units[self.rows]))

    @cached_property
    def corrected_basis(self) -> Floats:
        return self.ols.corrected_basis()

    def in_basis(self, other: "Group") -> Floats:
        """Express a group's covariates in the basis of this group's regression."""
        return linalg.solve_triangular(
            self.ols.triangle, other.x[other.rows][:, ~self.ols.aliased].T, trans="T"
        ).T

    def totals(self, scores: Floats) -> Floats:
        """Add up this group's scores within each of the study's independent units."""
        return self._spread(sum_by(self.ols.clusters, scores))

    def mean_scores(self, values: Floats) -> Floats:
        """Return each unit's part in the error of this group's mean of each column."""
        return self._spread(mean_scores(values, self.weights, self.ols.clusters))

    def _spread(self, own: Floats) -> Floats:
        everyone = np.zeros((self.units.max() + 1, own.shape[1]))
        everyone[np.unique(self.units[self.rows])] = own
        return everyone


@dataclass(frozen=True)
class Groups:
    """Both groups, the design that they share, and notes on it."""

    control: Group
    treated: Group
    weights: Floats
    design: Design
    notes: list[str]

    @classmethod
    def of(cls, study: Study) -> "Groups":
        study.require_covariates()
        is_treated, units = study.d == 1, independent_units(study)
        (x, names), (weights, notes) = regressors(study.x), unconfounding_weights(study)
        design = Design(x, names, study.y, weights, units)
        x = design.x
        control, treated = (
            Group(rows, x, units, study.y[rows], weights[rows] / weights[rows].mean())
            for rows in (~is_treated, is_treated)
        )
        if (smaller := min(len(control.y), len(treated.y))) < 2 * x.shape[1]:
            raise ValueError(
                f"The smaller group has {smaller:,} rows: too few for its own regression with "
                f"{x.shape[1]:,} coefficients. Use fewer covariates or more data."
            )
        return cls(control, treated, weights, design, [*notes, *design.notes])

    def df(self) -> float:
        """Return the degrees of freedom of a comparison of the groups at equal covariates."""
        x, units = self.control.x, self.control.units
        fit = regress(np.column_stack([self.treated.rows, x]), x[:, 0], self.weights, units)
        return float(fit.infer(FIRST_COEFFICIENT).df[0])

    def support(self, model: Group, population: Group) -> tuple[pd.DataFrame, list[str]]:
        """Report where one group's model must extrapolate to the other group's covariates."""
        x = model.x + self.design.origins
        seen, needed = x[model.rows], x[population.rows]
        is_outside = (needed < seen.min(axis=0)) | (needed > seen.max(axis=0))
        # Leverage also finds combinations of covariates that are unlike any that the model saw.
        limit = np.sum(model.ols.basis**2, axis=1).max() * (1 + 1e-9)
        is_far = is_outside.any(axis=1) | (np.sum(model.in_basis(population) ** 2, axis=1) > limit)
        shares = np.average(np.c_[is_outside[:, 1:], is_far], axis=0, weights=population.weights)
        table = pd.DataFrame(
            {
                f"{name}_{end}": getattr(x[group.rows], end)(axis=0)[1:]
                for name, group in (("control", self.control), ("treated", self.treated))
                for end in ("min", "max")
            },
            index=self.design.names[1:],
        ).assign(share_outside=shares[:-1])

        whose, others = ("treated", "control")[:: 1 if population is self.treated else -1]
        note = f"{shares[-1]:.1%} of the {whose} group lie outside the {others} group's covariates."
        if unseen := listing(np.compress(model.ols.aliased, self.design.names)):
            note += (
                f" The {others} group cannot tell the coefficient of {unseen}, which is taken as "
                "zero."
            )
        if shares[-1] > WEAK_SUPPORT_SHARE:
            note = f"Common support is weak: {note} The counterfactual is extrapolated for them."
            warnings.warn(note, stacklevel=3)
        return table, [note]
