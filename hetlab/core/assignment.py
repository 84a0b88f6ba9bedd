"""Comparisons within strata that count every row equally, whatever the size of its cluster.

Stratum effects let each arm of a stratum stand for the whole of it. In a small stratum that
favours small units: a treated village of 5, paired with one of 35, speaks for 40 people. If the
effect goes with size, the estimate misses the average over rows however many strata there are.

So each unit stands for its own rows times N / n, where its arm holds n of the stratum's N units.
That is unbiased, but leaves the arm's total size short or over. The gap is filled at the mean
outcome of the arm's *other* units in the stratum, which keeps it unbiased and cancels the
stratum's level. A unit that is alone in its arm has no others. Such strata are pooled, and the
pool's mean fills their gaps, as in Hajek's estimator.
"""

from dataclasses import replace

import numpy as np

from hetlab.core.arrays import Floats, Integers, is_constant_within, recode, sum_by, value_by
from hetlab.core.regression import Regression, regress


class Assignment:
    """The units that were assigned within strata: whole clusters, or else rows.

    Attributes
    ----------
    is_even
        Whether stratum effects alone count every row equally.
    strata, clusters
        Those of a regression. Unless the design is even, strata with a lone unit in an arm are
        pooled, and each becomes one cluster, so that what its units share cancels in the error.
    stands_for
        For each row, the units in its stratum over those in its arm of it: N / n.
    """

    def __init__(
        self,
        arms: Floats,
        weights: Floats,
        clusters: Integers,
        strata: Integers,
        *,
        varies_in_propensity: bool = False,
    ) -> None:
        self.arms, self.weights, self.clusters, self.strata = arms, weights, clusters, strata
        is_nested = is_constant_within(clusters, strata)
        is_whole = is_nested and is_constant_within(clusters, arms)
        self._units = clusters if is_whole else np.arange(len(arms))
        self._sizes, self._unit_strata = sum_by(self._units, weights), value_by(self._units, strata)
        self._is_treated = value_by(self._units, arms)[:, None] == 1
        counts = sum_by(self._unit_strata, 1.0 * np.hstack([~self._is_treated, self._is_treated]))
        self.stands_for = counts.sum(axis=1)[strata] / counts[strata, arms.astype(int)]

        typical = value_by(self._unit_strata, self._sizes)[self._unit_strata]
        has_equal_units = np.allclose(self._sizes, typical, rtol=1e-9, atol=0)
        # One stratum has equal shares, and so have weights that were made to balance the arms.
        has_equal_shares = np.ptp(sum_by(strata, weights * arms) / sum_by(strata, weights)) < 1e-9
        # Units with chances of their own are not interchangeable, so counting them says nothing.
        self.is_even = bool(has_equal_units or has_equal_shares or varies_in_propensity)
        if not self.is_even:
            is_pooled = (counts.min(axis=1) < 2)[strata]
            self.strata = recode(np.where(is_pooled, 0, strata + 1))
            if is_nested:
                self.clusters = recode(np.where(is_pooled, clusters.max() + 1 + strata, clusters))

    def regress(
        self, x: Floats, y: Floats, weights: Floats, features: Floats | None = None
    ) -> Regression:
        """Regress with stratum effects, and correct the first coefficients for unequal units.

        The first columns of ``x`` are the arm times each of the ``features``, or the arm alone.
        Their coefficients estimate the regression of each row's effect on the features.
        """
        fit = regress(x, y, weights, self.clusters, self.strata)
        if self.is_even:
            return fit
        features = np.ones((len(y), 1)) if features is None else features
        of_effects = regress(features, y, self.weights, self.clusters)
        wanted = of_effects.influence(np.eye(features.shape[1]))
        totals = sum_by(self._units, wanted)
        treated, control = (
            top_ups(is_in, totals, self._sizes, self._unit_strata)
            for is_in in (self._is_treated, ~self._is_treated)
        )
        unbiased = (2 * self.arms - 1)[:, None] * self.stands_for[:, None] * wanted
        unbiased += self.weights[:, None] * (treated - control)[self._units]

        # An unbiased comparison of the residuals finds what the regression missed.
        coefficients = fit.coefficients.copy()
        coefficients[: features.shape[1]] += unbiased.T @ fit.residuals
        through_residuals = unbiased - weights[:, None] * (fit.basis @ (fit.basis.T @ unbiased))
        return replace(fit, coefficients=coefficients, extra_influence=through_residuals)


def top_ups(is_in: np.ndarray, wanted: Floats, sizes: Floats, strata: Integers) -> Floats:
    """Return what each unit of an arm adds to N / n, for each unit of its size, to fill the gaps.

    Rows are units. ``wanted`` is the weight that each has in the estimand. Either that or
    ``is_in`` may have several columns.
    """

    def in_stratum(values: Floats) -> Floats:
        return sum_by(strata, values)[strata]

    size, n_all, n = sizes[:, None], np.bincount(strata)[strata, None], in_stratum(1.0 * is_in)
    # The other arm's weight, less the guess at it that this unit gives: zero on average.
    gaps = is_in * (in_stratum(wanted * ~is_in) - (n_all - n) * wanted) / np.maximum(n, 1)
    is_lone, has_others = is_in & (n == 1), is_in & (n > 1)
    passed_on = gaps / np.where(has_others, in_stratum(is_in * size) - size, np.inf)
    pool = is_lone * n_all
    from_pool = pool * np.sum(is_lone * gaps, axis=0) / np.maximum(sizes @ pool, 1e-300)
    return is_in * (in_stratum(passed_on) - passed_on) + from_pool
