"""Models of a group's conditional distribution, which can be averaged over either group."""

import numpy as np
from scipy import special

from hetlab.core.arrays import Floats, effective_count
from hetlab.core.logit import fit_logit
from hetlab.core.parallel import with_progress
from hetlab.distributional.distribution import Distribution
from hetlab.distributional.groups import Group
from hetlab.distributional.lines import Lines

# A logit is separated if, in some direction, its rows hold less information than this.
LEAST_INFORMATION = 1e-4
# The share of the fitted quantiles on either side of a threshold that gives their density there.
NEIGHBOURS = 0.025


class Logits:
    """Distribution regression: a logit of 1{Y ≤ t} at each threshold t."""

    def __init__(self, group: Group, n_thresholds: int) -> None:
        self.group = group
        self.values, codes = np.unique(group.y, return_inverse=True)
        self.cdf = np.cumsum(np.bincount(codes, group.weights)) / len(codes)
        # A mass point is set apart from its neighbours, since the covariates may act on it alone.
        is_mass = np.bincount(codes) > max(1, len(codes) / n_thresholds)
        edges = self.values[is_mass | np.r_[is_mass[1:], False]]
        self.thresholds = np.union1d(threshold_grid(self.values, n_thresholds), edges)
        x = group.ols.basis
        # The top threshold needs no model, as every outcome is at or below it.
        self.coefficients = np.zeros((len(self.thresholds), x.shape[1]))
        self.inverses = np.zeros((len(self.thresholds), x.shape[1], x.shape[1]))
        self.n_separated, start = 0, self.coefficients[0]
        count = len(self.thresholds) - 1
        for k in with_progress(range(count), "Fitting logits", count):
            fit, information = fit_logit(x, group.y <= self.thresholds[k], group.weights, start)
            values, vectors = np.linalg.eigh(information * len(x))
            is_seen = values > LEAST_INFORMATION
            self.coefficients[k] = fit
            self.inverses[k] = (
                len(x) * (vectors[:, is_seen] / values[is_seen]) @ vectors[:, is_seen].T
            )
            self.n_separated += not is_seen.all()
            start = fit * is_seen.all()

    def over(self, population: Group) -> Distribution:
        """Average the fitted distribution functions over a group's covariates."""
        own, x = self.group, self.group.in_basis(population)
        shares = population.weights / len(x)
        heights = np.array([shares @ special.expit(x @ b) for b in self.coefficients[:-1]] + [1.0])

        def scores(thresholds: Floats) -> Floats:
            k = np.searchsorted(self.thresholds, thresholds)
            fitted = special.expit(x @ self.coefficients[k].T)
            gradients = (shares[:, None] * fitted * (1 - fitted)).T @ x
            directions = np.einsum("kij,kj->ik", self.inverses[k], gradients)
            residuals = own.y[:, None] <= thresholds
            residuals = residuals - special.expit(own.ols.basis @ self.coefficients[k].T)
            from_model = own.totals(own.corrected_basis @ directions * residuals)
            return from_model + population.mean_scores(fitted)

        # Between thresholds, the function rises in step with the group's own.
        own_heights = self.cdf[np.searchsorted(self.values, self.thresholds)]
        cdf = np.interp(self.cdf, own_heights, np.sort(heights))
        return Distribution(self.values, cdf, self.thresholds, scores, effective_count(own.weights))


class QuantileLines:
    """Quantile regression at evenly spaced levels, whose fitted values stand for the outcomes."""

    def __init__(self, group: Group, n_levels: int) -> None:
        self.group, self.n_separated = group, 0
        self.lines = Lines(group.ols, group.y, (np.arange(n_levels) + 0.5) / n_levels)
        self.inverses = [self.lines.inverse_slope(self.lines.densities(k)) for k in range(n_levels)]

    def over(self, population: Group) -> Distribution:
        """Pool the fitted quantiles of a group's rows."""
        own, lines, x = self.group, self.lines, self.group.in_basis(population)
        fitted, shares = lines.in_basis @ x.T, population.weights / len(x)
        order = np.argsort(fitted, axis=None)
        values, cdf = fitted.ravel()[order], np.cumsum(shares[order % len(x)]) / len(fitted)

        def scores(thresholds: Floats) -> Floats:
            heights = cdf[np.searchsorted(values, thresholds)]
            lows, highs = np.interp([heights - NEIGHBOURS, heights + NEIGHBOURS], cdf, values)
            widths = np.where(highs > lows, highs - lows, np.inf)
            from_model, below = np.zeros((len(own.y), len(lows))), np.zeros((len(x), len(lows)))
            for k, line in enumerate(fitted[:, :, None]):
                # Raising a line lowers the function by the density of its rows at the threshold.
                gradients = (x.T * shares) @ ((lows <= line) & (line <= highs)) / widths
                if gradients.any():
                    directions = self.inverses[k] @ gradients
                    from_model -= own.corrected_basis @ directions * lines.pulls(k)[:, None]
                below += line <= thresholds
            return (own.totals(from_model) + population.mean_scores(below)) / len(fitted)

        return Distribution(values, cdf, values, scores, effective_count(own.weights))


def threshold_grid(distinct: Floats, size: int) -> Floats:
    """Take the lowest and highest outcomes, and others evenly spaced among the distinct ones."""
    if size >= len(distinct):
        return distinct
    ranks = len(distinct) * (2 * np.arange(size - 2) + 1) // (2 * (size - 2))
    return distinct[np.unique(np.r_[1, ranks, len(distinct)].clip(1)) - 1]
