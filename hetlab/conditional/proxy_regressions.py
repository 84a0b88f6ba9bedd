"""BLP, GATES and CLAN on one main sample, given proxies that were fitted elsewhere."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hetlab.core.arrays import Floats, Integers, is_constant_within
from hetlab.core.assignment import Assignment
from hetlab.core.inference import StudentT
from hetlab.core.regression import regress, without_gaps


@dataclass(frozen=True)
class MainSample:
    """The half of the data on which a proxy is judged."""

    y: Floats
    d: Floats
    propensity: Floats
    weights: Floats
    clusters: Integers
    strata: Integers
    variance: str

    def best_linear_predictor(self, controls: Floats, proxy: Floats) -> StudentT:
        """Estimate the average effect, and the slope of the true effect on the proxy."""
        centred = proxy - np.average(proxy, weights=self.weights)
        return self._effects(np.column_stack([np.ones(len(proxy)), centred]), controls, np.eye(2))

    def group_effects(self, controls: Floats, groups: Integers) -> StudentT:
        """Estimate each group's average effect, then the top group's less the bottom one's."""
        return self._effects(_dummies(groups), controls, _each_and_range(groups))

    def group_means(self, variables: Floats, groups: Integers) -> StudentT:
        """Estimate each variable's mean in each group, then top less bottom; a column each."""
        variables = without_gaps(variables, groups, self.weights)
        fit = regress(_dummies(groups), variables, self.weights, self.clusters)
        means = fit.infer(_each_and_range(groups), self.variance)
        is_zero = np.abs(means.estimate) < 1e-12 * np.abs(variables).max(axis=0)
        return replace(means, estimate=np.where(is_zero, 0.0, means.estimate))

    def sort_into_groups(self, proxy: Floats, n_groups: int, tie_breaker: Floats) -> Integers:
        """Cut the rows into groups of equal weight, from the lowest proxy to the highest."""
        order = np.lexsort((tie_breaker, proxy))
        below = np.cumsum(self.weights[order]) - self.weights[order]
        wanted = np.minimum(np.floor(below * n_groups / below[-1] + 1e-9), n_groups - 1)
        # One very heavy row must not leap over a group and leave it empty.
        steps = np.arange(len(order))
        wanted = np.minimum.accumulate(wanted - steps) + steps
        groups = np.empty(len(order), dtype=int)
        groups[order] = np.maximum(wanted, n_groups - len(order) + steps)
        return groups

    def lambdas(self, proxy: Floats, groups: Integers, blp: StudentT, gates: StudentT) -> Floats:
        """Return Λ, the variance of the BLP, and Λ-bar, the mean square of the GATES."""
        spread = float(np.cov(proxy, aweights=self.weights))
        mean_square = np.average(gates.estimate[groups] ** 2, weights=self.weights)
        return np.array([blp.estimate[1] ** 2 * spread, mean_square])

    @cached_property
    def _assignment(self) -> Assignment:
        varies = not is_constant_within(self.strata, self.propensity)
        return Assignment(
            self.d, self.weights, self.clusters, self.strata, varies_in_propensity=varies
        )

    def _effects(self, features: Floats, controls: Floats, contrasts: Floats) -> StudentT:
        e = self.propensity
        design = np.column_stack([(self.d - e)[:, None] * features, controls])
        weights = self.weights / (e * (1 - e))
        fit = self._assignment.regress(design, self.y, weights, features)
        effects = fit.infer(contrasts, self.variance)
        # A term that this split cannot identify votes for knowing nothing.
        is_unknown = np.isnan(effects.estimate)
        errors = np.where(is_unknown, np.inf, effects.std_error)
        return StudentT(np.nan_to_num(effects.estimate), errors, effects.df)


def _dummies(groups: Integers) -> Floats:
    return np.eye(groups.max() + 1)[groups]


def _each_and_range(groups: Integers) -> Floats:
    each = np.eye(groups.max() + 1)
    return np.vstack([each, each[-1] - each[0]])
